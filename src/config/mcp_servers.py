"""An MCP server, as config.toml or a session's options describe it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import field

from ..base.errors import ConfigError
from ..base.values import frozen
from .urls import url_fault

if TYPE_CHECKING:
    from ..base.tomlfile import Key


@frozen
class McpServer:
    command: tuple[str, ...] | None = None
    env: dict[str, str] = field(factory=dict, repr=False)
    url: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(factory=dict, repr=False)
    timeout: float = 60
    # Tools by the server's own names for them, or "*".
    allow: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    folder: str = field(default="", metadata={"internal": True})  # where `command` starts


def server_faults(servers: Mapping[str, McpServer]) -> Iterator[tuple[Key, str]]:
    for name, server in servers.items():
        if not (name.strip() and name.isprintable()):
            yield ("mcp", name), "a server's name must be printable text; choose another"
        if (words := server.command) is not None and (not "".join(words[:1]) or _has_nul(*words)):
            yield (
                ("mcp", name, "command"),
                'this is no command; write it like ["server", "--stdio"]',
            )
        if server.url is not None and (problem := url_fault(server.url)):
            yield ("mcp", name, "url"), problem
        if not 0 < server.timeout < math.inf:
            yield ("mcp", name, "timeout"), "must be more than 0"
        if any(not key or "=" in key or _has_nul(key, text) for key, text in server.env.items()):
            yield ("mcp", name, "env"), 'this is no environment; write { NAME = "value" }'
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", key, re.ASCII) for key in server.headers):
            yield ("mcp", name, "headers"), 'a name is malformed; write { X-Name = "value" }'


def server_gaps(servers: Mapping[str, McpServer]) -> Iterator[tuple[Key, str]]:
    """What is wrong once the layers are merged."""
    for name, server in servers.items():
        if (server.command is None) == (server.url is None):
            yield ("mcp", name), "a server has either a command or a url; give exactly one"
        elif server.headers if server.command else server.env:
            yield ("mcp", name), "env goes with a command, and headers with a url; correct that"


def _has_nul(*texts: str) -> bool:
    return any("\0" in text for text in texts)


def given_servers(tables: Mapping[str, McpServer | Mapping[str, Any]]) -> Mapping[str, McpServer]:
    """Raises ConfigError."""
    servers = {n: t if isinstance(t, McpServer) else _parsed(n, t) for n, t in tables.items()}
    for key, problem in (*server_faults(servers), *server_gaps(servers)):
        raise ConfigError(f"{'.'.join(map(str, key))}: {problem}")
    return servers


def _parsed(name: str, table: Mapping[str, Any]) -> McpServer:
    from ..base.tomlfile import TomlFile

    file = TomlFile(Path(f"the MCP server {name}"), b"")
    file.data = {k: list(v) if isinstance(v, tuple) else v for k, v in table.items()}
    return file.structure(McpServer)
