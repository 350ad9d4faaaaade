"""This is the host's end of a control socket. inside/wire.py describes the messages."""

from __future__ import annotations

import marshal
import os
import socket
from array import array
from collections.abc import Sequence

import trio

from ..base.errors import SandboxError
from .inside import syscalls
from .inside.wire import MAX_DESCRIPTORS

_ANSWER_SECONDS = 60
_SEND_RETRY_SECONDS = 0.005
_MAX_REPLY_BYTES = 4096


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


async def ask(
    control: socket.socket, operation: str, arguments: object, descriptors: Sequence[int] = ()
) -> tuple[str, list[int]]:
    """Send a request, and return the text and the descriptors of its one reply."""
    with trio.move_on_after(_ANSWER_SECONDS):
        replies = await send(control, operation, arguments, descriptors)
        with replies:
            await trio.lowlevel.wait_readable(replies)
            return read_reply(replies)
    raise SandboxError(f"the sandbox gave no answer in {_ANSWER_SECONDS} s. Check the load.")


async def send(
    control: socket.socket, operation: str, arguments: object, descriptors: Sequence[int] = ()
) -> socket.socket:
    """Send a request, and return the socket that its replies come on."""
    ours, theirs = socket_pair()
    try:
        with theirs, open(syscalls.memfd_create("request"), "wb", buffering=0) as payload:
            payload.write(marshal.dumps(arguments))  # type: ignore[arg-type]
            attached = [payload.fileno(), theirs.fileno(), *descriptors]
            await _send_message(control, operation.encode(), attached)
    except BaseException as error:
        ours.close()
        control_is_closed = control.fileno() < 0
        if isinstance(error, ConnectionError) or control_is_closed:
            raise GoneError from None
        raise
    return ours


async def _send_message(control: socket.socket, message: bytes, descriptors: list[int]) -> None:
    ancillary = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))]
    while True:
        try:
            control.sendmsg([message], ancillary, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            return
        except BlockingIOError:  # many tasks share the socket, and Trio lets only one wait on it
            await trio.sleep(_SEND_RETRY_SECONDS)


def read_reply(replies: socket.socket) -> tuple[str, list[int]]:
    """Return the reply that waits on a readable socket. Raises InitError or GoneError."""
    try:
        data, descriptors, _, _ = socket.recv_fds(replies, _MAX_REPLY_BYTES, MAX_DESCRIPTORS)
    except ConnectionError:
        raise GoneError from None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    status, _, text = os.fsdecode(data).partition(" ")
    if status == "error":
        errno, _, message = text.partition(" ")
        raise InitError(int(errno), message)
    if status != "ok":
        raise GoneError
    return text, descriptors
