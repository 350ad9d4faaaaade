"""A manifest has the SHA-256 of each file of a project. This module makes and compares them."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...base.folders import Folders
from ...base.userfile import parse_json, read_text
from ...sandbox.paths import PathFinder, within
from ...workspace import diff
from ...workspace.scan import FolderTree, is_plain_path

FORMAT = 1
_MAX_BYTES = 250_000_000  # some two million files
_DIGEST_LENGTH = 64
_SYMLINK_PREFIX = b"symlink\0"


class ManifestDiff(NamedTuple):
    same: int
    missing: list[str]
    changed: list[str]
    extra: list[str]


class ProjectFolder:
    """This is a project's folder, without the files that no manifest has.

    Those are what .gitignore or `skip` names, caches, virtual environments, and Oarlock's own.
    """

    def __init__(self, folder: str, workspace: str, skip: Sequence[str] = ()) -> None:
        """`skip` are globs, which start at either folder. Raises ConfigError."""
        if not os.path.isdir(folder):
            raise ConfigError(f"{folder} is not a folder. Check the path.")
        self.folder = os.path.realpath(folder)
        self._skipped = [PathFinder(glob, self.folder) for glob in skip]
        self._skipped += [PathFinder(glob, workspace) for glob in skip]
        own_folders = map(os.path.realpath, (*Folders.find(), *Folders.usual()))
        self._own_folders = [own for own in own_folders if not within(workspace, own)]

    def includes(self, path: str) -> bool:
        absolute = f"{self.folder}/{path}"
        if any(within(absolute, own) for own in self._own_folders):
            return False
        return not any(finder.matches(absolute) for finder in self._skipped)

    def manifest(self) -> dict[str, str]:
        """Return each file's digest, by path."""
        digests = {}
        with _ManifestTree(self.folder) as tree:
            for path in sorted(filter(self.includes, tree.scan())):
                try:
                    digests[path] = tree.fingerprint(path)
                except (FileNotFoundError, NotADirectoryError):
                    continue  # it has gone since the scan
                except OSError as error:
                    raise _unreadable(self.folder, path, error) from None
        return digests


class _ManifestTree(FolderTree):
    """A manifest has no modes, so it is the digest that tells a symlink from a file."""

    def fingerprint(self, path: str) -> str:
        status = self.status(path)
        if status and stat.S_ISLNK(status.st_mode):
            return self.digest(path, _SYMLINK_PREFIX)
        return self.digest(path)


def compare(wanted: dict[str, str], copy: ProjectFolder) -> ManifestDiff:
    """Compare a copy with a manifest. The copy's own .gitignore cannot hide a wanted file."""
    states = {
        path: diff.FileState(digest=digest)
        for path, digest in wanted.items()
        if copy.includes(path)
    }
    with _ManifestTree(copy.folder) as tree:
        unlisted = [path for path in tree.scan() if path not in wanted and copy.includes(path)]
        found = diff.compare(diff.RecordedTree(states), tree, [*states, *unlisted], diff.Modes.NONE)
    if found.unreadable:
        path = min(found.unreadable)
        raise _unreadable(copy.folder, path, found.unreadable[path])

    missing = [change.path for change in found.changes if change.after is None]
    changed = [change.path for change in found.changes if change.before and change.after]
    extra = [change.path for change in found.changes if change.before is None]
    same = len(states) - len(missing) - len(changed)
    return ManifestDiff(same, missing, changed, extra)


def dumps(manifest: dict[str, str]) -> str:
    return json.dumps({"format": FORMAT, "files": manifest})  # escaped, so any file name survives


def load(path: str) -> dict[str, str]:
    """Read what `dumps` wrote. Raises ConfigError."""
    document = parse_json(read_text(path, limit=_MAX_BYTES), path)
    if isinstance(document, dict) and "format" in document and "files" in document:
        if document["format"] != FORMAT:
            raise ConfigError(f"{path} has format {document['format']!r:.20}. Upgrade Oarlock.")
        files = document["files"]
        if isinstance(files, dict) and all(_is_entry(*entry) for entry in files.items()):
            return files
    raise ConfigError(f"{path} is not a manifest. Make one with `oarlock repo manifest --json`.")


def _is_entry(path: str, digest: object) -> bool:
    if not is_plain_path(path) or "\0" in path:
        return False
    return isinstance(digest, str) and len(digest) == _DIGEST_LENGTH


def _unreadable(folder: str, path: str, error: OSError) -> OarlockError:
    return OarlockError(f"cannot read {folder}/{path}: {error.strerror}. Fix that, or --skip it.")
