"""The packages that extensions are said to need, compared with those that are installed."""

from __future__ import annotations

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...base.installation import venv_words
from ...config.extension_sources import MAIN, ExtensionSource, entry_points
from ...config.keys import without_secrets
from ...config.settings import Settings
from .packages import uv_tool_words

_BLOCK = re.compile(r"^# /// script$\s((?:^#(?: .*)?$\s)+?)^# ///$", re.MULTILINE)  # PEP 723
_ARCHIVES = (".whl", ".tar.gz", ".zip")


class RequirementStatus(NamedTuple):
    name: str
    origin: str
    state: str  # ok, missing, mismatch, undeclared, not understood, broken
    detail: str = ""
    pip: str | None = None  # the command that mends it in a plain venv
    uv_tool: str | None = None  # and under `uv tool`


def name_of(text: str) -> str | None:
    """The normalised name, if `text` has one."""
    try:
        return None if is_path(text) else canonicalize_name(Requirement(text).name)
    except InvalidRequirement:
        return None


def is_path(text: str) -> bool:
    if ":" in text.partition("/")[0] or "@" in text.partition("/")[0]:
        return False
    return text.startswith((".", "~")) or "/" in text or text.endswith(_ARCHIVES)


def identity(text: str, file: str | Path) -> str:
    """The same for all ways to write one package. A path starts at the folder of `file`."""
    if not is_path(text):
        return name_of(text) or text
    path = os.path.abspath(Path(file).parent / os.path.expanduser(text))
    return canonicalize_name(package.name) if (package := installed(path)) else path


def installed(text: str) -> metadata.Distribution | None:
    """What a requirement, or an absolute path, has been installed as."""
    if name := name_of(text):
        return next(iter(metadata.distributions(name=name)), None)
    found = (p for p in metadata.distributions() if is_path(text) and _is_from(p, text))
    return next(found, None)


def _is_from(package: metadata.Distribution, place: str) -> bool:
    """By the record of PEP 610."""
    try:
        url = json.loads(package.read_text("direct_url.json") or "")["url"]
    except (ValueError, LookupError, TypeError):
        return False
    if is_path(place) or place.startswith("file:"):
        path = place if is_path(place) else unquote(urlsplit(place).path)
        found = os.path.realpath(unquote(urlsplit(url).path))
        return url.startswith("file:") and found == os.path.realpath(path)
    wanted = re.sub(r"^\w+\+", "", without_secrets(place))
    return any(without_secrets(url) == part for part in (wanted, wanted.rpartition("@")[0]))


def survey(settings: Settings, sources: Sequence[ExtensionSource]) -> list[RequirementStatus]:
    """Runs no extension."""
    rows, declared = [], set()
    offering = {canonicalize_name(source.origin) for source in entry_points()}
    for file in settings.files:  # a project's list adds to the user's
        for text in file.data.get("extensions", []):
            text = os.path.abspath(file.beside(text)) if is_path(text) else text
            row = _compared(text)
            declared.add(row.name)
            if row.state == "ok" and installed(text) and row.name not in offering:
                row = row._replace(detail=f"{row.detail}; it has no oarlock.extensions entry point")
            rows.append(row)
    for name in sorted(offering - declared):
        removal = shlex.join(venv_words("uninstall", [name])), shlex.join(uv_tool_words((), name))
        detail = f"loaded, but not in config.toml. To keep it: oarlock ext install {name}"
        rows.append(RequirementStatus(name, name, "undeclared", detail, *removal))
    for source in sources:
        rows += [] if source.target else _needs(source)
    return rows


def _compared(text: str) -> RequirementStatus:
    name, shown = name_of(text), without_secrets(text) if "://" in text else text
    if not (name or is_path(text)):
        advice = "write NAME, NAME==VERSION, NAME @ URL or a path"
        return RequirementStatus(shown, shown, "not understood", advice)
    requirement = Requirement(text) if name else None
    if requirement and requirement.marker and not requirement.marker.evaluate():
        return RequirementStatus(name or text, shown, "ok", "not needed here")
    fixes = shlex.join(venv_words("install", [text])), shlex.join(uv_tool_words([text]))
    if not (package := installed(text)):
        return RequirementStatus(name or Path(text).name, shown, "missing", "not installed", *fixes)
    name, version = canonicalize_name(package.name), package.version
    if requirement and not requirement.specifier.contains(version, prereleases=True):
        return RequirementStatus(name, shown, "mismatch", f"{version} is installed", *fixes)
    if requirement and requirement.url and not _is_from(package, requirement.url):
        return RequirementStatus(
            name, shown, "mismatch", f"{version} was installed from elsewhere", *fixes
        )
    return RequirementStatus(name, shown, "ok", version)


def _needs(source: ExtensionSource) -> Iterator[RequirementStatus]:
    """One row for a folder, or one for each of its needs that is not met."""
    try:
        needs = script_needs(dict(source.files)[MAIN]) if source.files else []
    except ValueError as error:
        yield RequirementStatus(
            source.name, source.origin, "broken", f"its `# /// script` block: {error}"
        )
        return
    unmet = [row for row in map(_compared, needs) if row.state != "ok"]
    for row in unmet:
        detail = f"it needs {row.origin}: {row.detail}"
        yield row._replace(name=source.name, origin=source.origin, detail=detail)
    if not unmet:
        yield RequirementStatus(
            source.name, source.origin, "broken" if source.fault else "ok", source.fault
        )


def script_needs(code: bytes) -> list[str]:
    """Raises ValueError."""
    try:
        source = decode_source(code)  # as Python itself decodes it
    except SyntaxError as error:
        raise ValueError(f"{error.msg}; save the file as UTF-8") from None
    block = _BLOCK.search(source)
    if not block:
        return []
    try:
        table = tomllib.loads("\n".join(line[2:] for line in block[1].split("\n")))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    needs = table.get("dependencies", [])
    if not (isinstance(needs, list) and all(isinstance(need, str) for need in needs)):
        raise ValueError("dependencies must be a list of strings")
    return needs
