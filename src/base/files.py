"""This is the one way to replace a file of Oarlock's own, so that no crash loses any of it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from .errors import StoreError
from .folders import private_folder


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write all of `content` or none. A link, as dotfile managers make, stays a link.

    Raises StoreError.
    """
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
