"""The relay carries a session's events to the editor, and the editor's answers back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import trio

from ...base.errors import RefusedError
from ...base.waiting import Notifier
from ...core.events import Event, own_seq
from ...core.messages import Json
from ...runtime.session import Session
from .rpc import Peer
from .updates import UpdateMaker, note

_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "allow_session", "name": "Allow for this session", "kind": "allow_always"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]
_NO_FORMS = "this editor shows no forms. End your turn with the question, and the user will reply"


class EventRelay:
    """This sends one session's events as updates, and puts its requests to the editor."""

    def __init__(self, peer: Peer, session_id: str, updates: UpdateMaker, has_forms: bool) -> None:
        self.updates = updates
        self._peer = peer
        self._address = {"sessionId": session_id}
        self._has_forms = has_forms
        self._sent_seq = 0
        self._is_running = False
        self._progress = Notifier()

    async def say(self, text: str) -> None:
        await self.send([note(text)])

    async def send(self, updates: Iterable[Json]) -> None:
        for update in updates:
            await self._peer.notify("session/update", self._address | {"update": update})

    async def run(
        self, session: Session, events: AsyncIterator[Event], task_status: trio.TaskStatus[None]
    ) -> None:
        """Relay until the session closes."""
        open_requests: dict[str, trio.CancelScope] = {}
        self._is_running = True
        task_status.started()
        async with trio.open_nursery() as nursery:
            async for event in events:
                await self.send(self.updates.of(event))
                request_id = event.data.get("id", "")
                if event.kind in ("approval_request", "input_request"):
                    if request_id not in open_requests:  # a turn that is carried on asks again
                        open_requests[request_id] = trio.CancelScope()
                        nursery.start_soon(self._ask, session, event, open_requests[request_id])
                elif event.kind in ("approval_result", "input_result"):
                    scope = open_requests.pop(request_id, None)
                    if scope is not None:
                        scope.cancel()
                self._sent_seq = own_seq(event) or self._sent_seq
                self._progress.notify()
            nursery.cancel_scope.cancel()
        self._is_running = False
        self._progress.notify()

    async def wait_until_sent(self, seq: float) -> None:
        """Wait until the event `seq` has been sent, or until no more will be."""
        await self._progress.wait_until(lambda: self._sent_seq >= seq or not self._is_running)

    async def _ask(self, session: Session, event: Event, scope: trio.CancelScope) -> None:
        with scope, suppress(RefusedError):  # it was answered elsewhere, or has lapsed
            if event.kind == "approval_request":
                await self._ask_permission(session, event, event.data["id"])
            else:
                await self._ask_question(session, event, event.data["id"])

    async def _ask_permission(self, session: Session, event: Event, id: str) -> None:
        params = self._address | {
            "toolCall": self.updates.describe_call(event),
            "options": _OPTIONS,
        }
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
            await session.reject(id, reason=_NO_FORMS)
            return
        fields = event.data["fields"]
        schema = {
            "type": "object",
            "properties": {field["name"]: _property(field) for field in fields},
            "required": [field["name"] for field in fields if field["required"]],
        }
        params = self._address | {"mode": "form", "message": event.text, "requestedSchema": schema}
        reply = await self._peer.request("elicitation/create", params) or {}
        if reply.get("action") != "accept":
            await session.reject(id, reason="the user gave no answer")
            return
        values = reply.get("content")
        if not isinstance(values, dict):
            values = {}
        try:
            await session.answer(values, id)
        except RefusedError as misfit:
            await session.reject(id, reason=f"the answer did not fit: {misfit}")


def _property(field: Json) -> Json:
    """Return the JSON Schema of one field of a form."""
    choice = {"type": "string", "enum": field.get("options")}
    shapes: dict[str, Json] = {
        "boolean": {"type": "boolean"},
        "choice": choice,
        "multi_choice": {"type": "array", "items": choice},
    }
    return shapes.get(field["type"], {"type": "string"}) | {"title": field["label"]}
