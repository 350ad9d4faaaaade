"""This module has the system calls that only some builds of Python offer.

Python decides what `os` and `signal` contain when it is compiled. The builds of conda-forge and
uv are compiled for a very old glibc, so they lack these calls even on a new system. Oarlock
therefore asks the running system's libc on every build, and has one path to test.

Each function raises OSError. Every new descriptor is closed on exec.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence

from .kernel import call, libc

_MFD_CLOEXEC = 1
_HIGHEST_DESCRIPTOR = 2**31 - 1

# These flags have the same values in glibc and musl.
_POSIX_SPAWN_SETSIGDEF = 0x04
_POSIX_SPAWN_SETSIGMASK = 0x08
_POSIX_SPAWN_SETSID = 0x80
# Only libc knows the size of these types. The largest, posix_spawnattr_t, takes 336 bytes.
_Opaque = ctypes.c_uint64 * 128


def memfd_create(name: str) -> int:
    """Return the descriptor of a new, empty file in memory."""
    return call("memfd_create", name, _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    """Return a descriptor that becomes readable when the process ends."""
    return call("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    call("pidfd_send_signal", pidfd, number, None, 0)


def copy_file_range(source: int, target: int, most: int) -> int:
    """Copy from one descriptor's position to the other's, and return the number of bytes."""
    return call("copy_file_range", source, None, target, None, most, 0)


def close_range(first: int, last: int = _HIGHEST_DESCRIPTOR) -> None:
    """Close the descriptors from `first` to `last`, both included.

    On a build without this call, `os.closerange` tries every number in turn.
    """
    if first > last:
        return
    try:
        call("close_range", first, last, 0)
    except OSError:  # the seccomp filter of an older container runtime refuses it
        _close_one_by_one(first, last)


def _close_one_by_one(first: int, last: int) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if first <= descriptor <= last:
            with contextlib.suppress(OSError):  # the listing's own descriptor is already closed
                os.close(descriptor)


def spawn_session(
    argv: Sequence[str],
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    terminal: str = "",
) -> int:
    """Start a program as the leader of a new session, and return its process id.

    This is `os.posix_spawnp` with `setsid=True`, so it searches the caller's own PATH. The
    program gets `descriptors` as its 0, 1, 2 and so on, has every signal unblocked and at its
    default, and takes control of `terminal` if one is named.

    Raises ValueError for an argument or variable that no program can be given.
    """
    if not argv or not argv[0]:
        raise ValueError("the command is empty")
    for name in environment:
        if not name or "=" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
    arguments = _string_array(argv)
    variables = _string_array([f"{name}={value}" for name, value in environment.items()])

    pid = ctypes.c_int()
    with _file_actions(descriptors, terminal) as actions, _session_attributes() as attributes:
        error = libc.posix_spawnp(
            ctypes.byref(pid), arguments[0], actions, attributes, arguments, variables
        )
    if error:
        raise OSError(error, os.strerror(error), argv[0])
    return pid.value


def _string_array(strings: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    encoded = [os.fsencode(string) for string in strings]
    if any(b"\0" in string for string in encoded):  # C would drop the rest in silence
        raise ValueError("embedded null byte")
    array_type = ctypes.c_char_p * (len(encoded) + 1)
    return array_type(*encoded, None)


@contextlib.contextmanager
def _file_actions(descriptors: Sequence[int], terminal: str) -> Iterator[object]:
    actions = _Opaque()
    _check(libc.posix_spawn_file_actions_init(actions))
    try:
        for number, descriptor in enumerate(descriptors):
            _check(libc.posix_spawn_file_actions_adddup2(actions, descriptor, number))
        if terminal:  # a session leader that opens a terminal takes control of it
            spare = len(descriptors)
            path = os.fsencode(terminal)
            _check(libc.posix_spawn_file_actions_addopen(actions, spare, path, os.O_RDWR, 0))
            _check(libc.posix_spawn_file_actions_addclose(actions, spare))
        yield actions
    finally:
        libc.posix_spawn_file_actions_destroy(actions)


@contextlib.contextmanager
def _session_attributes() -> Iterator[object]:
    no_signals = _Opaque()
    all_signals = _Opaque()
    libc.sigemptyset(no_signals)
    libc.sigfillset(all_signals)
    flags = _POSIX_SPAWN_SETSID | _POSIX_SPAWN_SETSIGMASK | _POSIX_SPAWN_SETSIGDEF

    attributes = _Opaque()
    _check(libc.posix_spawnattr_init(attributes))
    try:
        _check(libc.posix_spawnattr_setsigmask(attributes, no_signals))
        _check(libc.posix_spawnattr_setsigdefault(attributes, all_signals))
        _check(libc.posix_spawnattr_setflags(attributes, flags))
        yield attributes
    finally:
        libc.posix_spawnattr_destroy(attributes)


def _check(error: int) -> None:
    """Raise the error that a posix_spawn function returned. Those do not set errno."""
    if error:
        raise OSError(error, os.strerror(error), "posix_spawn")
