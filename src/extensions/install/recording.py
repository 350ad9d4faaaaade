"""This module keeps the `extensions` list of the user's config.toml, for `oarlock ext`."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import NamedTuple

from ...base.errors import ConfigError, suggest
from ...config import editing
from ...config.extension_sources import entry_points
from ...config.settings import Settings
from .requirements import installed_package, is_path, package_identity, package_name


class PackageRemoval(NamedTuple):
    name: str
    was_recorded: bool
    is_installed: bool
    is_loaded: bool  # an installed package with an entry point is loaded, recorded or not


def parse_requirement(text: str) -> str:
    """Return what the user typed in the form that is recorded. Raises ConfigError."""
    text = text.strip()
    if is_path(text):
        path = os.path.abspath(os.path.expanduser(text))
        if not os.path.exists(path):
            raise ConfigError(f"{path} does not exist. Check the path.")
        return path
    if not package_name(text):
        raise ConfigError(
            "that is not understood. Write NAME, NAME==VERSION, 'NAME @ URL' or a path."
        )
    return text


def record_package(settings: Settings, requirement: str) -> None:
    """Record a package that was just installed, in place of any earlier entry for it."""
    importlib.invalidate_caches()
    _replace_entries(settings.path, package_identity(requirement, settings.path), requirement)


def forget_package(settings: Settings, package: str) -> PackageRemoval:
    """Drop a package from the list. Raises ConfigError if it is neither recorded nor loaded."""
    # `identity` resolves a relative path beside a file, and this one is from the current folder.
    name = package_identity(package, os.path.abspath("here"))
    is_loaded = any(package_name(source.origin) == name for source in entry_points())
    was_recorded = _replace_entries(settings.path, name, replacement="")
    if not was_recorded:
        folder = settings.path.parent / "extensions" / package
        if os.path.isdir(folder):
            raise ConfigError(f"{package} is a folder, not a package. Delete {folder}.")
        if not is_loaded:
            known = [package_identity(entry, settings.path) for entry in settings.extensions]
            raise ConfigError(f"{settings.path} does not record {package}; {suggest(name, known)}")
    is_installed = package_name(name) is not None and installed_package(name) is not None
    return PackageRemoval(name, was_recorded, is_installed, is_loaded)


def _replace_entries(config_path: Path, name: str, replacement: str) -> bool:
    """Drop the entries for a package, and add any replacement. Say whether the file changed."""

    def is_same_package(entry: str) -> bool:
        return package_identity(entry, config_path) == name

    return editing.change(
        config_path, editing.list_edit("extensions", is_same_package, replacement)
    )
