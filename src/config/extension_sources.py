"""Where extensions are. Finding them runs none, and costs next to nothing if there are none."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..base.userfile import open_binary
from .settings import PROJECT_FOLDER

GROUP = "oarlock.extensions"
MAIN = "extension.py"


class ExtensionSource(NamedTuple):
    name: str
    origin: str  # a folder, or a package's name
    target: str = ""  # an entry point's `module:attribute`
    # A folder's Python files, by path within it. What runs is what was trusted, on any machine.
    files: tuple[tuple[str, bytes], ...] = ()
    fault: str = ""


def any_extension(folders: Folders, workspace: str | Path | None) -> bool:
    tops = [folders.config, *([Path(workspace, PROJECT_FOLDER)] if workspace else [])]
    return any(subfolders(top / "extensions") for top in tops) or bool(entry_points())


def find_sources(
    folders: Folders, workspace: str, given: Sequence[str] = ()
) -> list[ExtensionSource]:
    """Of two with one name, the later counts. Raises ConfigError if one of `given` is none."""
    for folder in given:
        if not os.path.isfile(f"{folder}/{MAIN}"):
            raise ConfigError(f"-e {folder}: it has no {MAIN}. Name the folder that does.")
    found = [*entry_points(), *map(_in_folder, subfolders(folders.config / "extensions"))]
    if offered := subfolders(Path(workspace, PROJECT_FOLDER, "extensions")):
        from .trust import trusted_project

        if (project := trusted_project(folders, workspace)) and project.contents:
            found += [_in_folder(folder, project.read) for folder in offered]
    found += [_in_folder(Path(folder)) for folder in given]
    return list({source.name: source for source in found}.values())


def subfolders(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    paths = (folder / name for name in names if not name.startswith((".", "__")))
    return [path for path in paths if os.path.isdir(path)]


def _read(path: Path) -> bytes:
    with open_binary(path) as file:
        return file.read()


def _in_folder(folder: Path, read: Callable[[Path], bytes] = _read) -> ExtensionSource:
    try:
        paths = dict.fromkeys((folder / MAIN, *_python_files(folder)))
        files = tuple((str(path.relative_to(folder)), read(path)) for path in paths)
    except OSError as error:
        fault = f"cannot read {error.filename}: {error.strerror}"
        return ExtensionSource(folder.name, str(folder), fault=fault)
    return ExtensionSource(folder.name, str(folder), files=files)


def _python_files(folder: Path) -> Iterator[Path]:
    yield from sorted(path for path in folder.glob("[!.]*.py") if path.is_file())
    for below in subfolders(folder):
        if (below / "__init__.py").exists() and not below.is_symlink():
            yield from _python_files(below)


@cache
def entry_points() -> tuple[ExtensionSource, ...]:
    """importlib.metadata takes longer to import than this takes to show that it is not needed."""
    if not (declaring := list(_declaring())):
        return ()
    from importlib.metadata import PathDistribution

    found: dict[str, ExtensionSource] = {}
    for package in map(PathDistribution, declaring):
        for point in package.entry_points.select(group=GROUP):
            found.setdefault(point.name, ExtensionSource(point.name, package.name, point.value))
    return tuple(sorted(found.values()))


def _declaring() -> Iterator[Path]:
    for folder in dict.fromkeys(filter(None, sys.path)):
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")) and _declares(f"{folder}/{name}"):
                yield Path(folder, name)


def _declares(info: str) -> bool:
    try:
        with open(f"{info}/entry_points.txt", "rb", buffering=0) as file:
            return GROUP.encode() in file.read()
    except OSError:
        return False
