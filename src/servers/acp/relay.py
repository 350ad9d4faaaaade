"""One session's events on their way to the editor, and its requests on their way back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import trio

from ...base.errors import RefusedError
from ...core.events import Event
from ...core.messages import Json
from ...runtime.session import Session
from ..managed_session import seq_of
from .rpc import Peer
from .updates import Updates, note

_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "allow_session", "name": "Allow for this session", "kind": "allow_always"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]
_NO_FORMS = "this editor shows no forms. End your turn with the question, and the user will reply"


class EventRelay:
    def __init__(self, peer: Peer, id: str, updates: Updates, has_forms: bool) -> None:
        self.updates = updates
        self._peer = peer
        self._address = {"sessionId": id}
        self._has_forms = has_forms
        self._sent_up_to = 0
        self._following = False
        self._moved = trio.Event()

    async def say(self, text: str) -> None:
        await self.send([note(text)])

    async def send(self, updates: Iterable[Json]) -> None:
        for update in updates:
            await self._peer.notify("session/update", self._address | {"update": update})

    async def follow(
        self, session: Session, events: AsyncIterator[Event], task_status: trio.TaskStatus[None]
    ) -> None:
        """Until the session closes."""
        asking: dict[str, trio.CancelScope] = {}
        self._following = True
        task_status.started()
        async with trio.open_nursery() as questions:
            async for event in events:
                await self.send(self.updates.of(event))
                if event.kind in ("approval_request", "input_request"):
                    if (id := event.data["id"]) not in asking:  # a carried-on turn asks again
                        asking[id] = trio.CancelScope()
                        questions.start_soon(self._ask, session, event, asking[id])
                elif event.kind in ("approval_result", "input_result"):
                    asking.pop(event.data["id"], trio.CancelScope()).cancel()
                self._sent_up_to = seq_of(event) or self._sent_up_to
                self._wake()
            questions.cancel_scope.cancel()
        self._following = False
        self._wake()

    async def catch_up(self, seq: float) -> None:
        """Wait until the event `seq` has been sent, or none will be."""
        while self._following and self._sent_up_to < seq:
            await self._moved.wait()

    def _wake(self) -> None:
        self._moved.set()
        self._moved = trio.Event()

    async def _ask(self, session: Session, event: Event, scope: trio.CancelScope) -> None:
        ask = self._ask_permission if event.kind == "approval_request" else self._ask_question
        with scope, suppress(RefusedError):  # it was answered elsewhere, or has lapsed
            await ask(session, event, event.data["id"])

    async def _ask_permission(self, session: Session, event: Event, id: str) -> None:
        params = self._address | {"toolCall": self.updates.call(event), "options": _OPTIONS}
        match await self._peer.request("session/request_permission", params):
            case {"outcome": {"outcome": "selected", "optionId": "allow"}}:
                await session.approve(id)
            case {"outcome": {"outcome": "selected", "optionId": "allow_session"}}:
                await session.approve(id, for_session=True)
            case {"outcome": {"outcome": "selected", "optionId": "reject"}}:
                await session.reject(id)
            case {"outcome": {"outcome": "cancelled"}}:
                await session.cancel()
            case _:
                await session.reject(id, reason="the editor could not ask the user")

    async def _ask_question(self, session: Session, event: Event, id: str) -> None:
        if not self._has_forms:
            return await session.reject(id, reason=_NO_FORMS)
        fields = event.data["fields"]
        schema = {
            "type": "object",
            "properties": {field["name"]: _property(field) for field in fields},
            "required": [field["name"] for field in fields if field["required"]],
        }
        params = self._address | {"mode": "form", "message": event.text, "requestedSchema": schema}
        reply = await self._peer.request("elicitation/create", params) or {}
        if reply.get("action") != "accept":
            return await session.reject(id, reason="the user gave no answer")
        try:
            values = reply.get("content")
            await session.answer(values if isinstance(values, dict) else {}, id)
        except RefusedError as misfit:
            await session.reject(id, reason=f"the answer did not fit: {misfit}")


def _property(field: Json) -> Json:
    choice = {"type": "string", "enum": field.get("options")}
    shapes: dict[str, Json] = {
        "boolean": {"type": "boolean"},
        "choice": choice,
        "multi_choice": {"type": "array", "items": choice},
    }
    return shapes.get(field["type"], {"type": "string"}) | {"title": field["label"]}
