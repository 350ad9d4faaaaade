"""This module adds and removes the [mcp] tables of a config.toml, for `oarlock mcp`.

Where a function takes `project`, that is a workspace, or None for the user's own file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..base.tomlfile import TomlFile
from . import editing, trust
from .locations import PROJECT_FOLDER
from .mcp_servers import parse_servers

_PROJECT_FILE_MODE = 0o644


class EditedConfig(NamedTuple):
    path: Path
    is_trusted: bool  # if not, the file has no effect yet


def add_server(
    folders: Folders, project: str | None, name: str, table: dict[str, Any]
) -> EditedConfig:
    parse_servers({name: table})  # this raises ConfigError if the table is wrong
    return _edit(folders, project, editing.table_addition("mcp", name, table))


def remove_server(folders: Folders, project: str | None, name: str) -> EditedConfig:
    return _edit(folders, project, editing.table_removal("mcp", name))


def anchor_paths(command: Sequence[str], project: str | None) -> list[str]:
    """Rewrite the words that name files here, because the server will start in another folder."""
    anchored = []
    for position, word in enumerate(command):
        if _is_relative_path(word, is_program=position == 0):
            word = _anchor(word, project)
        anchored.append(word)
    return anchored


def _is_relative_path(word: str, is_program: bool) -> bool:
    if os.path.isabs(word) or not os.path.exists(word):
        return False
    if "/" in word or word in (".", ".."):
        return True
    return os.path.isfile(word) and not is_program  # a bare program is looked up on PATH


def _anchor(relative_path: str, project: str | None) -> str:
    path = os.path.abspath(relative_path)
    if project and Path(path).is_relative_to(project):
        # This is relative to the project's config.toml, so the project can be moved.
        return os.path.join("..", os.path.relpath(path, project))
    return path


def _edit(folders: Folders, project: str | None, edit: Callable[[TomlFile], bytes]) -> EditedConfig:
    if project is None:
        path = folders.config / "config.toml"
        editing.change(path, edit)
        return EditedConfig(path, is_trusted=True)

    path = Path(project, PROJECT_FOLDER, "config.toml")
    if os.path.realpath(path) != str(path):
        raise ConfigError(f"{path} is reached through a link. Edit the file that it leads to.")
    if not path.exists():
        edit(TomlFile(path, b""))  # a trial, so that a mistake leaves no new folder behind

    # The user's own change keeps a project trusted, and a project with nothing else in it becomes
    # so. Anything else in an untrusted project has not been reviewed.
    before = trust.ProjectTrust(folders, project)
    was_trusted = not before.changes(trust.trusted_digests(folders, project) or {})
    editing.change(path, edit, _PROJECT_FILE_MODE)
    if was_trusted:
        trust.grant(folders, trust.ProjectTrust(folders, project))
    return EditedConfig(path, is_trusted=was_trusted)
