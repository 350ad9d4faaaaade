"""One request to the model: within the budget, at the provider's pace, and with its retries."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

import trio
from attrs import evolve

from ..core import records as r
from ..core.events import Event
from ..core.messages import CHARACTERS_PER_TOKEN, AssistantMessage, Tokens, estimate_tokens
from ..core.model import Model, ModelError, Request
from ..providers.rate_limit import RateLimiters
from ..providers.retry import MAX_DELAY_SECONDS, RetrySchedule
from .budget import SharedBudget
from .event_bus import EventBus
from .inbox import Inbox
from .messages import Envelope, deliver

_LOW_OUTPUT_LIMIT = 16_384  # a model whose limit is not known is taken to write this much


class PartialReply:
    """Hears a reply as it streams. Deltas go straight to the feed, past the session."""

    def __init__(self, feed: EventBus | None) -> None:
        self.pieces: list[str] = []
        self.notices: list[str] = []
        self.size = 0
        self.room = math.inf  # in characters. Beyond it, `cut` is cancelled
        self.cut = trio.CancelScope()
        self._feed = feed

    def text(self, piece: str) -> None:
        self.pieces.append(piece)
        self._hear("text_delta", piece)

    def thinking(self, piece: str) -> None:
        self._hear("thinking_delta", piece)

    def arguments(self, piece: str) -> None:
        self._count(piece)

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def _count(self, piece: str) -> None:
        self.size += len(piece)
        if self.size > self.room:
            self.cut.cancel()

    def _hear(self, kind: str, piece: str) -> None:
        self._count(piece)
        if self._feed:
            self._feed.publish(Event(kind, text=piece))


class ModelResponse(NamedTuple):
    reply: AssistantMessage
    tokens: Tokens
    overrun: r.Failed | None  # the budget that cut it short


class ModelClient:
    def __init__(
        self, model: Model, purse: SharedBudget, pacers: RateLimiters, session: Inbox[Envelope]
    ) -> None:
        self.endpoint = model.endpoint
        self._model = model
        self.purse = purse
        self._pacers = pacers
        self._session = session
        self._has_answered = False

    def cost(self, tokens: Tokens) -> float | None:
        if tokens.billed is not None:
            return tokens.billed
        return self.endpoint.cost(tokens) if self.endpoint.cost else None

    async def ask(self, request: Request, draft: PartialReply, known: int = 0) -> ModelResponse:
        """`known` is the least that the prompt's tokens can be. Raises ModelError."""
        if not (self.purse.budget.is_metered or self.purse.is_shared):
            return ModelResponse(*await self._retrying(request, draft), None)
        prompt = max(known, request.estimated_tokens())
        room, overrun = await self.purse.draw(self, self.endpoint, prompt)
        if room < math.inf:
            request = evolve(request, max_tokens=int(room))
        draft.room = room * CHARACTERS_PER_TOKEN  # for a server that ignores the limit
        with draft.cut:
            reply, tokens = await self._retrying(request, draft)
            if not tokens.prompt:  # the server does not count, and that must not make it free
                completion = max(tokens.completion, estimate_tokens(reply))
                tokens = evolve(tokens, prompt=prompt, completion=completion)
            own_limit = self.endpoint.max_tokens or self.endpoint.output_limit or _LOW_OUTPUT_LIMIT
            was_cut = reply.stop == "length" and room <= max(own_limit, tokens.completion)
            return ModelResponse(reply, tokens, overrun if was_cut else None)
        reply = AssistantMessage("".join(draft.pieces), stop="length", model=self.endpoint.name)
        return ModelResponse(reply, Tokens(prompt, draft.size // CHARACTERS_PER_TOKEN), overrun)

    async def _retrying(
        self, request: Request, draft: PartialReply
    ) -> tuple[AssistantMessage, Tokens]:
        provider = self.endpoint.provider or self.endpoint.base_url
        pacer = self._pacers[provider]
        schedule = RetrySchedule(self.endpoint.retries, self._has_answered)
        attempt = 0
        successes = pacer.successes
        while True:
            attempt += 1
            try:
                async with pacer.request(self):
                    reply = await self._model.generate(request, draft)
                self._has_answered = True
                return reply
            except ModelError as error:
                if pacer.successes > successes:
                    schedule.forgive_rate_limits()
                successes = pacer.successes
                delay = schedule.record_failure(error)
                delay = min(delay * random.uniform(1, 1.25), MAX_DELAY_SECONDS)
                if error.kind == "rate_limit":
                    self._pacers.hold(provider, delay, self)
                if not schedule.allows_retry(error):
                    raise
                draft.pieces.clear()
                draft.size = 0
                # Wait for the commit, or the next attempt's deltas could overtake the event.
                await deliver(self._session, r.Retried(str(error), attempt, round(delay * 1000)))
                await trio.sleep(delay)
