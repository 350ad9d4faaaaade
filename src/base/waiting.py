"""This module is the one way for Trio tasks to wait until something changes."""

from __future__ import annotations

from collections.abc import Callable

import trio


class Notifier:
    """A notifier wakes the tasks that wait on it, as often as it is told to.

    Unlike `trio.Event` it remembers nothing, so a waiter says what it is waiting for, and
    whoever changes that calls `notify`.
    """

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        """Wake every task that is waiting now."""
        self._waiters.unpark_all()

    async def wait(self) -> None:
        """Wait for the next call of `notify`."""
        await self._waiters.park()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Return once `condition` is true. It is tested now, and after each `notify`."""
        if condition():
            await trio.lowlevel.checkpoint()
        while not condition():
            await self.wait()
