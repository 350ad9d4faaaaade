"""This module keeps what extensions print off stdout, in processes that are Oarlock's own.

There, stdout may carry events, a protocol or the terminal UI. In a program that uses Oarlock as
a library, stdout belongs to that program, so it is left alone.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_IN_EXTENSION = ContextVar("in extension", default=False)
_owns_stdout = False


def reserve_stdout() -> None:
    """Send extensions' prints to stderr from now on. Call this at the start of a command."""
    global _owns_stdout
    _owns_stdout = True


@contextmanager
def diverted_prints() -> Iterator[None]:
    """Mark the block as an extension's code, with the tasks and Trio threads that it starts."""
    # This is checked each time, because a terminal UI may have put in a stdout of its own.
    if _owns_stdout and sys.stdout and not isinstance(sys.stdout, _DivertingStdout):
        sys.stdout = _DivertingStdout(sys.stdout)
    token = _IN_EXTENSION.set(True)
    try:
        yield
    finally:
        _IN_EXTENSION.reset(token)


class _DivertingStdout:
    """This stream is stderr to an extension's code, and the real stdout to all other code."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        if _IN_EXTENSION.get():
            return getattr(sys.stderr, name)
        return getattr(self._real, name)
