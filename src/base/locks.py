"""These are Oarlock's locks between processes. The kernel releases them when a holder dies.

Sessions are locked in another way, by `store/locks.py`, since there can be thousands at once.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .errors import StoreError
from .folders import private_folder

_POLL_SECONDS = 0.05


def try_lock(descriptor: int, shared: bool = False) -> bool:
    """Lock an open file until it is closed. Return False at once if another process holds it."""
    try:
        fcntl.flock(descriptor, _mode(shared) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def wait_for_lock(descriptor: int, seconds: float) -> bool:
    """Lock an open file, in a wait that can be cancelled. Return False if the time runs out."""
    import trio

    with trio.move_on_after(seconds):
        while not try_lock(descriptor):  # noqa: ASYNC110  # flock cannot be waited for with epoll
            await trio.sleep(_POLL_SECONDS)
        return True
    return False


@contextlib.contextmanager
def locked_file(
    path: Path, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Hold the lock file `path`, which is made if need be. This blocks, and raises OSError."""
    with path.open("a") as file:
        if not try_lock(file.fileno(), shared):
            if on_wait:
                on_wait()
            fcntl.flock(file, _mode(shared))
        yield


@contextlib.contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Hold this from reading a file in `folder` until it is replaced. It leaves no lock file."""
    try:
        descriptor = os.open(private_folder(folder), os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise StoreError(f"cannot open {folder}: {error.strerror}. Check its owner.") from None
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _mode(shared: bool) -> int:
    return fcntl.LOCK_SH if shared else fcntl.LOCK_EX
