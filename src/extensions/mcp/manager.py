"""A session's MCP servers, and their tools. The SDK, which is slow to import, is used below."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ...base.folders import Folders, private_folder
from ...base.installation import extra_command
from ...base.text import well_formed
from ...config.mcp_servers import McpServer
from ...core.messages import Json
from ...core.model import ToolSpec
from ...tools.tool import Tool, ToolKind
from ..external_tool import ExternalTool

if TYPE_CHECKING:
    from .client import Listed, McpClient

_MAX_INSTRUCTIONS = 8000
_PROBE_SECONDS = 5


class McpManager:
    def __init__(self, nursery: trio.Nursery, folders: Folders, workspace: str) -> None:
        self._nursery, self._folders, self._workspace = nursery, folders, workspace
        self._connections: dict[str, McpClient] = {}
        self._left_out: dict[str, str] = {}

    async def take(self, servers: Mapping[str, McpServer], notify: Callable[[str], None]) -> None:
        """Returns once each has listed its tools or has failed."""
        try:
            await trio.to_thread.run_sync(importlib.import_module, ".client", __package__)
        except ImportError:
            problem = f"the MCP SDK is not installed. Run: {extra_command('mcp')}"
            self._left_out = dict.fromkeys(servers, problem)
            notify(f"No MCP server is used: {problem}")
            return
        from .client import McpClient

        old, new, self._left_out = self._connections, {}, {}
        for name, server in servers.items():
            server = self._placed(name, server)
            kept = old.get(name)
            is_same = kept and kept.server == server
            new[name] = kept if kept and is_same else McpClient(self._nursery, name, server)
        self._connections = new
        for connection in {*old.values()} - {*new.values()}:
            await connection.close()
        async with trio.open_nursery() as starting:
            for connection in new.values():
                starting.start_soon(connection.open)
        for name, connection in new.items():
            if connection.failure:
                notify(f"The MCP server {name} is left out: {connection.failure}")

    def _placed(self, name: str, server: McpServer) -> McpServer:
        if not server.command:
            return server
        if not os.path.isdir(server.folder):  # such as on another machine
            server = housed(name, server, self._folders)
        return evolve(server, env={"OARLOCK_WORKSPACE": self._workspace} | server.env)

    async def settle(self) -> None:
        for connection in self._connections.values():
            await connection.settle()

    @property
    def tools(self) -> list[Tool]:
        return [_tool(c, listed) for c in self._connections.values() for listed in c.tools]

    def sections(self, offered: Container[str]) -> list[str]:
        return [
            f"# From the MCP server {name}\n{well_formed(c.instructions[:_MAX_INSTRUCTIONS])}"
            for name, c in self._connections.items()
            if c.instructions and any(_tool_name(c, listed) in offered for listed in c.tools)
        ]

    async def states(self) -> list[Json]:
        """Each server that was connected is asked whether it still answers."""
        async with trio.open_nursery() as probes:
            for connection in self._connections.values():
                probes.start_soon(connection.list_again, _PROBE_SECONDS)
        found = [
            (name, c.failure, [_tool_name(c, listed) for listed in c.tools])
            for name, c in self._connections.items()
        ]
        found += [(name, problem, []) for name, problem in self._left_out.items()]
        return [{"name": name, "error": error or None, "tools": t} for name, error, t in found]


def housed(name: str, server: McpServer, folders: Folders) -> McpServer:
    """It starts nowhere within a workspace: `npx` and `uv run` look in the folders above, too."""
    if not server.command:
        return server
    return evolve(server, folder=str(private_folder(folders.state / "mcp" / _fit(name))))


def _tool(connection: McpClient, listed: Listed) -> Tool:
    server, effect = connection.server, ToolKind.ACTS
    if {"*", listed.name} & {*server.read_only}:  # the server's own hint is not taken on trust
        effect = ToolKind.READS
    elif {"*", listed.name} & {*server.allow}:
        effect = ToolKind.ACTS_UNASKED
    spec = ToolSpec(_tool_name(connection, listed), listed.description, listed.schema)
    return ExternalTool(spec, effect, partial(connection.call, listed.name))


def _tool_name(connection: McpClient, listed: Listed) -> str:
    name = f"{connection.name}__{listed.name}"
    # Or server `a` with tool `b__c` could pass for server `a__b` with tool `c`.
    is_ambiguous = "__" in connection.name or connection.name.endswith("_")
    return _fit(name, connection.name * is_ambiguous)


def _fit(name: str, salt: str = "") -> str:
    """A name that every model API takes. Two names stay two."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) and not salt:
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    return f"{plain[:55]}_{hashlib.sha256(ascii((name, salt)).encode()).hexdigest()[:8]}"
