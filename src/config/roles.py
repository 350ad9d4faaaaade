"""agents/coordinator.md and agents/subagent.md: what the user adds to each role."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..base.folders import Folders
from ..base.userfile import read_text
from .settings import PROJECT_FOLDER

_MAX_BYTES = 1_000_000


class Roles(NamedTuple):
    coordinator: str = ""  # for an agent that can delegate
    subagent: str = ""


def load_roles(folders: Folders, workspace: str) -> Roles:
    """The user's, then a trusted project's."""
    places = [folders.config / "agents"]
    if (project := Path(workspace, PROJECT_FOLDER, "agents")).exists():
        from .trust import is_trusted

        places += [project] * is_trusted(folders, workspace)
    texts = ([_read(place / f"{role}.md") for place in places] for role in Roles._fields)
    return Roles(*("\n\n".join(filter(None, parts)) for parts in texts))


def _read(path: Path) -> str:
    return read_text(path, missing_ok=True, limit=_MAX_BYTES).strip()
