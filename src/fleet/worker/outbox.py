"""A worker's events, sent a few times a second with their deltas joined.

A task that woke for each delta would cost more than decoding it did.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NoReturn

import trio
from attrs import evolve

from ...core.events import GENERAL, Event
from ..transport.rpc import RpcChannel

_SECONDS = 0.1
_BACKLOG = 1000  # events of one task. Beyond it, command output is dropped


class Outbox:
    def __init__(self, link: RpcChannel) -> None:
        self.is_wanted = False
        self._link = link
        self._held: dict[str, list[Event]] = {}  # by task
        self._has_events = trio.Event()
        self._sent = trio.Event()

    def add(self, task: str, event: Event) -> None:
        if not self.is_wanted:
            return
        if (held := self._held.get(task)) is None:
            held = self._held[task] = []
            self._has_events.set()
        if len(held) < _BACKLOG or event.kind != "tool_output":
            held.append(event)

    async def drained(self) -> None:
        """A task ends only once its events are out, so a slow reader holds the next ones back."""
        if self.is_wanted:
            self._has_events.set()
            await self._sent.wait()

    async def run(self) -> NoReturn:
        while True:
            await self._has_events.wait()
            await trio.sleep(_SECONDS)
            held, sent = self._held, self._sent
            self._held, self._has_events, self._sent = {}, trio.Event(), trio.Event()
            lines = [line for task, events in held.items() for line in _lines(task, events)]
            await self._link.call("events", "".join(lines).encode())
            sent.set()


def _lines(task: str, events: list[Event]) -> Iterator[str]:
    for (kind, agent), run in groupby(events, lambda event: (event.kind, event.agent)):
        name = task if agent == GENERAL else f"{task}/{agent}"
        if kind in ("text_delta", "thinking_delta"):
            yield Event(kind, name, None, "".join([event.text for event in run])).to_json() + "\n"
        else:
            yield from (evolve(event, agent=name).to_json() + "\n" for event in run)
