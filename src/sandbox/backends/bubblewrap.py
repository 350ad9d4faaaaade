"""The bubblewrap backend: the same mounts and the same init, set up by `bwrap`."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence

import trio

from ...base.errors import SandboxError
from ...base.text import one_line
from .. import channel
from ..inside import syscalls
from ..inside.mounts import PROC_READ_ONLY, hidden_mode
from ..mounts.mount import Mount, in_order
from .interpreter import init_command
from .restrictions import diagnose

# Not --die-with-parent: the "parent" is the thread that spawned bwrap, which Trio retires.
# Init ends by itself when its control socket closes.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--as-pid-1", "--new-session", "--cap-drop", "ALL", "--chdir", "/"),
)
_BINDS = {"ro": "--ro-bind", "rw": "--bind", "link": "--symlink"}


class Bubblewrap:
    name = "bubblewrap"
    isolates = True
    _works = False  # once seen, for the whole process

    async def probe(self) -> None:
        if Bubblewrap._works:
            return
        _program()
        ours, theirs = channel.socket_pair()
        ours.close()  # so that init ends as soon as it has started
        mounts = [Mount("proc", "/proc"), Mount("tmpfs", "/tmp", size=4096)]
        try:
            with theirs:
                await self.launch(mounts, False, theirs)
        except SandboxError as error:
            remedy = "Upgrade it to 0.7 or later." if "Unknown option" in str(error) else diagnose()
            raise SandboxError(f"no sandbox can start ({error}). {remedy}") from error
        Bubblewrap._works = True

    async def launch(
        self, mounts: Sequence[Mount], host_network: bool, control: socket.socket
    ) -> None:
        argv, environment, needed = init_command()
        options = [*_ISOLATION, *_options(in_order([*mounts, *needed]))]
        options += [] if host_network else ["--unshare-net"]
        with open(syscalls.memfd_create("options"), "w+b", buffering=0) as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            process = await trio.lowlevel.open_process(
                [_program(), "--args", str(file.fileno()), "--", *argv],
                stdin=control.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[file.fileno()],
                env=environment,
                start_new_session=True,
            )
        control.close()
        assert process.stderr is not None
        try:
            async with process.stderr:
                complaint = b"".join([piece async for piece in process.stderr])
            if await process.wait() and complaint:
                raise SandboxError(one_line(complaint.decode(errors="replace")))
        finally:
            if process.returncode is None:
                with trio.move_on_after(1, shield=True):
                    await process.wait()
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()


def _program() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise SandboxError("bwrap is not on PATH. Install it (apt install bubblewrap), or use `auto`.")


def _options(mounts: Sequence[Mount]) -> Iterator[str]:
    # --dev is bwrap's only way to a private devpts, and it brings the usual devices along.
    yield from ("--dev", "/dev")
    sealed = ["/", "/dev"]
    for kind, target, source, size, _ in mounts:
        if os.path.dirname(target) == "/dev" and kind != "tmpfs":
            continue
        if kind in _BINDS:
            yield from (_BINDS[kind], source, target)
        elif kind == "tmpfs":
            yield from ("--size", str(size), "--tmpfs", target)
        elif kind == "proc":
            yield from ("--proc", target)
            for name in PROC_READ_ONLY:  # bwrap leaves these writable for root
                yield from ("--ro-bind-try", f"/proc/{name}", f"{target}/{name}")
        elif kind == "hide" and os.path.isdir(source):
            yield from (
                "--perms",
                hidden_mode(target, [m.target for m in mounts]),
                "--tmpfs",
                target,
            )
            sealed.append(target)
        elif kind == "hide":
            yield from ("--ro-bind", os.devnull, target)
        # bwrap cannot guard a symlink or a device. Such guards are added from outside before
        # the first command, as any missing guard is.
        elif kind in ("freeze", "pin") and not os.path.islink(source):
            yield from ("--ro-bind" if kind == "freeze" else "--bind", source, target)
    for target in sealed:
        yield from ("--remount-ro", target)
