"""Whole folders on the host: listing, copying and removing them. All of it blocks.

No symlink is followed, but nothing here guards against a tree that changes meanwhile: end the
sandbox first.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ..sandbox.files import Files
from ..sandbox.inside import syscalls
from ..sandbox.walk import Walk

# What running a project leaves behind, whether or not its .gitignore says so.
_LITTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules"}
MAX_FILE_BYTES = 100_000_000  # of one that is kept, or put in a patch
_AT_ONCE = 1 << 30


def listing(folder: str, tick: Callable[[], object] = lambda: None) -> dict[str, os.stat_result]:
    """Each file and symlink that belongs to the project, by its path in it."""

    def is_litter(path: str, name: str) -> bool:
        is_venv = os.path.lexists(f"{path}/pyvenv.cfg")
        return is_venv or name in _LITTER or name.endswith(".egg-info")

    root, found = os.open("/", os.O_PATH), {}
    try:
        for one in Walk(Files(root, folder), tick, is_litter).under(folder):
            with contextlib.suppress(OSError):
                if _is_kept(status := one.entry.stat(follow_symlinks=False)):
                    found[one.path[len(folder) + 1 :]] = status
    finally:
        os.close(root)
    return found


def status_of(folder: str, path: str) -> os.stat_result | None:
    """None unless `path` is a file or a symlink, with no symlink on the way to it."""
    parent = os.path.dirname(f"{folder}/{path}")
    with contextlib.suppress(OSError):
        if os.path.realpath(parent) == parent and _is_kept(status := os.lstat(f"{folder}/{path}")):
            return status
    return None


def _is_kept(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def pieces(path: str) -> Iterator[bytes]:
    """A file's content, or what a symlink says."""
    if os.path.islink(path):
        yield os.fsencode(os.readlink(path))
        return
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 20):
            yield piece


def copy_tree(
    source: str,
    target: str,
    skips: Callable[[str], bool] = lambda path: False,
    tick: Callable[[], object] = lambda: None,
) -> None:
    """With modes and times, but no sockets, pipes or devices, nor what `skips` picks."""
    tick()
    os.mkdir(target, 0o700)
    with os.scandir(source) as entries:
        listed = [entry for entry in entries if not skips(entry.path)]
    for entry in listed:
        copy = f"{target}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry), copy)
        elif entry.is_dir():
            copy_tree(entry.path, copy, skips, tick)
        elif entry.is_file():
            _copy_file(entry.path, copy)
    _copy_status(os.stat(source), target)


def _copy_file(source: str, target: str) -> None:
    with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
        status = os.fstat(old.fileno())
        try:  # this shares the blocks, on a file system that can
            left = status.st_size
            while left > 0:
                done = syscalls.copy_file_range(old.fileno(), new.fileno(), _AT_ONCE)
                if not done:
                    break
                left -= done
        except OSError:
            shutil.copyfileobj(old, new)
        _copy_status(status, new.fileno())


def _copy_status(status: os.stat_result, target: int | str) -> None:
    os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def remove_tree(folder: str | Path) -> None:
    """Also what its owner has made read-only. What cannot be removed stays."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not os.path.islink(folder):
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):  # these manage any depth
            with contextlib.suppress(OSError):
                subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False)


@contextlib.contextmanager
def built_in_place_of(target: Path) -> Iterator[Path]:
    """A new folder that becomes `target` if the block ends well, so none is ever half made."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".{target.name}-"))
    try:
        yield draft
        draft.rename(target)
    except BaseException:
        remove_tree(draft)
        raise
