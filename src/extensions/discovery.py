"""This module finds a session's plugins: its Python extensions, skills and MCP servers.

They are found once, and the result is small enough to send to a batch's worker. The code for each
kind is imported only if the user has one.
"""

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
from ..config.locations import PROJECT_FOLDER
from ..config.mcp_servers import McpServer
from ..config.options import Options
from ..config.settings import Settings, with_providers
from ..tools.registry import check_tool_names
from .skill_folders import skill_folders

if TYPE_CHECKING:
    from ..base.tomlfile import TomlFile
    from .skills.skill_file import Skill

Notify = Callable[[str], None]

_MAX_TOOL_NAME = 64
# The extensions that `-e` has named, by folder, as they were first read.
_FIRST_READ: dict[str, ExtensionSource] = {}


class DiscoveredPlugins(NamedTuple):
    extensions: tuple[ExtensionSource, ...] = ()
    skills: tuple[Skill, ...] = ()
    servers: Mapping[str, McpServer] = {}  # with their secrets filled in


async def discover_plugins(
    options: Options, settings: Settings, workspace: str, notify: Notify, again: bool = False
) -> tuple[DiscoveredPlugins, Settings]:
    """Return the plugins, and `settings` with the providers that the extensions add.

    With `again`, every extension is read and set up anew. Raises ConfigError.
    """
    if again:
        _forget_extensions()
    # This may hash a project's files, to see whether the project is still trusted.
    sources = await trio.to_thread.run_sync(
        extension_sources_for, options, settings.folders, workspace
    )
    settings = with_providers(settings, await _providers_of(sources, notify, again))

    notices: list[str] = []
    skills = await _find_skills(settings, workspace, notices)
    servers = await _find_servers(options, settings, notices)
    for notice in notices:
        notify(notice)

    if not (sources or skills or servers):  # otherwise only the session knows every tool's name
        check_tool_names(options.tools)
    return DiscoveredPlugins(sources, skills, servers), settings


def extension_sources_for(
    options: Options, folders: Folders, workspace: str
) -> tuple[ExtensionSource, ...]:
    """Return the extensions that a session with `options` gets. This blocks.

    One that `-e` names stays as it was first read. Trust does not cover it, so nothing else would
    keep an agent's change to it from running.
    """
    sources = []
    for source in find_sources(folders, workspace, options.extensions):
        if source.origin in options.extensions:
            source = _FIRST_READ.setdefault(source.origin, source)
        sources.append(source)
    return tuple(sources)


def wants_servers(options: Options) -> bool:
    """Say whether the options leave room for any tool of an MCP server.

    Such a tool is named SERVER__TOOL, unless its name was cut to the greatest length.
    """
    if options.tools is None:
        return True
    return any("__" in name or len(name) == _MAX_TOOL_NAME for name in options.tools)


def resolved_server(settings: Settings, name: str) -> McpServer:
    """Return a configured MCP server, with its paths and secrets filled in.

    A secret may come from a command, which this runs. Raises ConfigError.
    """
    from ..config.keys import expand, resolve

    def fill_in(table: str, values: Mapping[str, str], fill: Callable[..., str]) -> dict[str, str]:
        filled = {}
        for key, value in values.items():
            path = settings.file_of("mcp", name, table, key).path
            filled[key] = fill(value, f"mcp.{name}.{table}.{key} in {path}", str(path.parent))
        return filled

    server = settings.mcp[name]
    if server.command:
        server = evolve(server, command=_resolved_command(settings, name, server.command))
    return evolve(
        server,
        env=fill_in("env", server.env, expand),
        headers=fill_in("headers", server.headers, resolve),
    )


def _forget_extensions() -> None:
    from .python.loader import release_all

    entry_points.cache_clear()
    _FIRST_READ.clear()
    release_all()


async def _providers_of(
    sources: tuple[ExtensionSource, ...], notify: Notify, again: bool
) -> list[TomlFile]:
    if not sources:
        return []
    from .python.loader import load_extensions

    registry = await load_extensions(sources, notify, again)
    return registry.providers


async def _find_skills(settings: Settings, workspace: str, notices: list[str]) -> tuple[Skill, ...]:
    folders = skill_folders(settings.folders, workspace)
    if not settings.notes and not any(os.path.lexists(folder) for folder in folders):
        return ()
    from .skills.catalog import find_skills

    return await trio.to_thread.run_sync(find_skills, settings, workspace, notices)


async def _find_servers(
    options: Options, settings: Settings, notices: list[str]
) -> dict[str, McpServer]:
    if not wants_servers(options) or not (settings.mcp or options.mcp):
        return {}
    from .mcp.manager import with_start_folder

    configured: dict[str, McpServer] = {}
    if settings.mcp:
        # The command that prints a secret may take long.
        configured = await trio.to_thread.run_sync(
            _configured_servers, settings, notices, abandon_on_cancel=True
        )
    # The folders are chosen here, and not by the session. A batch's worker keeps its state in
    # --out, which may lie in anyone's project.
    return {
        name: with_start_folder(name, server, settings.folders)
        for name, server in {**configured, **options.mcp}.items()
    }


def _configured_servers(settings: Settings, notices: list[str]) -> dict[str, McpServer]:
    servers = {}
    for name in settings.mcp:
        try:
            servers[name] = resolved_server(settings, name)
        except ConfigError as error:
            notices.append(f"The MCP server {name} is left out: {error}")
    return servers


def _resolved_command(settings: Settings, name: str, command: tuple[str, ...]) -> tuple[str, ...]:
    """Make the command's paths absolute, because a server starts in a folder of its own."""
    file = settings.file_of("mcp", name, "command")
    program, *arguments = [os.path.expanduser(word) for word in command]
    if "/" in program:
        program = str(file.beside(program))
    is_projects = file.path.parent.name == PROJECT_FOLDER and file.path != settings.path
    if is_projects:
        arguments = [_absolute_if_path(word, file.path.parent) for word in arguments]
    return (program, *arguments)


def _absolute_if_path(word: str, folder: Path) -> str:
    path = os.path.join(folder, word)
    looks_like_path = "/" in word or word in (".", "..")
    if os.path.isfile(path) or (looks_like_path and os.path.exists(path)):
        return path
    return word
