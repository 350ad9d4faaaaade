"""One rate limiter for each provider, shared by every session of the process.

It needs no setting. A 429 holds all requests for the time asked, and halves how many may be in
flight. Each success raises that number again, by about one a round.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

import trio


class RateLimiter:
    def __init__(self) -> None:
        self.successes = 0
        self._places = trio.CapacityLimiter(math.inf)
        self._window = math.inf
        self._in_flight = 0
        self._held_until = -math.inf
        self._held_by: object = None  # it waits by itself, so that its user can cut that short

    @asynccontextmanager
    async def request(self, who: object) -> AsyncIterator[None]:
        await self._wait(who)
        async with self._places if self._window < math.inf else nullcontext():
            await self._wait(who)
            self._in_flight += 1
            try:
                yield
            finally:
                self._in_flight -= 1
        self.successes += 1
        if self._window < math.inf:
            self._resize(self._window + 1 / self._window)

    def hold(self, seconds: float, who: object = None) -> None:
        now = trio.current_time()
        if now >= self._held_until:  # the requests of one burst are refused together
            self._resize(max(min(self._window, self._in_flight + 1) / 2, 1))
        if now + seconds > self._held_until:
            self._held_until, self._held_by = now + seconds, who

    def _resize(self, window: float) -> None:
        self._window, self._places.total_tokens = window, int(window)

    async def _wait(self, who: object) -> None:
        while who is not self._held_by and trio.current_time() < self._held_until:  # noqa: ASYNC110
            await trio.sleep_until(self._held_until)


class RateLimiters:
    def __init__(self) -> None:
        # Hears of each hold that began here, so that other processes can join in.
        self.on_hold: Callable[[str, float], None] = lambda provider, seconds: None
        self._pacers: dict[str, RateLimiter] = {}

    def __getitem__(self, provider: str) -> RateLimiter:
        if provider not in self._pacers:
            self._pacers[provider] = RateLimiter()
        return self._pacers[provider]

    def hold(self, provider: str, seconds: float, who: object) -> None:
        self[provider].hold(seconds, who)
        self.on_hold(provider, seconds)
