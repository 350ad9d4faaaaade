"""This module matches a requirement, as a user writes it, with an installed package.

A requirement is either a path, or a name in the syntax of PEP 508, such as `name==1.0`.
"""

from __future__ import annotations

import json
import os
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...config.keys import without_secrets

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")
_VCS_PREFIX = re.compile(r"^\w+\+")  # as in git+https://


def is_path(requirement: str) -> bool:
    first_part = requirement.partition("/")[0]
    if ":" in first_part or "@" in first_part:  # it is, or has, a URL
        return False
    if requirement.startswith((".", "~")) or "/" in requirement:
        return True
    return requirement.endswith(_ARCHIVE_SUFFIXES)


def package_name(requirement: str) -> str | None:
    """Return the normalised name of the package, if `requirement` gives one."""
    if is_path(requirement):
        return None
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None


def package_identity(requirement: str, file: str | Path) -> str:
    """Return a text that is the same for all ways to write one package.

    A relative path starts at the folder of `file`.
    """
    if not is_path(requirement):
        return package_name(requirement) or requirement
    path = os.path.abspath(Path(file).parent / os.path.expanduser(requirement))
    package = installed_package(path)
    if package is None:
        return path
    return canonicalize_name(package.name)


def installed_package(requirement: str) -> metadata.Distribution | None:
    """Return the package that a name, or an absolute path, has been installed as."""
    name = package_name(requirement)
    if name:
        return next(iter(metadata.distributions(name=name)), None)
    if is_path(requirement):
        for package in metadata.distributions():
            if was_installed_from(package, requirement):
                return package
    return None


def was_installed_from(package: metadata.Distribution, place: str) -> bool:
    """Say whether the installer's record (PEP 610) names this path or URL."""
    try:
        recorded = json.loads(package.read_text("direct_url.json") or "")["url"]
    except (ValueError, LookupError, TypeError):
        return False
    if is_path(place):
        return _names_file(recorded, place)
    if place.startswith("file:"):
        return _names_file(recorded, _path_in(place))
    wanted = _VCS_PREFIX.sub("", without_secrets(place))
    without_revision = wanted.rpartition("@")[0]
    return without_secrets(recorded) in (wanted, without_revision)


def _names_file(url: str, path: str) -> bool:
    return url.startswith("file:") and os.path.realpath(_path_in(url)) == os.path.realpath(path)


def _path_in(url: str) -> str:
    return unquote(urlsplit(url).path)
