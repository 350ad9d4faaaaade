"""This module compares the packages that extensions are said to need with those installed.

config.toml lists extensions that are packages. One that is a folder lists its needs in its script.
"""

from __future__ import annotations

import os
import re
import shlex
import tomllib
from collections.abc import Sequence
from importlib.util import decode_source
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...base.installation import venv_words
from ...config.extension_sources import ENTRY_POINT_GROUP, MAIN_FILE, ExtensionSource, entry_points
from ...config.keys import without_secrets
from ...config.settings import Settings
from .packages import uv_tool_command
from .requirements import installed_package, is_path, package_name, was_installed_from

RequirementState = Literal["ok", "missing", "mismatch", "undeclared", "not understood", "broken"]

# This is the inline metadata of PEP 723.
_SCRIPT_BLOCK = re.compile(r"^# /// script$\s((?:^#(?: .*)?$\s)+?)^# ///$", re.MULTILINE)
_COMMENT_PREFIX = "# "


class RequirementStatus(NamedTuple):
    """This is one row of `oarlock ext list`."""

    name: str
    origin: str
    state: RequirementState
    detail: str = ""
    pip: str | None = None  # the command that fixes it in a plain venv
    uv_tool: str | None = None  # the one that does so under `uv tool`


def requirement_statuses(
    settings: Settings, sources: Sequence[ExtensionSource]
) -> list[RequirementStatus]:
    """Return the status of every declared package and every extension. No extension is run."""
    with_entry_point: set[str] = {canonicalize_name(source.origin) for source in entry_points()}
    rows = []
    for requirement in _declared_requirements(settings):
        row = _status_of(requirement)
        if (
            row.state == "ok"
            and installed_package(requirement)
            and row.name not in with_entry_point
        ):
            row = row._replace(detail=f"{row.detail}; it has no {ENTRY_POINT_GROUP} entry point")
        rows.append(row)

    undeclared = with_entry_point - {row.name for row in rows}
    rows += [_undeclared_status(name) for name in sorted(undeclared)]
    for source in sources:
        if not source.target:
            rows += _folder_statuses(source)
    return rows


def _declared_requirements(settings: Settings) -> list[str]:
    requirements = []
    for file in settings.files:  # a project's list adds to the user's
        for requirement in file.data.get("extensions", []):
            if is_path(requirement):
                requirement = os.path.abspath(file.beside(requirement))
            requirements.append(requirement)
    return requirements


def _status_of(text: str) -> RequirementStatus:
    name = package_name(text)
    origin = without_secrets(text) if "://" in text else text
    if not name and not is_path(text):
        advice = "write NAME, NAME==VERSION, NAME @ URL or a path"
        return RequirementStatus(origin, origin, "not understood", advice)
    requirement = Requirement(text) if name else None
    if requirement and requirement.marker and not requirement.marker.evaluate():
        return RequirementStatus(name or text, origin, "ok", "not needed here")

    def unmet(name: str, state: RequirementState, detail: str) -> RequirementStatus:
        pip = shlex.join(venv_words("install", [text]))
        uv_tool = shlex.join(uv_tool_command([text]))
        return RequirementStatus(name, origin, state, detail, pip=pip, uv_tool=uv_tool)

    package = installed_package(text)
    if package is None:
        return unmet(name or Path(text).name, "missing", "not installed")
    name = canonicalize_name(package.name)
    version = package.version
    if requirement and not requirement.specifier.contains(version, prereleases=True):
        return unmet(name, "mismatch", f"{version} is installed")
    if requirement and requirement.url and not was_installed_from(package, requirement.url):
        return unmet(name, "mismatch", f"{version} was installed from elsewhere")
    return RequirementStatus(name, origin, "ok", version)


def _undeclared_status(name: str) -> RequirementStatus:
    return RequirementStatus(
        name=name,
        origin=name,
        state="undeclared",
        detail=f"loaded, but not in config.toml. To keep it: oarlock ext install {name}",
        pip=shlex.join(venv_words("uninstall", [name])),
        uv_tool=shlex.join(uv_tool_command(without=name)),
    )


def _folder_statuses(source: ExtensionSource) -> list[RequirementStatus]:
    """Return a row for each need of the folder that is not met, or else one for the folder."""
    try:
        needs = _script_dependencies(source)
    except ValueError as error:
        detail = f"its `# /// script` block: {error}"
        return [RequirementStatus(source.name, source.origin, "broken", detail)]

    unmet = []
    for need in needs:
        row = _status_of(need)
        if row.state != "ok":
            detail = f"it needs {row.origin}: {row.detail}"
            unmet.append(row._replace(name=source.name, origin=source.origin, detail=detail))
    if unmet:
        return unmet
    if source.error:
        return [RequirementStatus(source.name, source.origin, "broken", source.error)]
    return [RequirementStatus(source.name, source.origin, "ok")]


def _script_dependencies(source: ExtensionSource) -> list[str]:
    """Return what the extension's `# /// script` block lists. Raises ValueError."""
    if not source.files:
        return []
    try:
        code = decode_source(dict(source.files)[MAIN_FILE])  # as Python itself decodes it
    except SyntaxError as error:
        raise ValueError(f"{error.msg}; save the file as UTF-8") from None
    block = _SCRIPT_BLOCK.search(code)
    if not block:
        return []
    lines = [line[len(_COMMENT_PREFIX) :] for line in block[1].split("\n")]
    try:
        table = tomllib.loads("\n".join(lines))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    needs = table.get("dependencies", [])
    if not isinstance(needs, list) or not all(isinstance(need, str) for need in needs):
        raise ValueError("dependencies must be a list of strings")
    return needs
