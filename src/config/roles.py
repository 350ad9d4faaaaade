"""This module reads agents/coordinator.md and agents/subagent.md, which add to a role's prompt."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..base.folders import Folders
from ..base.userfile import read_text
from .locations import PROJECT_FOLDER

_MAX_BYTES = 1_000_000


class Roles(NamedTuple):
    coordinator: str = ""  # for an agent that can delegate
    subagent: str = ""


def load_roles(folders: Folders, workspace: str) -> Roles:
    """Return the user's text for each role, followed by a trusted project's."""
    role_folders = [folders.config / "agents"]
    project_folder = Path(workspace, PROJECT_FOLDER, "agents")
    if project_folder.exists():
        from .trust import is_trusted

        if is_trusted(folders, workspace):
            role_folders.append(project_folder)
    return Roles(
        coordinator=_read_all(role_folders, "coordinator.md"),
        subagent=_read_all(role_folders, "subagent.md"),
    )


def _read_all(role_folders: list[Path], name: str) -> str:
    texts = []
    for folder in role_folders:
        text = read_text(folder / name, missing_ok=True, limit=_MAX_BYTES).strip()
        if text:
            texts.append(text)
    return "\n\n".join(texts)
