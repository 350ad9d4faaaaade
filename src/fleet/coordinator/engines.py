"""Where workers run. An engine gives a byte stream to each."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Protocol

import trio

from ...sandbox.inside import syscalls

_END_SECONDS = 5
_START = (
    "import gc, sys; gc.disable(); sys.modules['httpx._main'] = None; "
    "from oarlock.fleet.worker.main import main; main()"
)


class Engine(Protocol):
    cores: int
    shares_disk: bool

    def open_worker(self) -> contextlib.AbstractAsyncContextManager[trio.abc.Stream]:
        """The worker ends with the block."""


def start_worker(kept: Sequence[int] = ()) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """`kept` are descriptors for it to hold open."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *map(str, kept)],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            pass_fds=kept,
            start_new_session=True,  # Ctrl-C is the batch's to handle
        )
    return process, ours


class ProcessEngine:
    shares_disk = True

    def __init__(self, lock: int) -> None:
        self.cores = len(os.sched_getaffinity(0))
        self._lock = lock

    @contextlib.asynccontextmanager
    async def open_worker(self) -> AsyncIterator[trio.abc.Stream]:
        process, connection = start_worker([self._lock])
        ended = syscalls.pidfd_open(process.pid)
        try:
            with trio.socket.from_stdlib_socket(connection) as ours:
                yield trio.SocketStream(ours)
        finally:
            with trio.move_on_after(_END_SECONDS, shield=True):
                await trio.lowlevel.wait_readable(ended)
            os.close(ended)
            process.kill()
            process.wait()
