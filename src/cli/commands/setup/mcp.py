"""`oarlock mcp`: the [mcp] tables of config.toml."""

import gc
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ....base.errors import ConfigError
from ....base.folders import Folders
from ....base.text import count, visible
from ....base.tomlfile import TomlFile
from ....config import editing, keys, trust
from ....config.mcp_servers import given_servers
from ....config.settings import PROJECT_FOLDER, Settings
from ...flags import valued
from ...output.console import complain, say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...settings import settings_here, workspace_at

Name = Annotated[str, Argument(metavar="NAME", help="Its tools are called NAME__TOOL.")]
Local = Annotated[bool, Option("--local", help="In this project's .oarlock/config.toml.")]

app = new_app("Add, list and remove MCP servers.")


@app.command()
def add(
    name: Name,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]")] = None,
    url: Annotated[str | None, valued("URL", "A streamable HTTP server.", "--url")] = None,
    env: Annotated[list[str] | None, valued("NAME=VALUE", "VALUE may be '$VAR'.")] = None,
    header: Annotated[list[str] | None, valued("'NAME: VALUE'", "VALUE may have '$VAR'.")] = None,
    allow: Annotated[list[str] | None, valued("TOOL", "It needs no yes. '*' is all.")] = None,
    read_only: Annotated[
        list[str] | None, valued("TOOL", "It changes nothing, and needs no yes.")
    ] = None,
    timeout: Annotated[float | None, valued("SECONDS", "For one call. Default: 60.")] = None,
    local: Local = False,
    workspace: Workspace = None,
) -> None:
    """Add a server. It runs as you, outside the sandbox."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*", name):
        raise ConfigError("NAME comes first, and has letters, digits, - and _, as in: my-notes")
    if command and re.match(r"https?://", command[0]):
        raise ConfigError("that is an address, not a command. Put --url before it.")
    project = workspace_at(workspace) if local else None
    table: dict[str, Any] = {
        "command": [_placed(word, n == 0, project) for n, word in enumerate(command or ())],
        "url": url,
        "env": _pairs(env, "=", "--env NAME=VALUE"),
        "headers": _pairs(header, ":", "--header 'NAME: VALUE'"),
        "allow": allow,
        "read_only": read_only,
    }
    table = {key: value for key, value in table.items() if value}
    table |= {} if timeout is None else {"timeout": timeout}
    given_servers({name: table})
    path = _change(project, editing.adding("mcp", name, table))
    say(f"Added {name} to {path}. To try it: oarlock mcp list --connect")
    values = [*table.get("env", {}).values(), *table.get("headers", {}).values()]
    if local and any(map(keys.is_literal, values)):
        complain("the agent can read that file. If a value is a secret, write '$VAR' instead.")


def _pairs(texts: list[str] | None, separator: str, form: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in texts or ()]
    if not all(found for _, found, _ in parts):
        raise ConfigError(f"a value has no {separator!r}. Write {form}.")  # it may be a secret
    return {name.strip(): value.strip() for name, _, value in parts}


def _placed(word: str, is_program: bool, project: str | None) -> str:
    """The server will start in another folder, so a word that names a file here must say so."""
    is_path = "/" in word or word in (".", "..") or (os.path.isfile(word) and not is_program)
    if os.path.isabs(word) or not (is_path and os.path.exists(word)):
        return word
    path = os.path.abspath(word)
    if project and Path(path).is_relative_to(project):
        return os.path.join("..", os.path.relpath(path, project))
    return path


@app.command()
def remove(name: Name, local: Local = False, workspace: Workspace = None) -> None:
    """Remove a server."""
    try:
        path = _change(workspace_at(workspace) if local else None, editing.removing("mcp", name))
    except ConfigError as error:
        has_project = not local and os.path.isdir(Path(workspace or ".", PROJECT_FOLDER))
        raise ConfigError(f"{error}" + "\nFor the project's, add --local." * has_project) from None
    say(f"Removed {name} from {path}.")


def _change(project: str | None, edit: Callable[[TomlFile], bytes]) -> Path:
    folders = Folders.find()
    if project is None:
        editing.change(path := folders.config / "config.toml", edit)
        return path
    path = Path(project, PROJECT_FOLDER, "config.toml")
    if os.path.realpath(path) != str(path):
        raise ConfigError(f"{path} is reached through a link. Edit the file that it leads to.")
    if not path.exists():
        edit(TomlFile(path, b""))  # so that a mistake leaves no folder behind
    # The user's own change keeps a project trusted. It does not make one so that has more in it.
    before = trust.ProjectTrust(folders, project)
    was_trusted = not before.changes(trust.recorded(folders, project) or {})
    editing.change(path, edit, 0o644)
    if was_trusted:
        trust.grant(folders, trust.ProjectTrust(folders, project))
    else:
        complain(f"this project is not trusted. Read it, then run: {trust.trust_command(project)}")
    return path


@app.command("list")
def list_(
    connect: Annotated[
        bool, Option("--connect", help="Start each, and list its tools. Exit 1 if one fails.")
    ] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> int:
    """List the servers that a session here would have."""
    gc.enable()
    settings = settings_here(workspace)
    rows: dict[str, dict[str, Any]] = {
        name: {
            "name": name,
            "command": server.command,
            "url": server.url and keys.without_secrets(server.url),
            "file": str(settings.file_of("mcp", name).path),
        }
        for name, server in settings.mcp.items()
    }
    if connect and rows:
        import trio

        for state in trio.run(_states, settings, workspace_at(workspace)):
            rows[state["name"]] |= state
    if as_json:
        say_json([*rows.values()])
    elif rows:
        _show([*rows.values()])
    else:
        say("There is no server. Add one, as in: oarlock mcp add NAME -- COMMAND")
    return int(any(row.get("error") for row in rows.values()))


async def _states(settings: Settings, workspace: str) -> list[dict[str, Any]]:
    import trio

    from ....extensions.discovery import resolved_server
    from ....extensions.mcp.manager import McpManager

    usable, states = {}, []
    for name in settings.mcp:
        try:
            usable[name] = resolved_server(settings, name)
        except ConfigError as error:
            states.append({"name": name, "error": str(error), "tools": list[str]()})
    async with trio.open_nursery() as nursery:
        servers = McpManager(nursery, settings.folders, workspace)
        await servers.take(usable, lambda notice: None)
        states += await servers.states()
        nursery.cancel_scope.cancel()
    return states


def _show(rows: list[dict[str, Any]]) -> None:
    cells = [(r["name"], r["url"] or visible(shlex.join(r["command"])), r["file"]) for r in rows]
    say_table([("NAME", "SERVER", "FROM"), *cells])
    for row in rows:
        if "tools" in row:
            tools = "\n  ".join([count(len(row["tools"]), "tool"), *row["tools"]])
            say(f"\n{row['name']}: {row['error'] or tools}")
