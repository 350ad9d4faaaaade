"""Which files have changed since a session began. It blocks."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Sequence

from ..sandbox.paths import Finder, settled_ns, within
from .fs import listing, pieces, status_of


def digest_of(folder: str, path: str) -> str | None:
    """None if it is gone."""
    if not status_of(folder, path):
        return None
    digest = hashlib.sha256()
    for piece in pieces(f"{folder}/{path}"):
        digest.update(piece)
    return digest.hexdigest()


class Baseline:
    """Files are known by their ctime, which no one can set back."""

    def __init__(self, folder: str, protect: Sequence[str], packed: bytes | None = None) -> None:
        self._folder = folder
        self._protected = [Finder(glob, folder) for glob in protect]
        if packed:
            self._stamps: dict[str, str] = json.loads(zlib.decompress(packed))
            return
        settled = settled_ns()
        self._stamps = {
            path: _stamp(status) if status.st_ctime_ns < settled else self._content(path, status)
            for path, status in self._files().items()
        }

    def packed(self) -> bytes:
        return zlib.compress(json.dumps(self._stamps).encode(), 1)

    def changed(self) -> list[str]:
        """New and deleted ones too."""
        now = self._files()
        now |= {p: s for p in self._stamps.keys() - now.keys() if (s := status_of(self._folder, p))}
        paths = now.keys() | self._stamps.keys()
        return sorted(path for path in paths if not self._is_same(path, now.get(path)))

    def is_protected(self, path: str) -> bool:
        return any(finder.matches(f"{self._folder}/{path}") for finder in self._protected)

    def _files(self) -> dict[str, os.stat_result]:
        files = listing(self._folder)
        for found in (path for finder in self._protected for path in finder.find()):
            # Also an ignored one: the agent can edit .gitignore.
            path = found[len(self._folder) + 1 :]
            is_ours = within(found, self._folder) and "/__pycache__/" not in found
            if is_ours and (status := status_of(self._folder, path)):
                files[path] = status
        return files

    def _is_same(self, path: str, status: os.stat_result | None) -> bool:
        if status is None or not (stamp := self._stamps.get(path)):
            return False
        return stamp == (self._content(path, status) if "=" in stamp else _stamp(status))

    def _content(self, path: str, status: os.stat_result) -> str:
        try:
            return f"{status.st_mode}={digest_of(self._folder, path)}"
        except OSError:
            return f"{status.st_mode}=unreadable"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
