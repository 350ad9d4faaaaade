"""This module writes what a batch's task changed, as a patch that `git apply` takes. It blocks."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection
from typing import BinaryIO, NamedTuple

from .diff import Modes, compare
from .git_index import tracked_paths
from .patch_format import FOR_APPLYING, Blob, file_patch
from .scan import MAX_KEPT_BYTES, FolderTree

_PATH_MAX = 4096  # git could not apply a change to a longer path


class TaskFolders(NamedTuple):
    """These are the three folders of a task."""

    source: str  # what the patch is for
    base: str  # the source after setup
    copy: str  # the base after the agent's work
    copied_ns: int  # a file of the copy with an earlier ctime is untouched


def write_patch(file: BinaryIO, trees: TaskFolders, outputs: Collection[str]) -> list[str]:
    """Write the patch. Return the paths that changed but are too large, or cannot be read."""
    with (
        _PatchTree(trees.source) as source,
        _PatchTree(trees.base) as base,
        _PatchTree(trees.copy) as copy,
    ):
        touched = _TouchedFiles(base, copy, trees.copied_ns)
        paths = sorted(filter(touched.includes, _paths_that_count(base, copy, outputs)))
        diff = compare(base, copy, paths, Modes.EXECUTABLE)
        left_out = list(diff.unreadable)
        for change in diff.changes:
            try:
                old = source.blob(change.path)  # the patch is for a tree that has had no setup
                new = copy.blob(change.path)
            except OSError:
                left_out.append(change.path)
                continue
            file.writelines(file_patch(os.fsencode(change.path), old, new, FOR_APPLYING))
    return sorted(left_out)


def _paths_that_count(base: FolderTree, copy: FolderTree, outputs: Collection[str]) -> set[str]:
    """What git tracks, and the task's outputs, count even if .gitignore matches them."""
    paths = {*base.scan(), *copy.scan(), *tracked_paths(base.folder), *outputs}
    for output in outputs:
        paths.update(copy.expand(output))
    return paths


class _PatchTree(FolderTree):
    """This is a folder in which a file that no patch can hold raises OSError when it is read."""

    def blob(self, path: str) -> Blob | None:
        status = self.file_status(path)
        if status is None:
            return None
        if status.st_size > MAX_KEPT_BYTES or len(os.fsencode(path)) >= _PATH_MAX:
            raise OSError(errno.EFBIG, "too large for a patch", path)
        return Blob.of(status.st_mode, self.read(path))

    def fingerprint(self, path: str) -> bytes:
        """Both sides are at hand, and comparing their bytes is faster than hashing them."""
        blob = self.blob(path)
        assert blob is not None
        return blob.data


class _TouchedFiles:
    """This tells from ctimes which files of the copy may have changed, so that few are read."""

    def __init__(self, base: FolderTree, copy: FolderTree, copied_ns: int) -> None:
        self._base = base
        self._copy = copy
        self._copied_ns = copied_ns
        self._touched_folders = {"": False}  # the top was touched to mark the time of copying

    def includes(self, path: str) -> bool:
        try:
            old = self._base.file_status(path)
            new = self._copy.file_status(path)
            if old is None or new is None:
                return True
            return new.st_ctime_ns >= self._copied_ns or self._is_in_touched_folder(path)
        except OSError:
            return True

    def _is_in_touched_folder(self, path: str) -> bool:
        """Renaming a folder changes its own ctime, and not those of the files in it."""
        folder = path.rpartition("/")[0]
        if folder not in self._touched_folders:
            status = self._copy.status(folder)
            is_touched = status is None or status.st_ctime_ns >= self._copied_ns
            self._touched_folders[folder] = is_touched or self._is_in_touched_folder(folder)
        return self._touched_folders[folder]
