"""Exit statuses, and writing for people and for programs."""

from __future__ import annotations

import contextlib
import os
import select
from collections.abc import Sequence

from ...base.errors import ConfigError, OarlockError
from ...base.text import printable, to_json

EXIT_BY_STATUS = {
    "completed": 0,
    "failed": 1,
    "unverified": 3,
    "budget": 4,
    "waiting": 5,
    "cancelled": 130,
}
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141  # as if SIGPIPE had ended us, which is what a shell expects


def exit_status(error: OarlockError) -> int:
    return 2 if isinstance(error, ConfigError) else 1


def write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # someone else made it non-blocking
            select.select([], [descriptor], [])


def say(text: str) -> None:
    """A line on stdout. The text may be anyone's, so it cannot control the terminal."""
    write(1, f"{printable(text)}\n".encode())


def say_json(value: object) -> None:
    write(1, f"{to_json(value)}\n".encode())


def complain(text: str) -> None:
    with contextlib.suppress(OSError):
        write(2, f"oarlock: {printable(text)}\n".encode())


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def say_table(rows: Sequence[Sequence[str]]) -> None:
    for line in table(rows):
        say(line)
