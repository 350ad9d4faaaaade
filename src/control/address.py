"""This module says where control sockets are, and holds the limit that both ends know."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_COMMAND_BYTES = 1 << 20


def socket_folder(state_folder: Path) -> Path:
    return state_folder / "control"


def socket_paths(state_folder: Path) -> Iterator[Path]:
    return socket_folder(state_folder).glob("*.sock")


def new_socket_name() -> str:
    """Return a name for a socket of this process. A process may have several."""
    return f"{os.getpid()}-{os.urandom(3).hex()}.sock"


def owner_pid(socket_path: Path) -> str:
    """Return the id of the process that made a socket."""
    return socket_path.name.partition("-")[0]


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Yield a name for `path` that fits the 108 bytes of a socket address, however deep it is."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
