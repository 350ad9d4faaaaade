"""A session shares one budget with its subagents.

Requests that are in flight together could each fit the budget, and all of them not. So each one
reserves the most that it may use, until what it did use is in the parent's journal.
"""

from __future__ import annotations

from collections.abc import Callable

from ..base.waiting import Notifier
from ..core.budget import Allowance, Budget, Spent
from ..core.messages import Tokens
from ..core.model import Endpoint, ModelError

# With less room than this, a request waits for those in flight, which may use less than they could.
_ENOUGH_ROOM = 16_384
# A reply is limited to this while the budget is shared, so that one does not reserve all of it.
_SHARED_REPLY_LIMIT = 32_000


class SharedBudget:
    """This says how long each reply may be, given what is spent and what is reserved."""

    def __init__(self, budget: Budget, committed: Callable[[], Spent]) -> None:
        """`committed` returns what the parent's journal shows as spent."""
        self.budget = budget
        self.is_shared = False
        self._committed = committed
        self._reserved: dict[object, Spent] = {}  # by who holds it
        self._released = Notifier()

    def share(self) -> None:
        """Begin to reserve. A session with no subagent need not pay for that."""
        self.is_shared = True

    async def reserve(self, holder: object, endpoint: Endpoint, prompt_tokens: int) -> Allowance:
        """Return how long the reply may be. Raises ModelError if it cannot be paid for at all."""
        self.release(holder)
        enough = endpoint.max_tokens or _ENOUGH_ROOM
        allowance = self._allowance(endpoint, prompt_tokens)
        while allowance.tokens < enough and self._reserved:
            await self._released.wait()
            allowance = self._allowance(endpoint, prompt_tokens)
        if allowance.overrun and allowance.tokens < 1:
            raise ModelError(allowance.overrun.kind, allowance.overrun.text)
        if not self.is_shared:
            return allowance

        limit = int(min(allowance.tokens, endpoint.max_tokens or _SHARED_REPLY_LIMIT))
        tokens = Tokens(prompt_tokens, limit)
        cost = endpoint.cost(tokens) if endpoint.cost else None
        self._reserved[holder] = Spent().plus(tokens, cost, steps=1)
        if self.budget.is_metered and limit < allowance.tokens:
            return Allowance(limit, None)  # a reply that is cut here has not spent the budget
        return allowance

    def release(self, holder: object) -> None:
        if self._reserved.pop(holder, None):
            self._released.notify()

    def _allowance(self, endpoint: Endpoint, prompt_tokens: int) -> Allowance:
        amounts = [self._committed(), *self._reserved.values()]
        total = Spent(
            steps=sum(amount.steps for amount in amounts),
            tokens=sum(amount.tokens for amount in amounts),
            cost=sum(amount.cost for amount in amounts),
        )
        return self.budget.allowance(total.plus_step(), prompt_tokens, endpoint.cost)
