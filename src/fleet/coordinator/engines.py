"""An engine starts workers, and gives the batch a byte stream to each. The local one is here."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

import trio

from ...sandbox.inside import syscalls

_EXIT_SECONDS = 5
_WORKER_PROGRAM = (
    "from oarlock.base.startup import begin_imports; begin_imports(); "
    "from oarlock.fleet.worker.main import main; main()"
)


class Engine(Protocol):
    """This is a place where workers can run."""

    cores: int
    shares_disk: bool  # whether a worker can read and write the batch's folder

    def open_worker(self) -> AbstractAsyncContextManager[trio.abc.Stream]:
        """Start a worker, which ends with the block."""


class ProcessEngine:
    """This engine runs workers as child processes, which hold the batch's lock while they live."""

    shares_disk = True

    def __init__(self, lock: int) -> None:
        self.cores = len(os.sched_getaffinity(0))
        self._lock = lock

    @asynccontextmanager
    async def open_worker(self) -> AsyncIterator[trio.abc.Stream]:
        process, connection = start_worker(held_descriptors=[self._lock])
        pidfd = syscalls.pidfd_open(process.pid)
        try:
            with trio.socket.from_stdlib_socket(connection) as trio_socket:
                yield trio.SocketStream(trio_socket)
        finally:
            # Its socket has closed, so the worker is cleaning up and about to exit.
            with trio.move_on_after(_EXIT_SECONDS, shield=True):
                await trio.lowlevel.wait_readable(pidfd)
            os.close(pidfd)
            process.kill()
            process.wait()


def start_worker(
    held_descriptors: Sequence[int] = (),
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Start a worker process. Return it, with the socket whose other end is its stdin."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_PROGRAM, *map(str, held_descriptors)],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            pass_fds=held_descriptors,
            start_new_session=True,  # so that Ctrl-C reaches only the batch
        )
    return process, ours
