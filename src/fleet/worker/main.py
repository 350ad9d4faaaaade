"""This is a worker process. It serves the batch at the other end of its stdin, and ends with it."""

from __future__ import annotations

import gc
import os
import resource
import socket
import sys
from typing import NoReturn

import trio

from ...base.crashes import describe_crash
from ...base.folders import Folders
from ...base.startup import exit_now, finish_imports
from ...base.text import printable
from ...extensions.prints import reserve_stdout
from ...sandbox.backends import forkserver
from ..transport.protocol import BatchChannel
from ..transport.rpc import ConnectionLostError, VersionMismatchError
from .service import Worker

# Collections take long with a thousand live sessions, so young ones are made rare. A session that
# has ended is in the oldest generation, so full ones must still come every few hundred tasks.
_GC_THRESHOLDS = (20_000, 3, 1)


def main() -> NoReturn:
    """Run the worker. Its arguments are descriptors to hold open, such as the batch's lock."""
    reserve_stdout()
    connection = _take_stdin()
    for descriptor in sys.argv[1:]:
        os.set_inheritable(int(descriptor), False)
    forkserver.connection()  # it starts first, so that commands keep the usual descriptor limit
    _raise_descriptor_limit()
    gc.set_threshold(*_GC_THRESHOLDS)
    finish_imports()
    try:
        trio.run(_serve, connection)
    except Exception as error:
        cause = describe_crash(error, Folders.find().state)
        print(printable(f"oarlock: a worker failed: {cause}"), file=sys.stderr, flush=True)
        exit_now(1)
    exit_now(0)


async def _serve(connection: socket.socket) -> None:
    batch = BatchChannel(trio.SocketStream(trio.socket.from_stdlib_socket(connection)))
    try:
        await batch.exchange_versions()
    except (ConnectionLostError, VersionMismatchError):
        return  # the batch has both versions too, and reports a mismatch

    async with trio.open_nursery() as nursery:
        worker = Worker(batch, nursery)
        await batch.serve(worker, nursery)
        worker.remove_remote_files()
        if worker.has_jobs:
            # The batch was killed. The journal is whole, and sandboxes end with this process.
            exit_now(1)
        nursery.cancel_scope.cancel()


def _take_stdin() -> socket.socket:
    """Return the socket that is stdin, and put /dev/null there so that no child inherits it."""
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection


def _raise_descriptor_limit() -> None:
    _soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
