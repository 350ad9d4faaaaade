"""A sandbox's first process, under every backend. It ends when its control socket does."""

from __future__ import annotations

import os
import resource
import socket

from . import confine, kernel, syscalls
from .subreaper import Subreaper
from .wire import InitRequest, receive


def main() -> None:
    """The entry for backends that start a new interpreter, with the socket as its stdin."""
    control = socket.socket(fileno=os.dup(0))
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    os.close(nothing)
    syscalls.close_range(3, control.fileno() - 1)
    syscalls.close_range(control.fileno() + 1)
    serve(control)


def serve(control: socket.socket) -> None:
    if (request := receive(control)) is None:
        return
    try:
        kernel.prctl(kernel.PR_SET_NAME, "oarlock-init")
        handles = [os.open("/", os.O_PATH), syscalls.pidfd_open(os.getpid())]
        keeper = Subreaper()
        _confine(**request.arguments)
    except (OSError, ValueError) as error:
        request.fail(error)
        return
    request.reply("ok", handles)
    request.close()
    keeper.serve(control, _hand_over)


def _confine(
    guards: list[str], writable: dict[str, bool], seccomp: bytes, rlimits: dict[int, int]
) -> None:
    for which, value in rlimits.items():
        hard = resource.getrlimit(which)[1]
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(which, (lowest, lowest))
    if guards:
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    if "capabilities" in guards:
        confine.drop_capabilities()
    if "undumpable" in guards:
        kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    if "landlock" in guards:
        confine.apply_landlock(writable)
    if "seccomp" in guards:
        confine.apply_seccomp(seccomp)


def _hand_over(request: InitRequest) -> None:
    """Give the host something that only a process inside can make."""
    if request.operation == "socket":
        request.reply("ok", [socket.socket(*request.arguments).detach()])
    elif request.operation == "terminal":
        leader, follower = os.openpty()
        request.reply(f"ok {os.ttyname(follower)}", [leader, follower])
    elif request.operation == "mounts":
        request.reply("ok", [os.open("/proc/self/ns/mnt", os.O_RDONLY)])
    else:
        raise ValueError(f"unknown operation {request.operation}")
