"""A session's time budget."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class TurnDeadline:
    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds or math.inf
        self._deadline = math.inf
        self._alarm = trio.CancelScope()

    def start(self) -> None:
        self._set(trio.current_time() + self.seconds)

    def alarm(self) -> trio.CancelScope:
        """Cancelled when the time is up."""
        self._alarm = trio.CancelScope(deadline=self._deadline)
        return self._alarm

    def has_just_run_out(self) -> bool:
        if is_out := trio.current_time() >= self._deadline:
            self._deadline = math.inf
        return is_out

    @contextmanager
    def stopped(self) -> Iterator[None]:
        left = self._deadline - trio.current_time()
        self._set(math.inf)
        try:
            yield
        finally:
            self._set(trio.current_time() + left)

    def _set(self, deadline: float) -> None:
        self._deadline = self._alarm.deadline = deadline


class CommandSlots:
    """Waiting for a place among a batch's commands is not a task's own time."""

    def __init__(self, places: trio.Semaphore, clock: TurnDeadline) -> None:
        self._places, self._clock = places, clock

    async def __aenter__(self) -> None:
        with self._clock.stopped():
            await self._places.acquire()

    async def __aexit__(self, *failure: object) -> None:
        self._places.release()
