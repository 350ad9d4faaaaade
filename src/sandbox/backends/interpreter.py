"""This module says how to start init with the host's Python, in any root.

That root may have no Python, and another libc. So the host's Python, its libraries and its
dynamic loader are all mounted under /run/oarlock.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache

from ..mounts.mount import Mount
from ..paths import within_any
from .forkserver import python_arguments

_HOST_PREFIX = "/run/oarlock"
_AT_BASE = 7  # the entry of the auxiliary vector that says where the dynamic loader is mapped
_PYTHONS_LIBRARIES = ("libpython", "libffi", "libc.", "libz.")


@cache
def init_command() -> tuple[list[str], dict[str, str], list[Mount]]:
    """Return the arguments and environment that start init, and the mounts that they need.

    The command takes the control socket as its stdin.
    """
    python = os.path.realpath(sys.executable)
    stdlib = os.path.dirname(os.path.realpath(os.__file__))
    extension_modules = _extension_folder() or stdlib
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    loader, library_folders = _loaded_libraries()

    argv = []
    if loader:
        argv += [_in_sandbox(loader), "--library-path", _search_path(library_folders)]
    argv += [_in_sandbox(python), *python_arguments("init", _in_sandbox(package))]
    environment = {
        "PYTHONHOME": _HOST_PREFIX,
        "PYTHONPATH": _search_path([stdlib, extension_modules]),
    }
    needed = _outermost([python, stdlib, extension_modules, f"{package}/inside", *library_folders])
    mounts = [Mount("ro", _in_sandbox(path), path, why="init needs it") for path in needed]
    return argv, environment, mounts


def _in_sandbox(host_path: str) -> str:
    return _HOST_PREFIX + host_path


def _search_path(host_folders: Iterable[str]) -> str:
    return ":".join(map(_in_sandbox, host_folders))


def _outermost(paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that lie within no other."""
    kept: list[str] = []
    for path in sorted(paths):
        if not within_any(path, kept):
            kept.append(path)
    return kept


def _extension_folder() -> str | None:
    for folder in sys.path:
        if folder.endswith("lib-dynload"):
            return os.path.realpath(folder)
    return None


def _loaded_libraries() -> tuple[str, list[str]]:
    """Return this process's dynamic loader, and the folders of the libraries that Python uses."""
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    loader_address = getauxval(_AT_BASE)

    loader = ""
    folders = set()
    for address, path in _mapped_files():
        is_loader = address == loader_address
        if is_loader:
            loader = path
        is_needed = is_loader or os.path.basename(path).startswith(_PYTHONS_LIBRARIES)
        is_from_a_wheel = "-packages/" in path
        if is_needed and not is_from_a_wheel:
            folders.add(os.path.dirname(path))
    return loader, sorted(folders)


def _mapped_files() -> Iterator[tuple[int, str]]:
    """Yield the start address of each mapping in this process, with its last field, the path."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            fields = line.rstrip("\n").split(maxsplit=5)
            start = fields[0].partition("-")[0]
            yield int(start, 16), fields[-1].removesuffix(" (deleted)")
