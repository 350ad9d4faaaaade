"""This module keeps proof of what a check tests, and notices if that changes. It blocks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence

from ..store.artifacts import Artifacts
from ..workspace.baseline import UNREADABLE
from ..workspace.diff import FileState, Modes, RecordedTree, compare
from ..workspace.scan import MAX_KEPT_BYTES, FolderTree


class TestedFiles:
    """These are the check's outputs, or else all changed files, as they were before it ran."""

    def __init__(
        self, workspace: str, outputs: Sequence[str], changed: list[str], artifacts: Artifacts
    ) -> None:
        """Record the files, and store the content of each as an artifact."""
        self.digests: dict[str, str | None] = {}  # None for one that is missing or unreadable
        self._states: dict[str, FileState] = {}
        self._artifacts = artifacts
        with FolderTree(workspace) as tree:
            paths = []
            for output in outputs:
                paths += tree.expand(os.path.normpath(output))
            for path in paths or changed:
                self._record(tree, path)

    def changed_in(self, folder: str, paths: Iterable[str]) -> set[str]:
        """Return those of `paths` that are now different in `folder`. Raises OSError."""
        with FolderTree(folder) as tree:
            diff = compare(RecordedTree(self._states), tree, paths, Modes.TYPE)
        changed = {change.path for change in diff.changes}
        for path, error in diff.unreadable.items():
            if not isinstance(error, PermissionError):
                raise error
            if self.digests[path] is not None:
                changed.add(path)
        return changed

    def _record(self, tree: FolderTree, path: str) -> None:
        self.digests[path] = None
        with contextlib.suppress(PermissionError):  # the check cannot read it either
            status = tree.file_status(path)
            if status is None:
                return
            self._states[path] = FileState(status.st_mode, UNREADABLE)
            if status.st_size > MAX_KEPT_BYTES:
                digest = tree.digest(path)
            else:
                digest = self._artifacts.put(tree.chunks(path))
            self._states[path] = FileState(status.st_mode, digest)
            self.digests[path] = digest
