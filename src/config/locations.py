"""This module says where configuration is kept: in the user's folder, and in a project."""

from __future__ import annotations

import os
from pathlib import Path

from ..base.folders import Folders

CONFIG_FILE = "config.toml"
CONFIG_VARIABLE = "OARLOCK_CONFIG"
PROJECT_FOLDER = ".oarlock"
SKILLS_FOLDER = ".agents/skills"  # in a project, and in the home folder


def user_config(folders: Folders) -> Path:
    """Return the path of the user's own config.toml, which need not exist."""
    return folders.config / CONFIG_FILE


def named_config() -> Path | None:
    """Return the file that OARLOCK_CONFIG names, if that is set."""
    name = os.environ.get(CONFIG_VARIABLE)
    if not name:
        return None
    return Path(os.path.abspath(os.path.expanduser(name)))


def may_exist(path: Path) -> bool:
    """Say whether to read `path`. If its folder is unreadable, reading it reports that error."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True
    return True
