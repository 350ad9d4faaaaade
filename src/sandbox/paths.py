"""Host paths: containment, symlinks on the way, and globs."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator

from ..base.globs import compile_glob, is_glob

Traced = tuple[str, dict[str, str]]

ALIAS = "/workspace"
MAX_LINKS = 40
_CLOCK_TICK_NS = 50_000_000


def settled_ns() -> int:
    """What has a later ctime than this may change again, and look the same."""
    return time.time_ns() - _CLOCK_TICK_NS


def workspace_key(workspace: str) -> str:
    """A name for what Oarlock keeps about one workspace."""
    return hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def in_workspace(path: str, workspace: str) -> str:
    """`path` from the workspace, or from the workspace's second name."""
    if within(path, ALIAS) and not workspace.startswith(f"{ALIAS}/"):
        return workspace + path.removeprefix(ALIAS)
    return os.path.join(workspace, path)


def ancestors(path: str) -> Iterator[str]:
    """`path` and each folder above it, nearest first, without the root."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]


def is_closed(folder: str) -> bool:
    """Say whether a command could reach files in `folder` that Oarlock cannot list.

    The owner of a folder can change its mode. Others can open a file by its name, if they may
    pass through the folder.
    """
    try:
        status = os.stat(folder)
    except OSError:
        return False
    if not stat.S_ISDIR(status.st_mode) or os.access(folder, os.R_OK | os.X_OK):
        return False
    return status.st_uid == os.geteuid() or os.access(folder, os.X_OK)


def closed_folder_above(path: str) -> str | None:
    """Return the folder that keeps Oarlock from `path`, if a command could open that folder."""
    for folder in ancestors(os.path.dirname(path)):
        if os.path.lexists(folder):
            if is_closed(folder) and not os.access(folder, os.X_OK):
                return folder
            return None
    return None


def trace(path: str) -> Traced:
    """The real path, and each symlink that leads to it, with its content."""
    real, waiting = "", path.split("/")[::-1]
    links: dict[str, str] = {}
    followed = 0
    while waiting:
        part = waiting.pop()
        if part == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            try:
                content = links[f"{real}/{part}"] = os.readlink(f"{real}/{part}")
            except OSError:
                real += f"/{part}"
                continue
            if (followed := followed + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            real = "" if content.startswith("/") else real
            waiting += content.split("/")[::-1]
    return real or "/", links


class Finder:
    """Finds what a policy's path or glob names now. Only changed folders are read again."""

    def __init__(self, text: str, workspace: str) -> None:
        self.text = text
        head = text.rstrip("/") or "/"
        parts: list[str] = []
        while is_glob(head):
            head, last = os.path.split(head)
            parts.insert(0, last)
        if parts[-1:] == ["**"]:  # all that is in a folder is the folder
            parts.pop()
        self.base = os.path.normpath(in_workspace(os.path.expanduser(head), workspace))
        # Some projects have folders such as [id], so what is written may be a plain name too.
        glob = "/".join(parts)
        self.pattern = (
            re.compile(f"{compile_glob(glob).pattern}|{re.escape(glob)}") if glob else None
        )
        # `**/name` still matches when a folder above it is renamed.
        self.by_name_alone = self.base == workspace and parts[:-1] == ["**"]
        self._depth = math.inf if "**" in parts else len(parts)
        self._folders: dict[str, tuple[int, list[str], list[str]]] = {}
        self.closed: list[str] = []  # the folders in which the last `find` may have missed some

    def find(self) -> list[str]:
        self.closed = []
        if not os.path.lexists(self.base):
            closed = closed_folder_above(self.base)
            if closed:
                self.closed.append(closed)
            return []
        if self.pattern is None:
            return [self.base]
        found: list[str] = []
        known, self._folders = self._folders, {}
        settled = settled_ns()
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            try:
                changed = os.stat(f"{self.base}/{folder}").st_ctime_ns
                stamp, matches, below = known.get(folder, (0, [], []))
                if stamp != changed:
                    matches, below = self._read(folder)
            except PermissionError:
                path = os.path.normpath(f"{self.base}/{folder}")
                if is_closed(path):
                    self.closed.append(path)
                continue
            except OSError:
                continue
            self._folders[folder] = (changed if changed < settled else 0, matches, below)
            found += matches
            waiting += below
        return found

    def matches(self, path: str) -> bool:
        """Whether `path`, which need not exist, is or lies in something that this names."""
        if self.pattern is None or not within(path, self.base):
            return within(path, self.base)
        below = path.removeprefix(self.base.rstrip("/"))
        return any(self.pattern.fullmatch(part[1:]) for part in ancestors(below))

    def _read(self, folder: str) -> tuple[list[str], list[str]]:
        assert self.pattern is not None
        matches, below = [], []
        # With the dot, this also fails for a folder that can be listed but not entered.
        with os.scandir(f"{self.base}/{folder}.") as entries:
            for entry in entries:
                if self.pattern.fullmatch(name := folder + entry.name):
                    matches.append(os.path.join(self.base, name))
                # Under `**`, links are not followed: they could lead anywhere, or in circles.
                elif name.count("/") + 1 < self._depth and entry.is_dir(
                    follow_symlinks=self._depth < math.inf
                ):
                    below.append(name + "/")
        return matches, below
