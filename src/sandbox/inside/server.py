"""The fork server. A process with threads cannot enter a user namespace, so this one does."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import signal
import socket
import struct
from collections.abc import Callable

from . import init, kernel, mounts, syscalls
from .kernel import call
from .wire import InitRequest, receive

_NS_GET_USERNS = 0xB701
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PROCESS_NAMESPACES = kernel.CLONE_NEWNS | kernel.CLONE_NEWPID | kernel.CLONE_NEWIPC


def main() -> None:
    syscalls.close_range(3)
    os.chdir("/")
    kernel.prctl(kernel.PR_SET_NAME, "oarlock-forks")
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, _reap)
    control = socket.socket(fileno=0)
    gc.disable()  # a collection in a child would copy the pages that the children share
    while request := receive(control):
        try:
            if os.fork() == 0:
                _child(request)
        except OSError as error:
            request.fail(error)
        request.close()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _child(request: InitRequest) -> None:
    try:
        os.dup2(1, 0)  # /dev/null, in place of the server's own socket
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _OPERATIONS[request.operation](request, **request.arguments)
    except BaseException as error:
        request.fail(error)
    finally:
        os._exit(0)


def _plain(request: InitRequest) -> None:
    _become_init(request)


def _isolated(request: InitRequest, rows: list[mounts.Row], host_network: bool) -> None:
    network = 0 if host_network else kernel.CLONE_NEWNET
    others = _PROCESS_NAMESPACES | kernel.CLONE_NEWUTS | kernel.CLONE_NEWCGROUP | network
    _enter_user_namespace(os.geteuid(), os.getegid(), others)
    _become_pid_1()
    mounts.build_root(rows)
    if network:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    _become_init(request)


def _sibling(request: InitRequest) -> None:
    """A sandbox with another's files, processes of its own, and the host's network."""
    uid, gid = os.geteuid(), os.getegid()
    _join_mounts(request.descriptors.pop())
    call("unshare", _PROCESS_NAMESPACES | kernel.CLONE_NEWUTS)
    _become_pid_1()
    mounts.mount_proc()
    if (os.geteuid(), os.getegid()) != (uid, gid):  # bubblewrap makes its mounts as uid 0
        _enter_user_namespace(uid, gid, 0)
    _become_init(request)


def _guard(request: InitRequest, rows: list[mounts.Row]) -> None:
    _join_mounts(request.descriptors.pop())
    mounts.apply(rows, {})
    request.reply("ok")


def _enter_user_namespace(uid: int, gid: int, others: int) -> None:
    maps = {"uid_map": f"{uid} {os.geteuid()} 1", "gid_map": f"{gid} {os.getegid()} 1"}
    call("unshare", kernel.CLONE_NEWUSER | others)
    for name, text in ({"setgroups": "deny"} | maps).items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def _join_mounts(namespace: int) -> None:
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    for descriptor, kind in ((owner, kernel.CLONE_NEWUSER), (namespace, kernel.CLONE_NEWNS)):
        call("setns", descriptor, kind)
        os.close(descriptor)


def _become_pid_1() -> None:
    if os.fork():
        os._exit(0)


def _become_init(request: InitRequest) -> None:
    os.setsid()
    control = socket.socket(fileno=request.descriptors.pop())
    request.reply("ok")
    request.close()
    init.serve(control)


_OPERATIONS: dict[str, Callable[..., None]] = {
    "plain": _plain,
    "isolated": _isolated,
    "sibling": _sibling,
    "guard": _guard,
}
