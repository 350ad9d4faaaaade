"""Starting init with the host's Python, in a root that may have no Python and another libc."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

from ..mounts.mount import Mount
from ..paths import within_any
from .forkserver import python_arguments

_HOST = "/run/oarlock"
_AT_BASE = 7  # in the auxiliary vector: where the dynamic loader is mapped


@cache
def init_command() -> tuple[list[str], dict[str, str], list[Mount]]:
    """The arguments and environment that start init, and the mounts that they need.

    The command takes the control socket as its stdin.
    """
    python = os.path.realpath(sys.executable)
    stdlib = os.path.dirname(os.path.realpath(os.__file__))
    extensions = os.path.realpath(next((p for p in sys.path if p.endswith("lib-dynload")), stdlib))
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    loader, libraries = _loaded_libraries()
    shown: list[str] = []
    for path in sorted({python, stdlib, extensions, f"{package}/inside", *libraries}):
        shown += [] if within_any(path, shown) else [path]
    search = ":".join(_HOST + folder for folder in libraries)
    argv = [_HOST + loader, "--library-path", search] if loader else []
    argv += [_HOST + python, *python_arguments("init", _HOST + package)]
    environment = {"PYTHONHOME": _HOST, "PYTHONPATH": f"{_HOST}{stdlib}:{_HOST}{extensions}"}
    return (
        argv,
        environment,
        [Mount("ro", _HOST + path, path, why="init needs it") for path in shown],
    )


def _loaded_libraries() -> tuple[str, list[str]]:
    """This process's dynamic loader, and the folders of the libraries that Python itself uses."""
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    base, loader, folders = getauxval(_AT_BASE), "", set()
    with open("/proc/self/maps") as maps:
        for fields in (line.rstrip("\n").split(maxsplit=5) for line in maps):
            path = fields[-1].removesuffix(" (deleted)")
            if int(fields[0].partition("-")[0], 16) == base:
                loader = path
            elif not os.path.basename(path).startswith(("libpython", "libffi", "libc.", "libz.")):
                continue
            if "-packages/" not in path:
                folders.add(os.path.dirname(path))
    return loader, sorted(folders)
