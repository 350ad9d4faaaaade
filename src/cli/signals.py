"""This module is the one way for a command to stop on SIGINT, SIGTERM or SIGHUP.

The first signal asks the work to stop in good order. A second one ends the process at once.
"""

from __future__ import annotations

import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from ..base.errors import ungrouped
from ..base.startup import exit_now

_GRACE_SECONDS = 10
_SIGNAL_STATUS_BASE = 128  # a shell reports the signal N as the status 128 + N


class Shutdown:
    """A shutdown stops a command's work early, and remembers the exit status for that."""

    def __init__(self, stop_work: Callable[[], None]) -> None:
        self._stop_work = stop_work
        self.status: int | None = None  # of the first request

    def request(self, status: int) -> None:
        if self.status is None:
            self.status = status
        self._stop_work()

    def status_or(self, default: int) -> int:
        """Return the status of the first request, or `default` if there was none."""
        if self.status is None:
            return default
        return self.status


@asynccontextmanager
async def shutdown_on_signal(stop_work: Callable[[], None]) -> AsyncIterator[Shutdown]:
    """Call `stop_work` if a signal arrives during the block, or if the block requests it."""
    shutdown = Shutdown(stop_work)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            await nursery.start(_wait_for_signals, shutdown)
            yield shutdown
            nursery.cancel_scope.cancel()


async def _wait_for_signals(shutdown: Shutdown, task_status: trio.TaskStatus[None]) -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    if not is_under_nohup:
        numbers.append(signal.SIGHUP)
    with trio.open_signal_receiver(*numbers) as signals:
        task_status.started()
        status = _SIGNAL_STATUS_BASE + await anext(signals)
        shutdown.request(status)
        # The time limit is for a reader that never takes the last of our output.
        with trio.move_on_after(_GRACE_SECONDS):
            await anext(signals)
        # This is safe: the journal is whole at every moment, and the sandbox ends with us.
        exit_now(status)
