"""This process's one fork server: started on first use, and ended by our own end.

It needs no Trio, so a command line can start it while its other imports are still loading.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import socket
import sys
import threading

from ..inside import syscalls

_lock = threading.Lock()
_server: tuple[int, socket.socket] | None = None


def python_arguments(module: str, package_folder: str) -> list[str]:
    """Arguments that make Python run `main` in one module of `inside`, and little else."""
    code = f"import sys; sys.path.append({package_folder!r}); import inside.{module} as m; m.main()"
    return ["-P", "-s", "-S", "-c", code]


def connection() -> socket.socket:
    """The server's control socket. A server that has died is replaced."""
    global _server
    with _lock:
        if _server and not _is_running(_server[0]):
            _forget()
        _server = _server or _spawn()
        return _server[1]


def _is_running(pid: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == 0
    return False


def _spawn() -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # Sandboxes are forks of this server, so it must never hold a secret: not in its
    # environment, and not among its descriptors.
    needed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    argv = [sys.executable, *python_arguments("server", os.path.dirname(os.path.dirname(__file__)))]
    with theirs, open(os.devnull, "r+b", buffering=0) as nothing:
        stdio = [theirs.fileno(), nothing.fileno(), nothing.fileno()]
        pid = syscalls.spawn_session(argv, needed, stdio)
    return pid, ours


def _forget() -> None:
    global _server
    if _server:
        _server[1].close()
    _server = None


os.register_at_fork(after_in_child=_forget)
atexit.register(_forget)
