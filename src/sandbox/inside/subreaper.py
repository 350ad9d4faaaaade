"""Running commands so that each one's whole tree can be stopped, and no other's.

A keeper runs one command and is the subreaper of all that it starts, so a double fork or a
`setsid` does not get away. Init is its own first keeper, which spares the usual command a
fork of Python. While init has children, it forks another keeper for each command; that one
stays for as long as the command's background jobs do.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable

from . import kernel, syscalls
from .wire import InitRequest, receive

_SIGNALS = {b"term": signal.SIGTERM, b"kill": signal.SIGKILL}
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_BLOCKED = _CATCHABLE - {signal.SIGCHLD}  # so that a command's `pkill -f python` spares us
_STOPPING_POLL_MS = 20


class Subreaper:
    def __init__(self) -> None:
        self._job: InitRequest | None = None
        self._pid = 0
        self._status: int | None = None
        self._stopping = 0  # the signal that the host last asked for
        self._other_keepers: set[int] = set()
        self._wake, self._alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, _BLOCKED)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._alarm, warn_on_full_buffer=False)

    def serve(self, control: socket.socket, other: Callable[[InitRequest], None]) -> None:
        """Run commands until the host is gone, then kill them all."""
        while True:
            if not self._wait(control.fileno()):
                continue
            if (request := receive(control)) is None:
                break
            try:
                if request.operation != "run":
                    other(request)
                elif self._job or self._reap():
                    self._fork_keeper(request, control)
                else:
                    self._start(request)
            except (OSError, ValueError) as error:
                request.fail(error)
            if request is not self._job:
                request.close()
        self._other_keepers.clear()
        while self._signal_tree(signal.SIGKILL):
            self._wait(None)

    def _fork_keeper(self, request: InitRequest, control: socket.socket) -> None:
        if pid := os.fork():
            self._other_keepers.add(pid)
            return
        try:
            control.close()
            if self._job:
                self._job.close()
            keeper = Subreaper()
            keeper._start(request)
            while keeper._job or keeper._reap():
                keeper._wait(None)
        except (OSError, ValueError) as error:
            request.fail(error)
        finally:
            os._exit(0)

    def _start(self, request: InitRequest) -> None:
        argv, environment, folder, terminal = request.arguments
        os.chdir(folder)
        os.putenv("PATH", environment.get("PATH", os.defpath))  # spawnp searches our own PATH
        self._pid = syscalls.spawn_session(argv, environment, request.descriptors, terminal)
        request.close_descriptors()
        self._job, self._status, self._stopping = request, None, 0

    def _wait(self, control: int | None) -> bool:
        """Wait for something to happen, and see to the job. True if `control` is readable."""
        channel = self._job.channel.fileno() if self._job else None
        poller = select.poll()
        for descriptor in (self._wake, control, channel):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        ready = dict(poller.poll(_STOPPING_POLL_MS if self._job and self._stopping else None))
        if self._wake in ready:
            os.read(self._wake, 4096)
        self._reap()
        if self._job:
            self._tend(self._job, channel in ready)
        return control in ready

    def _tend(self, job: InitRequest, has_order: bool) -> None:
        if has_order:
            try:
                order = job.channel.recv(16)
            except ConnectionError:
                order = b""
            self._stopping = _SIGNALS.get(order, signal.SIGKILL)
        if self._stopping:
            again = has_order or self._stopping == signal.SIGKILL
            if self._signal_tree(self._stopping if again else 0):
                return
        if self._status is not None:
            job.reply(f"ok {os.waitstatus_to_exitcode(self._status)}")
            job.close()
            self._job = None

    def _reap(self) -> bool:
        """Collect the dead. True if any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._other_keepers.discard(ended[0])
                if ended[0] == self._pid:
                    self._pid, self._status = 0, ended[1]
        except ChildProcessError:
            return False
        return True

    def _signal_tree(self, number: int) -> bool:
        """Signal every descendant but the other keepers'. True if there was one."""
        if not self._reap():
            return False
        children: dict[int, list[int]] = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
        tree = [pid for pid in children.pop(os.getpid(), []) if pid not in self._other_keepers]
        for pid in tree:  # it grows as we go
            tree += children.pop(pid, [])
        # The group first: that is atomic, so it catches up with a fork bomb.
        for target in [-self._pid, *tree] if self._pid else tree:
            with contextlib.suppress(OSError):
                os.kill(target, number)
        return bool(tree)
