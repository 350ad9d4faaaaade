"""This module connects a sandboxed command to our own stdin, stdout and stderr.

The command never gets our terminal or our files themselves, because it could reopen or
reconfigure them. It gets pipes, or a terminal of its own, and we copy the bytes.
"""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import termios
import tty
from collections.abc import AsyncIterator, Iterator

import trio

from ..sandbox import channel
from ..sandbox.command import Stdio
from ..sandbox.warm import WarmSandbox
from .output.console import EXIT_BROKEN_PIPE, STDERR, STDIN, STDOUT, print_notice, write
from .output.writer import write_async
from .signals import shutdown_on_signal

EXIT_TIMED_OUT = 124

_READ_SIZE = 65_536
_MAX_READS_AT_ONCE = 64  # a background job may print for ever


async def run_attached(sandbox: WarmSandbox, argv: list[str]) -> int:
    """Run a command on our streams, and return the status that we should exit with."""
    work = trio.CancelScope()

    async def copy_output(stream: str, data: bytes) -> None:
        if shutdown.status is not None:
            return
        descriptor = STDOUT if stream == "stdout" else STDERR
        try:
            await write_async(descriptor, data)
        except OSError:
            shutdown.request(EXIT_BROKEN_PIPE)

    async with shutdown_on_signal(work.cancel) as shutdown:
        with work:
            async with trio.open_nursery() as nursery:
                variables = {}
                if os.isatty(STDIN) and os.isatty(STDOUT):
                    variables["TERM"] = os.environ.get("TERM", "dumb")
                    streams = _terminal_streams(sandbox, nursery)
                else:
                    streams = _piped_streams(nursery)
                async with streams as stdio:
                    outcome = await sandbox.execute(
                        argv, copy_output, stdio=stdio, environment=variables
                    )
                nursery.cancel_scope.cancel()
    if shutdown.status is not None:
        return shutdown.status
    for note in outcome.notes:
        print_notice(note)
    if outcome.timed_out:
        return EXIT_TIMED_OUT
    return outcome.exit_code


@contextlib.asynccontextmanager
async def _piped_streams(nursery: trio.Nursery) -> AsyncIterator[Stdio]:
    if stat.S_ISFIFO(os.fstat(STDIN).st_mode):
        # A pipe is passed as it is, so that what the command does not read stays unread.
        yield Stdio(stdin=STDIN)
        return
    reader, writer = os.pipe()
    nursery.start_soon(_copy_stdin, writer)
    try:
        yield Stdio(stdin=reader)
    finally:
        os.close(reader)


async def _copy_stdin(descriptor: int) -> None:
    """Copy our stdin to `descriptor`, and then close that."""
    with contextlib.suppress(OSError, trio.BrokenResourceError):
        async with trio.lowlevel.FdStream(descriptor) as sink:
            # The kernel stops a background job that reads its terminal.
            while not _is_background_job():
                data = await trio.to_thread.run_sync(
                    os.read, STDIN, _READ_SIZE, abandon_on_cancel=True
                )
                if not data:
                    break
                await sink.send_all(data)


def _is_background_job() -> bool:
    return os.isatty(STDIN) and os.tcgetpgrp(STDIN) != os.getpgrp()


@contextlib.asynccontextmanager
async def _terminal_streams(sandbox: WarmSandbox, nursery: trio.Nursery) -> AsyncIterator[Stdio]:
    """Open a terminal inside the sandbox, and make it mirror ours."""
    instance = await sandbox.instance()
    path, (leader, follower) = await channel.ask(instance.control, "terminal", None)
    termios.tcsetattr(follower, termios.TCSANOW, termios.tcgetattr(STDIN))
    _copy_window_size(leader)
    os.set_blocking(leader, False)
    stderr = follower if os.isatty(STDERR) else None

    with _raw_mode():
        nursery.start_soon(_copy_stdin, os.dup(leader))
        nursery.start_soon(_follow_output, leader)
        nursery.start_soon(_follow_window_size, leader)
        yield Stdio(follower, follower, stderr, path)
        _copy_waiting_output(leader)


async def _follow_output(leader: int) -> None:
    while True:
        await trio.lowlevel.wait_readable(leader)
        _copy_waiting_output(leader)


def _copy_waiting_output(leader: int) -> None:
    with contextlib.suppress(OSError):  # the read fails when nothing more is waiting
        for _ in range(_MAX_READS_AT_ONCE):
            write(STDOUT, os.read(leader, _READ_SIZE))


async def _follow_window_size(leader: int) -> None:
    with trio.open_signal_receiver(signal.SIGWINCH) as resizes:
        async for _ in resizes:
            _copy_window_size(leader)


def _copy_window_size(leader: int) -> None:
    termios.tcsetwinsize(leader, termios.tcgetwinsize(STDIN))


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have hung up
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, saved)
