"""Changing a file of Oarlock's own, so that no crash and no second writer loses any of it."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import StoreError
from .folders import private_folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold this from reading a file in `folder` until it is replaced."""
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


def replace(path: Path, content: bytes, mode: int = 0o600) -> None:
    """All of `content` or none. A link, as dotfile managers make, stays a link."""
    private_folder(path.parent)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise StoreError(
            f"cannot write {path}: {error.strerror}. Check that its folder is writable."
        ) from None
