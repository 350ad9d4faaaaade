"""The sha256 of each file of a project, and how a copy differs. No symlink is followed."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...base.folders import Folders
from ...base.userfile import parse_json, read_text
from ...sandbox.paths import Finder, within
from ...workspace.fs import listing

FORMAT = 1
_MAX_BYTES = 250_000_000  # some two million files
_UNFOLLOWED = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class ManifestDiff(NamedTuple):
    same: int
    missing: list[str]
    changed: list[str]
    extra: list[str]


class Tree:
    def __init__(self, folder: str, workspace: str, skip: Sequence[str] = ()) -> None:
        """`skip` are globs, which start at either folder. Raises ConfigError."""
        if not os.path.isdir(folder):
            raise ConfigError(f"{folder} is not a folder. Check the path.")
        self.folder = os.path.realpath(folder)
        self._skipped = [Finder(glob, at) for glob in skip for at in (self.folder, workspace)]
        own = map(os.path.realpath, (*Folders.find(), *Folders.usual()))
        self._own = [path for path in own if not within(workspace, path)]

    def paths(self) -> list[str]:
        """Not what .gitignore names, nor caches and virtual environments."""
        return sorted(filter(self.shows, listing(self.folder)))

    def shows(self, path: str) -> bool:
        whole = f"{self.folder}/{path}"
        is_own = any(within(whole, own) for own in self._own)
        return not (is_own or any(finder.matches(whole) for finder in self._skipped))

    def digest(self, path: str) -> str | None:
        """Of a symlink, that of what it says, marked. None if there is neither it nor a file."""
        *folders, name = f"{self.folder}/{path}".split("/")
        try:
            with _opened(filter(None, folders)) as parent:
                mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
                if stat.S_ISLNK(mode):
                    target = os.fsencode(os.readlink(name, dir_fd=parent))
                    return hashlib.sha256(b"symlink\0" + target).hexdigest()
                if not stat.S_ISREG(mode):
                    return None
                with open(os.open(name, _UNFOLLOWED, dir_fd=parent), "rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise OarlockError(
                f"cannot read {self.folder}/{path}: {error.strerror}. Mend that, or --skip it."
            ) from None

    def manifest(self) -> dict[str, str]:
        return {path: digest for path in self.paths() if (digest := self.digest(path))}


def compare(wanted: dict[str, str], copy: Tree) -> ManifestDiff:
    """Each wanted path is looked at directly: the copy's own .gitignore cannot hide it."""
    found = {path: copy.digest(path) for path in wanted if copy.shows(path)}
    missing = [path for path, digest in found.items() if digest is None]
    changed = [path for path, digest in found.items() if digest not in (None, wanted[path])]
    extra = [path for path in copy.paths() if path not in wanted]
    return ManifestDiff(len(found) - len(missing) - len(changed), missing, changed, extra)


def dumps(manifest: dict[str, str]) -> str:
    return json.dumps({"format": FORMAT, "files": manifest})  # escaped, so any file name survives


def load(path: str) -> dict[str, str]:
    """Raises ConfigError."""
    document = parse_json(read_text(path, limit=_MAX_BYTES), path)
    try:
        files: dict[str, str] = document["files"]
        if document["format"] != FORMAT:
            raise ConfigError(f"{path} has format {document['format']!r:.20}. Upgrade Oarlock.")
        for name, digest in files.items():
            if {"", ".", ".."} & set(name.split("/")) or "\0" in name or len(digest) != 64:
                raise ValueError(name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ConfigError(
            f"{path} is not a manifest. Make one with `oarlock repo manifest --json`."
        ) from None
    return files


@contextlib.contextmanager
def _opened(folders: Iterable[str]) -> Iterator[int]:
    """Step by step, so that a folder which becomes a link meanwhile leads nowhere."""
    parent = os.open("/", os.O_PATH)
    try:
        for name in folders:
            below = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)
            os.close(parent)
            parent = below
        yield parent
    finally:
        os.close(parent)
