"""Putting a run's questions to the person at the terminal."""

from __future__ import annotations

import contextlib
import os
import termios

import trio

from ..base.errors import RefusedError
from ..base.text import printable
from ..core.events import Event
from ..core.forms import field_value
from ..core.messages import Json
from ..runtime.session import Session
from .output.console import complain, write
from .output.render import TextOutput

_CHOICES = "  [y] yes  [s] yes, for this session  [n REASON] no: "


class TerminalApprover:
    def __init__(self, session: Session, nursery: trio.Nursery, shown: bool) -> None:
        """`shown`: whether the run's own output shows the person what is asked."""
        self._output, self._shown = TextOutput(), shown
        self._session = session
        self._nursery = nursery
        self._question = trio.CancelScope()
        self._is_prompting = False
        self._requests: dict[str, Event] = {}  # subagents may ask together. The first is put

    def make_way(self, event: Event) -> None:
        """Before `event` is shown: drop a question that was answered from elsewhere."""
        if event.kind.endswith("_result") and event.data["id"] == next(iter(self._requests), None):
            self._question.cancel()
            write(2, b"\n" * self._is_prompting)
            self._is_prompting = False

    def hear(self, event: Event) -> None:
        first = next(iter(self._requests.values()), None)
        if event.kind.endswith("_request"):
            self._requests[event.data["id"]] = event
        elif event.kind.endswith("_result"):
            self._requests.pop(event.data["id"], None)
        if (request := next(iter(self._requests.values()), None)) and request is not first:
            if not (self._shown and request is event):
                for _, text in self._output.render(request):
                    write(2, text.encode())
            self._question = trio.CancelScope()
            self._nursery.start_soon(self._ask, request, self._question)

    async def _ask(self, request: Event, scope: trio.CancelScope) -> None:
        id = request.data["id"]
        with scope, contextlib.suppress(RefusedError):
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before it was asked is no answer
            try:
                if request.kind == "input_request":
                    fields = request.data["fields"]
                    await self._session.answer({f["name"]: await self._fill(f) for f in fields}, id)
                else:
                    await self._decide(id)
            except EOFError:
                await self._session.reject(id, reason="the user gave no answer")

    async def _decide(self, id: str) -> None:
        while True:
            word, _, reason = (await self._read_line(_CHOICES)).strip().partition(" ")
            if word.lower() in ("y", "yes", "s") and not reason:
                return await self._session.approve(id, for_session=word.lower() == "s")
            if word.lower().rstrip(",") in ("n", "no"):
                return await self._session.reject(id, reason=reason)

    async def _fill(self, field: Json) -> object:
        while True:
            many = field["type"] == "multiline"
            lines = [
                await self._read_line(
                    f"  {printable(field['name'])}{' (end with an empty line)' * many}> "
                )
            ]
            while many and lines[-1]:
                lines.append(await self._read_line("  … "))
            try:
                return field_value(field, "\n".join(lines).rstrip("\n"))
            except RefusedError as refusal:
                complain(str(refusal))

    async def _read_line(self, prompt: str) -> str:
        write(2, prompt.encode())
        self._is_prompting = True
        await trio.lowlevel.wait_readable(0)
        self._is_prompting = False
        with contextlib.suppress(OSError):
            if data := os.read(0, 4096):
                return data.decode(errors="replace").rstrip("\n")
        raise EOFError
