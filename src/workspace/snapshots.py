"""Snapshots of a workspace, kept outside it: one SQLite file a workspace, each content once."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import stat
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import StoreError
from ..base.text import human_size
from ..sandbox.files import Files
from ..sandbox.paths import settled_ns, workspace_key
from ..sandbox.walk import Found, Walk
from ..store.database import Database

MAX_FILE_BYTES = 10_000_000
MAX_FILES = 250_000
MAX_TOTAL_BYTES = 2_000_000_000
_BATCH_BYTES = 16 << 20
_SCHEMA = (
    "CREATE TABLE contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE snapshots (id TEXT PRIMARY KEY, session TEXT NOT NULL, manifest BLOB NOT NULL)",
)


class SnapshotEntry(NamedTuple):
    mode: int  # st_mode, of a file, a symlink or a folder
    digest: str


FOLDER = SnapshotEntry(stat.S_IFDIR, "")


class Manifest(NamedTuple):
    workspace: str
    items: dict[str, SnapshotEntry]  # by path within the workspace
    left_out: dict[str, str]  # the reason, by path


def snapshots_path(state: Path, workspace: str) -> Path:
    return state / "snapshots" / f"{workspace_key(workspace)}.db"


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Snapshots(Database):
    """Every method blocks."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "snapshot store", 1, _SCHEMA)
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0

    def take(self, files: Files, session: str, tick: Callable[[], object]) -> str:
        with self._turn(fcntl.LOCK_SH):
            return self._take(files, session, tick)

    def _take(self, files: Files, session: str, tick: Callable[[], object]) -> str:
        """Only files whose status has changed since the last snapshot are read."""
        last = self.query("SELECT manifest FROM snapshots ORDER BY rowid DESC LIMIT 1")
        known = _unpack(last[0][0])["items"] if last else {}
        walk, start, total = Walk(files, tick), len(files.workspace) + 1, 0
        items: dict[str, list[Any]] = {}
        left_out: dict[str, str] = {}
        settled = settled_ns()
        for found in walk.under(files.workspace):
            path = found.path[start:]
            try:
                status = found.entry.stat(follow_symlinks=False)
                if why := _unfit(status):
                    left_out[path] = why
                    continue
                stamp = [status.st_ino, status.st_size, status.st_ctime_ns]
                if (item := known.get(path)) is None or item[2:] != stamp:
                    item = [status.st_mode, self._keep(_content(found, status))]
                    item += stamp if status.st_ctime_ns < settled else []
            except OSError:
                left_out[path] = "unreadable"
                continue
            items[path], total = item, total + status.st_size
            if len(items) > MAX_FILES or total > MAX_TOTAL_BYTES:
                raise StoreError(
                    f"the workspace has over {MAX_FILES:,} files or {human_size(MAX_TOTAL_BYTES)}. "
                    "Add to .gitignore, or pass --no-snapshots."
                )
        items |= {path[start:]: list(FOLDER) for path in walk.folders}
        left_out |= {path[start:]: "ignored" for path in walk.ignored}
        left_out |= {path[start:]: "unreadable" for path in walk.unreadable}
        manifest = {"workspace": files.workspace, "items": items, "left_out": left_out}
        packed = zlib.compress(json.dumps(manifest, separators=(",", ":")).encode(), 1)
        with self.transaction():
            self._save()
            self.query(
                "INSERT INTO snapshots VALUES (?, ?, ?)", id := os.urandom(8).hex(), session, packed
            )
        return id

    def manifest(self, id: str) -> Manifest | None:
        for (packed,) in self.query("SELECT manifest FROM snapshots WHERE id = ?", id):
            found = _unpack(packed)
            items = {path: SnapshotEntry(*item[:2]) for path, item in found["items"].items()}
            return Manifest(found["workspace"], items, found["left_out"])
        return None

    def content(self, item: SnapshotEntry) -> bytes:
        for (data,) in self.query("SELECT data FROM contents WHERE digest = ?", item.digest):
            return bytes(data)
        raise StoreError(f"{self.path} has lost a file's content, so it cannot be restored.")

    def collect(self, sessions: Callable[[], Collection[str]], referenced: Collection[str]) -> None:
        """Drop the snapshots that belong to none of `sessions` and are not `referenced`."""
        with self._turn(fcntl.LOCK_EX), self.transaction():
            alive, stored = sessions(), self.query("SELECT id, session FROM snapshots")
            dead = {id for id, session in stored if session not in alive and id not in referenced}
            if stored and not dead:
                return
            used: set[str] = set()
            for id, _ in stored:
                if id in dead:
                    self.query("DELETE FROM snapshots WHERE id = ?", id)
                elif manifest := self.manifest(id):
                    used.update(item.digest for item in manifest.items.values())
            for (digest,) in self.query("SELECT digest FROM contents"):
                if digest not in used:
                    self.query("DELETE FROM contents WHERE digest = ?", digest)
        self.query("VACUUM")

    @contextlib.contextmanager
    def _turn(self, kind: int) -> Iterator[None]:
        """While a snapshot is being taken, no manifest yet refers to its contents."""
        with self.path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, kind)
            yield

    def _keep(self, data: bytes) -> str:
        self._unsaved[digest := digest_of(data)] = data
        self._unsaved_bytes += len(data)
        if self._unsaved_bytes > _BATCH_BYTES:
            self._save()
        return digest

    def _save(self) -> None:
        self.insert("INSERT OR IGNORE INTO contents", list(self._unsaved.items()))
        self._unsaved, self._unsaved_bytes = {}, 0


def _unfit(status: os.stat_result) -> str:
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        return "hidden, or not a regular file"
    return "too large" if status.st_size > MAX_FILE_BYTES else ""


def _content(found: Found, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(found.entry.name, dir_fd=found.folder))
    descriptor = found.open()
    try:
        return os.read(descriptor, status.st_size + 4096)
    finally:
        os.close(descriptor)


def _unpack(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))
