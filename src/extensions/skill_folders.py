"""This module says where skills are kept, so that a session can look before it imports more."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..base.folders import Folders
from ..config.locations import SKILLS_FOLDER


class SkillFolders(NamedTuple):
    """Of two skills with one name, the one in the later folder is used."""

    shared: Path  # the user's, which other agents read too
    user: Path
    project: Path


def skill_folders(folders: Folders, workspace: str) -> SkillFolders:
    return SkillFolders(
        shared=Path(os.path.expanduser("~"), SKILLS_FOLDER),
        user=folders.config / "skills",
        project=Path(workspace, SKILLS_FOLDER),
    )
