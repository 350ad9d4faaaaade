"""What the user has added to Oarlock, found once and small enough to send to a batch's worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio
from attrs import evolve

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..config.extension_sources import ExtensionSource, entry_points, find_sources
from ..config.mcp_servers import McpServer
from ..config.options import Options
from ..config.settings import PROJECT_FOLDER, SKILLS_FOLDER, Settings, with_providers
from ..tools.registry import check_names

if TYPE_CHECKING:
    from .skills.catalog import Skill

Notify = Callable[[str], None]
_GIVEN: dict[str, ExtensionSource] = {}  # by folder


class DiscoveredPlugins(NamedTuple):
    extensions: tuple[ExtensionSource, ...] = ()
    skills: tuple[Skill, ...] = ()
    servers: Mapping[str, McpServer] = {}  # with their secrets filled in


async def discover_plugins(
    options: Options, settings: Settings, workspace: str, notify: Notify, again: bool = False
) -> tuple[DiscoveredPlugins, Settings]:
    """Also gives `settings` with the extensions' providers. Raises ConfigError."""
    if again:
        entry_points.cache_clear()
        _GIVEN.clear()
    sources = sources_for(options, settings.folders, workspace)
    provided = []
    if sources:
        from .python.loader import load

        provided = (await load(sources, notify, again)).providers
    settings = with_providers(settings, provided)

    skills: tuple[Skill, ...] = ()
    notices: list[str] = []
    if settings.notes or any(map(os.path.lexists, skill_folders(settings.folders, workspace))):
        from .skills.catalog import find_skills

        skills = await trio.to_thread.run_sync(find_skills, settings, workspace, notices)
    servers: dict[str, McpServer] = {}
    if settings.mcp and wants_servers(options):  # a secret's command may take its time
        servers = await trio.to_thread.run_sync(_servers, settings, notices, abandon_on_cancel=True)
    for notice in notices:
        notify(notice)
    if servers := {**servers, **options.mcp} if wants_servers(options) else {}:
        from .mcp.manager import housed

        # Here, for a batch's worker has its state in --out, which may lie in anyone's project.
        servers = {name: housed(name, one, settings.folders) for name, one in servers.items()}
    additions = DiscoveredPlugins(sources, skills, servers)
    if not any(additions):  # otherwise the session will know
        check_names(options.tools)
    return additions, settings


def sources_for(options: Options, folders: Folders, workspace: str) -> tuple[ExtensionSource, ...]:
    """What `-e` names stays as it was first read: no trust would notice an agent's change."""
    found = find_sources(folders, workspace, options.extensions)
    return tuple(
        _GIVEN.setdefault(source.origin, source) if source.origin in options.extensions else source
        for source in found
    )


def wants_servers(options: Options) -> bool:
    """Not if `tools` has none of theirs, which are NAME__TOOL or were cut to 64 characters."""
    return options.tools is None or any("__" in name or len(name) == 64 for name in options.tools)


def skill_folders(folders: Folders, workspace: str) -> tuple[Path, Path, Path]:
    """The user's two, then the project's. The later one wins."""
    shared = Path(os.path.expanduser("~"), SKILLS_FOLDER)
    return shared, folders.config / "skills", Path(workspace, SKILLS_FOLDER)


def _servers(settings: Settings, notices: list[str]) -> dict[str, McpServer]:
    servers = {}
    for name in settings.mcp:
        try:
            servers[name] = resolved_server(settings, name)
        except ConfigError as error:
            notices.append(f"The MCP server {name} is left out: {error}")
    return servers


def resolved_server(settings: Settings, name: str) -> McpServer:
    """May run a command. Raises ConfigError."""
    from ..config.keys import expand, resolve

    def filled(table: str) -> dict[str, str]:
        values, fill = {}, expand if table == "env" else resolve
        for key, value in getattr(server, table).items():
            path = settings.file_of("mcp", name, table, key).path
            values[key] = fill(value, f"mcp.{name}.{table}.{key} in {path}", str(path.parent))
        return values

    server = settings.mcp[name]
    if server.command:
        file = settings.file_of("mcp", name, "command")
        program, *rest = map(os.path.expanduser, server.command)
        if file.path.parent.name == PROJECT_FOLDER and file.path != settings.path:
            rest = [anchored(word, file.path.parent) for word in rest]
        server = evolve(
            server, command=(str(file.beside(program)) if "/" in program else program, *rest)
        )
    return evolve(server, env=filled("env"), headers=filled("headers"))


def anchored(word: str, folder: Path) -> str:
    """A server starts elsewhere, so a word that names a file in `folder` must say so."""
    path = os.path.join(folder, word)
    is_path = os.path.isfile(path) or (
        ("/" in word or word in (".", "..")) and os.path.exists(path)
    )
    return path if is_path else word
