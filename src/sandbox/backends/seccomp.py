"""The system calls that no sandbox may make, as one BPF program for every backend."""

from __future__ import annotations

import errno
import socket
import termios
from functools import cache
from typing import NamedTuple

from ...base.errors import SandboxError
from ..inside import kernel, syscalls

_NEW_NAMESPACE = tuple(v for name, v in vars(kernel).items() if name.startswith("CLONE_NEW"))
_SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_TIOCLINUX = 0x541C


class SyscallRule(NamedTuple):
    why: str
    calls: str
    error: int
    # The call is refused if any one of these holds, or always if there are none.
    conditions: tuple[tuple[int, str, int, int], ...] = ()


RULES = (
    SyscallRule(
        "changing mounts or namespaces",
        "mount umount2 pivot_root chroot setns open_tree open_tree_attr move_mount "
        "fsopen fsconfig fsmount fspick mount_setattr",
        errno.EPERM,
    ),
    SyscallRule(
        "making a namespace",
        "unshare clone",
        errno.EPERM,
        tuple((0, "MASKED_EQ", flag, flag) for flag in _NEW_NAMESPACE),
    ),
    # A filter cannot see clone3's flags. Told that there is no such call, libc uses clone.
    SyscallRule("flags that cannot be checked", "clone3", errno.ENOSYS),
    SyscallRule(
        "large kernel interfaces that programs can do without",
        "io_uring_setup io_uring_enter io_uring_register bpf perf_event_open userfaultfd "
        "keyctl add_key request_key",
        errno.ENOSYS,
    ),
    SyscallRule(
        "running the machine",
        "init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff "
        "syslog acct quotactl open_by_handle_at settimeofday clock_settime",
        errno.EPERM,
    ),
    SyscallRule(
        "typing into a terminal (TIOCSTI, TIOCLINUX)",
        "ioctl",
        errno.EPERM,
        # The kernel ignores the upper half of the request, so the filter must too.
        tuple((1, "MASKED_EQ", 0xFFFF_FFFF, request) for request in (termios.TIOCSTI, _TIOCLINUX)),
    ),
    SyscallRule(
        "sockets other than unix, IP and netlink (vsock, packet and so on)",
        "socket socketpair",
        errno.EPERM,
        (
            (0, "GT", max(_SOCKET_FAMILIES), 0),
            *((0, "EQ", n, 0) for n in range(max(_SOCKET_FAMILIES)) if n not in _SOCKET_FAMILIES),
        ),
    ),
)


@cache
def program() -> bytes:
    try:
        import pyseccomp
    except (RuntimeError, OSError) as error:
        raise SandboxError(
            f"libseccomp could not be loaded ({error}). Install it: apt install libseccomp2."
        ) from error

    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    calls.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for rule in RULES:
        action = pyseccomp.ERRNO(rule.error)
        for name in rule.calls.split():
            call = kernel.NUMBERS.get(name, name)  # libseccomp may be too old to know the name
            for index, comparison, first, second in rule.conditions:
                condition = pyseccomp.Arg(index, getattr(pyseccomp, comparison), first, second)
                calls.add_rule(action, call, condition)
            if not rule.conditions:
                calls.add_rule(action, call)
    with open(syscalls.memfd_create("seccomp"), "w+b", buffering=0) as file:
        calls.export_bpf(file)
        file.seek(0)
        return file.read()
