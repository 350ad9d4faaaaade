"""One command, seen from the host: its pipes, its time limit and its end."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import trio

from . import channel as link

OnOutput = Callable[[str, bytes], Awaitable[None]]

STOP_GRACE_SECONDS = 3
_KILL_SECONDS = 2
# Pipe buffers count against a quota of the user's, so only a busy pipe gets a large one.
_PIPE_SIZE, _BUSY_PIPE_SIZE = 64 << 10, 256 << 10
_MOST_AT_ONCE = 1 << 20  # and the most that a command can grow its pipe to
_TAIL_SIZE = 4096
_DISCARD_PAUSE = 0.02


class Stdio(NamedTuple):
    """Descriptors for a command. Without one, stdin is empty and output goes to `on_output`."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    terminal: str = ""  # the path, inside, of a terminal for it to control


class RunningCommand:
    def __init__(self, nursery: trio.Nursery, on_output: OnOutput) -> None:
        self.exit_code: int | None = None  # 128 + N for signal N, as a shell reports it
        self.signalled = False
        self.timed_out = False
        self.stuck = False  # it could not be stopped, or start: its sandbox needs replacing
        self.tails = {"stdout": b"", "stderr": b""}
        self._grace = trio.CancelScope(shield=True)
        self._nursery = nursery
        self._on_output = on_output
        self._pipes: dict[int, str] = {}

    async def run(
        self,
        control: socket.socket,
        argv: Sequence[str],
        environment: Mapping[str, str],
        folder: str,
        timeout: float | None,
        stdio: Stdio,
    ) -> None:
        """If cancelled, stops the command and all that it started before it returns."""
        try:
            with contextlib.ExitStack() as theirs:
                descriptors = [self._stdio(theirs, *pair) for pair in enumerate(stdio[:3])]
                arguments = (list(argv), dict(environment), folder, stdio.terminal)
                channel = await link.send(control, "run", arguments, descriptors)
            with channel, select.epoll() as poller:
                for descriptor in (channel.fileno(), *self._pipes):
                    poller.register(descriptor, select.EPOLLIN)
                try:
                    with trio.move_on_after(timeout or float("inf")) as limit:
                        await self._follow(channel, poller)
                    self.timed_out = limit.cancelled_caught and self.exit_code is None
                finally:
                    await self._stop(channel, poller)
        finally:
            for pipe in self._pipes:  # a background job has it, and must not get SIGPIPE
                self._nursery.start_soon(_discard, pipe)

    def hurry(self) -> None:
        """When it is stopped, kill it without first asking it to end."""
        self._grace.cancel()

    def _stdio(self, theirs: contextlib.ExitStack, number: int, given: object) -> int:
        if isinstance(given, int):
            return given
        reader, writer = os.pipe()
        if number == 0:
            os.close(writer)
            theirs.callback(os.close, reader)
            return reader
        os.set_blocking(reader, False)
        self._pipes[reader] = "stdout" if number == 1 else "stderr"
        theirs.callback(os.close, writer)
        return writer

    async def _follow(self, channel: socket.socket, poller: select.epoll) -> None:
        while self.exit_code is None:
            await trio.lowlevel.wait_readable(poller)
            ready = dict(poller.poll(0))
            if channel.fileno() in ready:
                await self._collect_status(channel)
            for pipe in list(self._pipes):
                if pipe in ready or self.exit_code is not None:
                    await self._read(pipe, poller)

    async def _collect_status(self, channel: socket.socket) -> None:
        try:
            status = int(link.receive_ready(channel)[0])
        except link.GoneError:
            status = -signal.SIGKILL
        except link.InitError as error:
            self.stuck = error.errno in (errno.EAGAIN, errno.ENOMEM)  # not even `kill` could run
            self.exit_code = 127 if error.errno == errno.ENOENT else 126
            await self._emit("stderr", os.fsencode(f"cannot start the command: {error}\n"))
            return
        self.signalled = status < 0
        self.exit_code = 128 - status if status < 0 else status

    async def _read(self, pipe: int, poller: select.epoll) -> None:
        """Take what is there. Once the shell has exited, that is all that it wrote."""
        stream, taken = self._pipes[pipe], 0
        while taken < _MOST_AT_ONCE:  # a trip through the scheduler costs more than a read
            try:
                data = os.read(pipe, _PIPE_SIZE)
            except BlockingIOError:
                return
            if not data:
                poller.unregister(pipe)
                os.close(pipe)
                del self._pipes[pipe]
                return
            if taken < _PIPE_SIZE <= (taken := taken + len(data)):
                with contextlib.suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _BUSY_PIPE_SIZE)
            await self._emit(stream, data)

    async def _emit(self, stream: str, data: bytes) -> None:
        self.tails[stream] = (self.tails[stream] + data[-_TAIL_SIZE:])[-_TAIL_SIZE:]
        await self._on_output(stream, data)

    async def _stop(self, channel: socket.socket, poller: select.epoll) -> None:
        for order, seconds in ((b"term", STOP_GRACE_SECONDS), (b"kill", _KILL_SECONDS)):
            if self.exit_code is None:
                with contextlib.suppress(OSError):
                    channel.send(order, socket.MSG_NOSIGNAL)
                with self._grace if order == b"term" else trio.CancelScope(shield=True) as scope:
                    scope.relative_deadline = seconds
                    await self._follow(channel, poller)
        self.stuck |= self.exit_code is None


async def _discard(pipe: int) -> None:
    try:
        while True:
            await trio.lowlevel.wait_readable(pipe)
            with contextlib.suppress(BlockingIOError):
                if not os.read(pipe, _BUSY_PIPE_SIZE):
                    return
            await trio.sleep(_DISCARD_PAUSE)  # a flood slows itself, not us
    finally:
        trio.lowlevel.notify_closing(pipe)
        os.close(pipe)
