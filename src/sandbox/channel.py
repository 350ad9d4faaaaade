"""The host's end of a control socket. inside/wire.py describes the messages."""

from __future__ import annotations

import marshal
import os
import socket
import sys
from collections.abc import Sequence

import trio

from ..base.errors import SandboxError
from .inside import syscalls
from .inside.wire import MAX_DESCRIPTORS

_ANSWER_SECONDS = 60


class GoneError(SandboxError):
    """The process at the other end has ended."""

    def __init__(self) -> None:
        super().__init__("the sandbox's first process ended. The next command gets a new sandbox.")


class InitError(SandboxError):
    """A system call failed at the other end."""

    def __init__(self, errno: int, text: str) -> None:
        super().__init__(text)
        self.errno = errno


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


async def send(
    control: socket.socket, operation: str, arguments: object, descriptors: Sequence[int] = ()
) -> socket.socket:
    """Send a request, and return the socket that its replies come on."""
    ours, theirs = socket_pair()
    try:
        with theirs, open(syscalls.memfd_create("request"), "wb", buffering=0) as payload:
            payload.write(marshal.dumps(arguments))  # type: ignore[arg-type]
            rights = b"".join(
                number.to_bytes(4, sys.byteorder)
                for number in (payload.fileno(), theirs.fileno(), *descriptors)
            )
            ancillary = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)]
            while True:
                try:
                    flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
                    control.sendmsg([operation.encode()], ancillary, flags)
                    return ours
                except BlockingIOError:  # many tasks share a socket; Trio lets only one wait
                    await trio.sleep(0.005)
    except BaseException as error:
        ours.close()
        if isinstance(error, ConnectionError) or control.fileno() < 0:
            raise GoneError from None
        raise


def receive_ready(channel: socket.socket) -> tuple[str, list[int]]:
    """The reply that is waiting on a readable `channel`."""
    try:
        data, descriptors, _, _ = socket.recv_fds(channel, 4096, MAX_DESCRIPTORS)
    except ConnectionError:
        data, descriptors = b"", []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    word, _, text = os.fsdecode(data).partition(" ")
    if word == "error":
        number, _, text = text.partition(" ")
        raise InitError(int(number), text)
    if word != "ok":
        raise GoneError
    return text, descriptors


async def ask(
    control: socket.socket, operation: str, arguments: object, descriptors: Sequence[int] = ()
) -> tuple[str, list[int]]:
    with (
        trio.move_on_after(_ANSWER_SECONDS),
        await send(control, operation, arguments, descriptors) as channel,
    ):
        await trio.lowlevel.wait_readable(channel)
        return receive_ready(channel)
    raise SandboxError(f"the sandbox gave no answer in {_ANSWER_SECONDS} s. Check the load.")
