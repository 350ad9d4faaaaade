"""These locks give each session one writer at a time.

Each session has a byte of one file, locked with fcntl. Such a lock dies with its process and
no child inherits it. It also belongs to the process as a whole, and closing any descriptor
of the file drops it: so there is one descriptor, and a table of what this process holds.
"""

from __future__ import annotations

import fcntl
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import ConfigError, StoreError

_FLOCK = struct.Struct("hhqqi")  # C's struct flock: type, whence, start, length and pid


class _LockFile:
    """This is the process's one descriptor for a lock file, and the sessions that it holds."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.held: set[str] = set()

    def try_lock(self, session: str) -> bool:
        if session in self.held:  # fcntl would let the same process lock it again
            return False
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset_of(session))
        except (BlockingIOError, PermissionError):
            return False
        self.held.add(session)
        return True

    def unlock(self, session: str) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, _offset_of(session))
        self.held.discard(session)

    def is_locked(self, session: str) -> bool:
        if session in self.held:  # fcntl reports only other processes' locks
            return True
        wanted = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _offset_of(session), 1, 0)
        lock_type: int = _FLOCK.unpack(fcntl.fcntl(self.descriptor, fcntl.F_GETLK, wanted))[0]
        return lock_type != fcntl.F_UNLCK


_open_files: dict[Path, _LockFile] = {}
_open_files_lock = threading.Lock()
os.register_at_fork(after_in_child=_open_files.clear)


@contextmanager
def hold_session(state: Path, session: str) -> Iterator[None]:
    """Be the session's writer during the block. Raises ConfigError if it is open elsewhere."""
    with _lock_file(state) as file:
        if not file.try_lock(session):
            raise ConfigError(
                f"session {session} is in use. Reach it with `oarlock steer`, or wait for its end."
            )
    try:
        yield
    finally:
        with _lock_file(state) as file:
            file.unlock(session)


def is_held(state: Path, session: str) -> bool:
    """Say whether some process, even a suspended one, has the session open."""
    with _lock_file(state) as file:
        return file.is_locked(session)


@contextmanager
def _lock_file(state: Path) -> Iterator[_LockFile]:
    """Lend the lock file to one thread at a time. It stays open while any session is held."""
    path = state.resolve() / "sessions.lock"
    with _open_files_lock:
        try:
            if path not in _open_files:
                _open_files[path] = _LockFile(path)
            yield _open_files[path]
        except OSError as error:
            raise StoreError(f"cannot lock {path}: {error.strerror}. Check that folder.") from error
        finally:
            if path in _open_files and not _open_files[path].held:
                os.close(_open_files.pop(path).descriptor)


def _offset_of(session: str) -> int:
    """A session's id is hexadecimal, and is the offset of its byte."""
    return int(session, 16)
