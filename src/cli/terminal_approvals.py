"""This module puts a headless run's approvals and questions to the person at the terminal."""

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
from .output.console import STDERR, STDIN, print_notice, write
from .output.render import TextRenderer, render_to_bytes

_CHOICES = "  [y] yes  [s] yes, for this session  [n REASON] no: "
_MAX_LINE_BYTES = 4096


class TerminalApprover:
    """This watches a run's events, and asks the person about each request.

    Subagents may make several requests at once. The person is asked about the oldest first.
    """

    def __init__(self, session: Session, nursery: trio.Nursery, run_shows_requests: bool) -> None:
        self._session = session
        self._nursery = nursery
        self._run_shows_requests = run_shows_requests
        self._renderer = TextRenderer()
        self._open_requests: dict[str, Event] = {}  # by id, oldest first
        self._asking = trio.CancelScope()
        self._is_prompting = False

    def before_event(self, event: Event) -> None:
        """Stop asking if `event` shows that the request was answered, perhaps from elsewhere."""
        request = self._oldest_request()
        if not request or not event.kind.endswith("_result"):
            return
        if event.data["id"] == request.data["id"]:
            self._asking.cancel()
            if self._is_prompting:
                write(STDERR, b"\n")
                self._is_prompting = False

    def after_event(self, event: Event) -> None:
        """Start to ask if `event` has made another request the oldest."""
        previous = self._oldest_request()
        if event.kind.endswith("_request"):
            self._open_requests[event.data["id"]] = event
        elif event.kind.endswith("_result"):
            self._open_requests.pop(event.data["id"], None)
        request = self._oldest_request()
        if request is None or request is previous:
            return
        was_just_shown = self._run_shows_requests and request is event
        if not was_just_shown:
            write(STDERR, render_to_bytes(request, self._renderer))
        self._asking = trio.CancelScope()
        self._nursery.start_soon(self._ask, request, self._asking)

    def _oldest_request(self) -> Event | None:
        return next(iter(self._open_requests.values()), None)

    async def _ask(self, request: Event, scope: trio.CancelScope) -> None:
        request_id = request.data["id"]
        with scope, contextlib.suppress(RefusedError):
            termios.tcflush(STDIN, termios.TCIFLUSH)  # what was typed earlier is not an answer
            try:
                if request.kind == "input_request":
                    await self._ask_for_values(request_id, request.data["fields"])
                else:
                    await self._ask_for_approval(request_id)
            except EOFError:
                await self._session.reject(request_id, reason="the user gave no answer")

    async def _ask_for_approval(self, request_id: str) -> None:
        while True:
            line = await self._read_line(_CHOICES)
            word, _, reason = line.strip().partition(" ")
            word = word.lower()
            if word in ("y", "yes", "s") and not reason:
                await self._session.approve(request_id, for_session=word == "s")
                return
            if word.rstrip(",") in ("n", "no"):
                await self._session.reject(request_id, reason=reason)
                return

    async def _ask_for_values(self, request_id: str, fields: list[Json]) -> None:
        values = {}
        for field in fields:
            values[field["name"]] = await self._ask_for_value(field)
        await self._session.answer(values, request_id)

    async def _ask_for_value(self, field: Json) -> object:
        name = printable(field["name"])
        while True:
            if field["type"] == "multiline":
                text = await self._read_paragraph(f"  {name} (end with an empty line)> ")
            else:
                text = await self._read_line(f"  {name}> ")
            try:
                return field_value(field, text)
            except RefusedError as refusal:
                print_notice(str(refusal))

    async def _read_paragraph(self, prompt: str) -> str:
        lines = []
        line = await self._read_line(prompt)
        while line:
            lines.append(line)
            line = await self._read_line("  … ")
        return "\n".join(lines)

    async def _read_line(self, prompt: str) -> str:
        """Return a typed line, without its line break. Raises EOFError."""
        write(STDERR, prompt.encode())
        self._is_prompting = True
        await trio.lowlevel.wait_readable(STDIN)
        self._is_prompting = False
        try:
            data = os.read(STDIN, _MAX_LINE_BYTES)
        except OSError:  # the terminal has hung up
            data = b""
        if not data:
            raise EOFError
        return data.decode(errors="replace").rstrip("\n")
