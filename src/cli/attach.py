"""Joining a sandboxed command to our own stdin, stdout and stderr.

It never gets our terminal or our files themselves: it could reopen or reconfigure them.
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

from ..base.errors import ungrouped
from ..sandbox import channel
from ..sandbox.command import Stdio
from ..sandbox.warm import WarmSandbox
from .output.console import EXIT_BROKEN_PIPE, complain, write
from .output.writer import write_soon

EXIT_TIMED_OUT = 124


async def run_attached(warm: WarmSandbox, argv: list[str]) -> int:
    cut_short, outcome = 0, None

    async def relay(stream: str, data: bytes) -> None:
        nonlocal cut_short
        try:
            if not cut_short:
                await write_soon(1 if stream == "stdout" else 2, data)
        except OSError:
            cut_short = EXIT_BROKEN_PIPE
            nursery.cancel_scope.cancel()

    async def heed_signals() -> None:
        nonlocal cut_short
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            cut_short = 128 + await anext(signals)
        nursery.cancel_scope.cancel()

    interactive = os.isatty(0) and os.isatty(1)
    variables = {"TERM": os.environ.get("TERM", "dumb")} if interactive else {}
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(heed_signals)
            async with _terminal(warm, nursery) if interactive else _input(nursery) as stdio:
                outcome = await warm.execute(argv, relay, stdio=stdio, environment=variables)
            nursery.cancel_scope.cancel()
    if outcome is None or cut_short:
        return cut_short
    for note in outcome.notes:
        complain(note)
    return EXIT_TIMED_OUT if outcome.timed_out else outcome.exit_code


@contextlib.asynccontextmanager
async def _input(nursery: trio.Nursery) -> AsyncIterator[Stdio]:
    if stat.S_ISFIFO(os.fstat(0).st_mode):  # as it is, so that what is not read stays unread
        yield Stdio(stdin=0)
        return
    reader, writer = os.pipe()
    nursery.start_soon(_copy_input, writer)
    try:
        yield Stdio(stdin=reader)
    finally:
        os.close(reader)


async def _copy_input(descriptor: int) -> None:
    with contextlib.suppress(OSError, trio.BrokenResourceError):
        async with trio.lowlevel.FdStream(descriptor) as sink:
            # A background job that reads its terminal is stopped, wanted or not.
            while not os.isatty(0) or os.tcgetpgrp(0) == os.getpgrp():
                data = await trio.to_thread.run_sync(os.read, 0, 65536, abandon_on_cancel=True)
                if not data:
                    break
                await sink.send_all(data)


@contextlib.asynccontextmanager
async def _terminal(warm: WarmSandbox, nursery: trio.Nursery) -> AsyncIterator[Stdio]:
    path, (leader, follower) = await channel.ask((await warm.instance()).control, "terminal", None)
    termios.tcsetattr(follower, termios.TCSANOW, termios.tcgetattr(0))
    termios.tcsetwinsize(leader, termios.tcgetwinsize(0))
    os.set_blocking(leader, False)

    def show() -> None:
        with contextlib.suppress(OSError):
            for _ in range(64):  # a background job may print for ever
                write(1, os.read(leader, 65536))

    async def keep_showing() -> None:
        while True:
            await trio.lowlevel.wait_readable(leader)
            show()

    async def follow_size() -> None:
        with trio.open_signal_receiver(signal.SIGWINCH) as changes:
            async for _ in changes:
                termios.tcsetwinsize(leader, termios.tcgetwinsize(0))

    with _raw_mode():
        nursery.start_soon(_copy_input, os.dup(leader))
        nursery.start_soon(keep_showing)
        nursery.start_soon(follow_size)
        yield Stdio(follower, follower, follower if os.isatty(2) else None, path)
        show()


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # it may have hung up
            termios.tcsetattr(0, termios.TCSAFLUSH, saved)
