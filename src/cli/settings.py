"""The settings of a workspace, for a command that starts no session."""

from __future__ import annotations

import os

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..config.settings import Settings, load_settings
from .output.console import complain


def workspace_at(path: str | None) -> str:
    if not os.path.isdir(folder := os.path.expanduser(path or ".")):
        raise ConfigError(f"the workspace {path} is not a folder. Name one with -C.")
    try:
        return os.path.realpath(folder)
    except OSError:
        raise ConfigError("the current folder was removed. Name a workspace with -C.") from None


def settings_with_providers(workspace: str | None) -> Settings:
    """With the providers that extensions add, for which they are run."""
    from ..extensions.python.providers import with_extensions

    return with_extensions(settings_here(workspace), workspace_at(workspace), complain)


def settings_here(workspace: str | None) -> Settings:
    settings = load_settings(Folders.find(), workspace_at(workspace))
    for notice in settings.notices:
        complain(notice)
    return settings
