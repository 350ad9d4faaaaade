"""This module schedules frames. No timer runs unless one is asked for, so idling costs no CPU."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

_FRAME_SECONDS = 1 / 30


class FrameTimer:
    """This timer merges requests for a frame, and calls `on_frame` when the earliest is due."""

    def __init__(self, on_frame: Callable[[], None]) -> None:
        self._on_frame = on_frame
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._last_frame_at = 0.0

    def request(self, delay: float = 0) -> None:
        """Ask for a frame after `delay` seconds, but no sooner than the frame rate allows."""
        earliest = self._last_frame_at + _FRAME_SECONDS
        self._schedule(max(self._loop.time() + delay, earliest))

    def request_at_once(self) -> None:
        """Ask for a frame as soon as the loop has handled the keys that are waiting."""
        self._schedule(self._last_frame_at)

    def _schedule(self, due: float) -> None:
        if self._timer:
            if self._timer.when() <= due:
                return
            self._timer.cancel()
        self._timer = self._loop.call_at(due, self._fire)

    def _fire(self) -> None:
        self._timer = None
        self._last_frame_at = self._loop.time()
        self._on_frame()
