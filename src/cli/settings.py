"""This module finds the workspace and its settings, for the commands that start no session."""

from __future__ import annotations

import os

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..config.settings import Settings, load_settings
from .output.console import print_notice


def resolve_workspace(path: str | None) -> str:
    """Return the real path of the folder that -C names, or else of the current one."""
    folder = os.path.expanduser(path or ".")
    if not os.path.isdir(folder):
        raise ConfigError(f"the workspace {path} is not a folder. Name one with -C.")
    try:
        return os.path.realpath(folder)
    except OSError:
        raise ConfigError("the current folder was removed. Name a workspace with -C.") from None


def workspace_settings(workspace: str | None) -> Settings:
    """Load a workspace's settings, and print their notices."""
    settings = load_settings(Folders.find(), resolve_workspace(workspace))
    for notice in settings.notices:
        print_notice(notice)
    return settings


def settings_with_providers(workspace: str | None) -> Settings:
    """Load the settings, and run the extensions so that their providers are included."""
    from ..extensions.python.providers import with_extensions

    settings = workspace_settings(workspace)
    return with_extensions(settings, resolve_workspace(workspace), print_notice)
