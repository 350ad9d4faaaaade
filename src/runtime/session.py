"""A live session, as a program sees it."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Literal, get_args

import trio

from ..actors.group import SessionGroup
from ..base.errors import OarlockError, RefusedError, require_choice
from ..base.text import well_formed
from ..base.values import frozen
from ..core import forms
from ..core import records as r
from ..core import signals as s
from ..core.events import Event
from ..core.messages import Image, Json
from ..core.steering import require_delivered

Delivery = Literal["next", "now", "follow_up"]
Paths = Sequence[str | os.PathLike[str]]


@frozen(kw_only=True)
class Result:
    """How a prompt ended. After follow-ups, how the last of them did."""

    status: str  # as in the agent_end event
    text: str
    usage: Json
    error: str | None  # the cause and the remedy, unless it completed or was cancelled
    error_kind: str | None
    verified: bool | None  # None if there is no check, or it did not run


class Session:
    """Use it from any task of the Trio run that opened it.

    A method that returns has taken effect and is on disk. One that raises RefusedError has
    changed nothing.
    """

    def __init__(self, crew: SessionGroup) -> None:
        self._crew = crew

    @property
    def id(self) -> str:
        return self._crew.session.feed.session

    async def prompt(self, text: str | None = None, *, images: Paths = ()) -> Result:
        """Run a turn to its end. Without `text`, carry on with a parked or unfinished one.

        A turn that fails is a Result too. Cancelling this call cancels the turn.
        """
        if images and text is None:
            raise RefusedError("an image needs a prompt to go with it. Say what to do with it.")
        prompt = s.Prompt(None if text is None else _message(text), await self._kept(images))
        event, failure = await self._crew.prompt(prompt)
        return Result(
            status=event.data["status"],
            text=event.text,
            usage=event.data["usage"],
            error=failure.text if failure else None,
            error_kind=failure.kind if failure else None,
            verified=event.data["verified"],
        )

    def events(self, *, after: int | None = None, lossless: bool = False) -> AsyncIterator[Event]:
        """Events since the session was opened, or after the `seq` given, until it closes.

        The session never waits for a reader. One that falls behind misses deltas, and no
        other event. With `lossless` it misses no model text either, and is buffered for.
        """
        return self._crew.session.feed.watch(after, lossless)

    async def steer(
        self,
        text: str,
        *,
        delivery: Delivery = "next",
        id: str | None = None,
        wait: bool = False,
        images: Paths = (),
    ) -> str:
        """Send a message into the running turn, and return its id.

        It is delivered exactly once: before the `next` model request, `now` (cutting short
        what is running), or as a `follow_up` turn. Sending the same `id` again does nothing.
        With `wait`, returns once it is delivered; if the run ends first, raises OarlockError,
        and the message stays stored for the next turn.
        """
        require_choice("delivery", delivery, get_args(Delivery))
        key = well_formed(id or os.urandom(6).hex())
        await self._crew.command(
            r.SteerQueued(key, _message(text), delivery, await self._kept(images))
        )
        if wait:
            await self._delivered(key)
        return key

    async def _kept(self, paths: Paths) -> tuple[Image, ...]:
        attach = self._crew.context.images.attach
        return tuple([await trio.to_thread.run_sync(attach, path) for path in paths])

    async def _delivered(self, id: str) -> None:
        actor = self._crew.session
        with suppress(RefusedError):
            await self._crew.until(
                lambda: (
                    not (actor.state.in_turn and isinstance(actor.steers.get(id), r.SteerQueued))
                )
            )
        require_delivered(actor.steers[id])

    async def withdraw(self, id: str) -> None:
        """Take back a message that has not been delivered."""
        await self._crew.command(s.Withdraw(id))

    async def pause(self) -> None:
        """Let what is running finish, and start nothing more until `continue_`."""
        await self._crew.command(r.Paused(True))

    async def continue_(self) -> None:
        await self._crew.command(r.Paused(False))

    async def cancel(self) -> None:
        """End the running turn, if there is one, and wait for that. Partial work is kept."""
        await self._crew.cancel()

    async def compact(self) -> None:
        """Summarise the conversation: before the next model request, or now if there is no turn."""
        actor, earlier = self._crew.session, self._crew.session.failure
        await self._crew.command(s.Compact())
        await self._crew.until(lambda: actor.state.in_turn or not actor.state.generating)
        if actor.failure and actor.failure is not earlier:
            raise OarlockError(actor.failure.text)

    async def approve(self, id: str | None = None, *, for_session: bool = False) -> None:
        """Say yes to the waiting request. With its `id`, no other can be approved by mistake."""
        await self._decide(id, True, "", for_session)

    async def reject(self, id: str | None = None, *, reason: str = "") -> None:
        """Say no to the waiting request, or decline its question. The model is told `reason`."""
        await self._decide(id, False, well_formed(reason), False)

    async def answer(self, values: Json, id: str | None = None) -> None:
        """Answer the waiting `input_request`, with a value for each field's name."""
        crew = self._crew.asker(id)
        await crew.command(forms.answer(crew.session.state.question, id, values))

    async def _decide(self, id: str | None, approved: bool, reason: str, for_session: bool) -> None:
        crew = self._crew.asker(id)
        id = forms.request_id(crew.session.state.question, id)
        await crew.command(r.Answered(id, approved, "user", reason, for_session))


def _message(text: str) -> str:
    if not text.strip():
        raise RefusedError("the message is empty. Say what the agent should do.")
    return well_formed(text)
