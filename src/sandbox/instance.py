"""One live init, from launch to end."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import trio

from ..base.errors import SandboxError, ungrouped
from . import channel
from .backends import forkserver, seccomp
from .inside import syscalls
from .limits import Limiter
from .mounts import placement
from .mounts.mount import Mount, rows

# What init can be told to give up. The conformance suite leaves one out to prove a denial.
CONFINEMENTS = ("capabilities", "undumpable", "landlock", "seccomp")
_END_SECONDS = 2
_GUARD_ATTEMPTS = 5

Launch = Callable[[socket.socket], Awaitable[object]]


class Instance:
    def __init__(self, control: socket.socket, root: int, pidfd: int) -> None:
        self.control = control
        self.root = root
        self.pidfd = pidfd

    @property
    def pid(self) -> int:
        """Init's process id, as the host sees it."""
        with open(f"/proc/self/fdinfo/{self.pidfd}") as info:
            return next(int(line.split()[1]) for line in info if line.startswith("Pid:"))

    def has_ended(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            return not self.control.recv(1, socket.MSG_DONTWAIT)
        return False

    async def place_guards(self, guards: Sequence[Mount]) -> None:
        """Mount each guard that is missing, or raise SandboxError.

        Editors save by replacing a file, which drops the mount on it. That can also happen while
        the guards are being placed, so this looks again after each attempt.
        """
        cause = "the file keeps changing"
        missing = self._missing(guards)
        for _ in range(_GUARD_ATTEMPTS):
            if not missing:
                return
            try:
                await self._join("guard", {"rows": rows(missing)})
            except channel.InitError as error:
                cause = str(error)
            missing = self._missing(guards)
        if missing:
            raise placement.cannot_guard(missing[0], cause, "See `oarlock sandbox explain`.")

    def _missing(self, guards: Sequence[Mount]) -> list[Mount]:
        return [guard for guard in guards if placement.lacks_guard(self.root, guard)]

    async def launch_sibling(self, control: socket.socket) -> None:
        """Launch an init that has this one's files, and the host's network."""
        await self._join("sibling", {}, control.fileno())

    async def _join(self, operation: str, arguments: object, *descriptors: int) -> None:
        _, (namespace,) = await channel.ask(self.control, "mounts", None)
        try:
            await channel.ask(
                forkserver.connection(), operation, arguments, [*descriptors, namespace]
            )
        finally:
            os.close(namespace)

    async def close(self) -> None:
        self.control.close()
        with trio.move_on_after(_END_SECONDS, shield=True) as patience:
            await trio.lowlevel.wait_readable(self.pidfd)
        if patience.cancelled_caught:
            with contextlib.suppress(OSError):
                syscalls.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        os.close(self.root)
        os.close(self.pidfd)


@contextlib.asynccontextmanager
async def open_instance(
    launch: Launch, writable: dict[str, bool], confinements: Sequence[str], limiter: Limiter
) -> AsyncIterator[Instance]:
    setup = {
        "guards": list(confinements),
        "writable": writable,
        "seccomp": seccomp.program() if "seccomp" in confinements else b"",
        "rlimits": limiter.rlimits,
    }
    ours, theirs = channel.socket_pair()

    async def run_launch() -> None:
        with theirs:
            await launch(theirs)

    try:
        with ours, theirs, ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run_launch)
                try:
                    _, handles = await channel.ask(ours, "setup", setup)
                except channel.GoneError:
                    await trio.sleep(_END_SECONDS)  # the launcher knows why, and is about to say
                    raise
                instance = Instance(ours, *handles)
                try:
                    limiter.admit(instance.pid)
                    yield instance
                finally:
                    await instance.close()
    except (channel.InitError, OSError) as error:
        raise SandboxError(
            f"the sandbox could not start: {error}. See `oarlock sandbox explain`."
        ) from error
