"""The model actor: one request at a time, and compaction when it is due."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio
from attrs import evolve

from ..base.errors import RefusedError, StoreError
from ..core import compaction
from ..core import records as r
from ..core import signals as s
from ..core.messages import AssistantMessage, Image
from ..core.model import ModelError, Request
from ..store.artifacts import Artifacts
from ..tools.capture import Logs
from .compactor import Compactor
from .event_bus import EventBus
from .inbox import Ack, Inbox
from .messages import Envelope, GenerateJob
from .model_client import ModelClient, ModelResponse, PartialReply

_MAX_COMPACTIONS = 3  # with no reply in between

RoomMade = r.Compacted | r.OutputDropped


class ModelActor:
    def __init__(
        self,
        requester: ModelClient,
        request: Request,
        revise: Callable[[], Awaitable[Request]],
        session: Inbox[Envelope],
        feed: EventBus,
        logs: Logs,
        artifacts: Artifacts,
        charge: Callable[[r.SubagentSpent], Awaitable[None]] | None,
    ) -> None:
        """`request` has the system prompt and the tools; `revise` gives them anew for a job."""
        self.inbox = Inbox[GenerateJob](1)
        self._requester = requester
        self.purse = requester.purse
        self.request, self._revise = request, revise
        self._session = session
        self._feed = feed
        self._compactor = Compactor(requester, session, logs)
        self._artifacts = artifacts
        self._charge = charge  # for a subagent: books a request to its parent
        self._window = requester.endpoint.context_window
        self._compactions = 0

    async def run(self) -> NoReturn:
        while True:
            for job in await self.inbox.receive():
                draft, operation = PartialReply(self._feed), job.order.operation
                outcome: ModelResponse | RoomMade | r.Failed | None = None
                with job.interrupt:
                    try:
                        outcome = await self._work(job, draft)
                    except ModelError as error:
                        outcome = r.Failed(str(error), error.kind, error.retryable)
                if outcome is None:
                    text, name = "".join(draft.pieces), self._requester.endpoint.name
                    message = AssistantMessage(text, stop="interrupted", model=name)
                    generated = s.Generated(operation, message)
                elif isinstance(outcome, ModelResponse):
                    reply, tokens, overrun = outcome
                    cost = self._requester.cost(tokens)
                    tools = frozenset(tool.name for tool in self.request.tools)
                    generated = s.Generated(operation, reply, tokens, cost, overrun, tools)
                else:
                    generated = s.Generated(operation, outcome)
                self._compactions = self._compactions + 1 if isinstance(outcome, RoomMade) else 0
                for notice in draft.notices:
                    await self._session.send(Envelope(r.Notice(notice)))
                if self.purse.is_shared:
                    await self._settle(generated)
                else:
                    await self._session.send(Envelope(generated))

    async def _settle(self, generated: s.Generated) -> None:
        """What was set aside for a request is free once the parent's journal has its cost."""
        spent = generated.outcome if isinstance(generated.outcome, r.Compacted) else generated
        if self._charge and spent.tokens.prompt:
            with contextlib.suppress(RefusedError):
                await self._charge(r.SubagentSpent(spent.tokens, spent.cost))
            self.purse.release(self._requester)
        await self._session.send(Envelope(generated, receipt := Ack()))
        await receipt.wait()
        self.purse.release(self._requester)

    async def _work(self, job: GenerateJob, draft: PartialReply) -> ModelResponse | RoomMade | None:
        if job.order.compact:
            compacted = await self._compactor.summarise(job)
            if not compacted:
                draft.notice("There is nothing to summarise yet.")
            return compacted
        if job.tokens >= self._window * compaction.FULL and not self._compactions:
            room_made = await self._compactor.make_room(job)
            if room_made:
                return room_made
        self.request = await self._revise()
        request = evolve(self.request, messages=job.messages, images=await self._images(job))
        try:
            answer = await self._requester.ask(request, draft, job.tokens)
        except ModelError as error:
            if error.kind != "overflow" or self._compactions >= _MAX_COMPACTIONS:
                raise
            room_made = await self._compactor.make_room(job, overflowed=True)
            if not room_made:
                raise
            return room_made
        return answer._replace(reply=_with_unique_ids(answer.reply, job.call_ids))

    async def _images(self, job: GenerateJob) -> dict[Image, bytes]:
        """Read for each request, so that an idle session holds none."""
        said = (m for m in job.messages if not isinstance(m, AssistantMessage))
        found: dict[Image, bytes] = {}
        if self._requester.endpoint.sees_images is not False:
            for image in {image for message in said for image in message.images}:
                with contextlib.suppress(StoreError):
                    found[image] = await trio.to_thread.run_sync(self._artifacts.get, image.digest)
        return found


def _with_unique_ids(reply: AssistantMessage, used: frozenset[str]) -> AssistantMessage:
    """Some servers send no ids, and some the same ones in every reply."""
    calls, taken = [], {""}
    for call in reply.calls:
        if call.id in taken or call.id in used:
            call = evolve(call, id=f"call_{os.urandom(6).hex()}")
        taken.add(call.id)
        calls.append(call)
    return evolve(reply, calls=tuple(calls))
