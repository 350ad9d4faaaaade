"""The budget that a session shares with its subagents.

Requests that are in flight together could each fit and all of them not. So each sets aside the
most that it may use, until what it did use is in the parent's journal.
"""

from __future__ import annotations

from collections.abc import Callable

import trio

from ..core import records as r
from ..core.budget import Budget, Spent
from ..core.messages import Tokens
from ..core.model import Endpoint, ModelError

# With less room than this, a request waits for those in flight, which may use less than they could.
_ENOUGH_ROOM = 16_384
# A reply is limited to this while the budget is shared, so that one does not reserve all of it.
_SHARED_REPLY_LIMIT = 32_000


class SharedBudget:
    def __init__(self, budget: Budget, committed: Callable[[], Spent]) -> None:
        self.budget = budget
        self.is_shared = False
        self._committed = committed
        self._set_aside: dict[object, Spent] = {}
        self._released = trio.lowlevel.ParkingLot()

    async def draw(
        self, who: object, endpoint: Endpoint, prompt: int
    ) -> tuple[float, r.Failed | None]:
        """As `Budget.room`. Raises ModelError if the request cannot be paid for."""
        self.release(who)
        enough = endpoint.max_tokens or _ENOUGH_ROOM
        while True:
            spent = Spent(*map(sum, zip(self._committed(), *self._set_aside.values(), strict=True)))
            room, overrun = self.budget.room(
                spent._replace(steps=spent.steps + 1), prompt, endpoint.cost
            )
            if room >= enough or not self._set_aside:
                break
            await self._released.park()
        if overrun and room < 1:
            raise ModelError(overrun.kind, overrun.text)
        if self.is_shared:
            limit = min(room, endpoint.max_tokens or _SHARED_REPLY_LIMIT)
            if self.budget.is_metered and limit < room:
                room = limit
                overrun = None  # a reply that is cut at this limit has not spent the budget
            tokens = Tokens(prompt, int(limit))
            cost = endpoint.cost(tokens) if endpoint.cost else None
            self._set_aside[who] = Spent().plus(tokens, cost, steps=1)
        return room, overrun

    def release(self, who: object) -> None:
        if self._set_aside.pop(who, None):
            self._released.unpark_all()
