"""A session's events, for any number of watchers, none of whom it waits for."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from ..core.events import GENERAL, Event, EventProjector
from ..core.records import Entry, branch

# Takes a `seq`, and gives the session's entries after it.
ReadJournal = Callable[[int], Awaitable[list[Entry]]]

MAX_BACKLOG = 1 << 20  # roughly bytes
_EVENT_OVERHEAD = 256


class EventBus:
    def __init__(self, session: str, read: ReadJournal, seq: int) -> None:
        self.session = session
        self.read = read
        self.opened_at = self.committed = seq
        self.unrecorded: list[Event] = []  # the end of a turn that the journal could not take
        self.closed = False
        self.taps: list[Callable[[Event], None]] = []  # each hears every event, and never blocks
        self._watchers = weakref.WeakSet[Subscription]()

    def watch(self, after: int | None = None, lossless: bool = False) -> Subscription:
        watcher = Subscription(self, self.opened_at if after is None else after, lossless)
        self._watchers.add(watcher)
        return watcher

    def publish(self, event: Event) -> None:
        """A delta, or a durable event that is in the journal."""
        for tap in self.taps:
            tap(event)
        if self._watchers:
            for watcher in self._watchers:
                watcher.offer(event)

    def close(self) -> None:
        self.closed = True
        for event in self.unrecorded:
            for tap in self.taps:
                tap(event)
        for watcher in self._watchers:
            watcher.bell.set()


def _seq(event: Event, default: float) -> float:
    """A subagent's events pass through as deltas do. They are in its own journal."""
    return event.data.get("seq", default) if event.agent == GENERAL else default


class Subscription:
    """An async iterator. If it falls behind it drops deltas, and reads the rest from the journal.

    A lossless one drops only command output: what it holds, the transcript holds anyway.
    """

    def __init__(self, feed: EventBus, after: int, lossless: bool) -> None:
        self.bell = trio.Event()
        self._feed = feed
        self._lossless = lossless
        self._held_up_to: float = after
        self._behind = after < feed.committed
        self._backlog: deque[Event] = deque()
        self._size = 0
        self._skipped: dict[tuple[str, str | None, str, str], int] = {}
        self._projector, self._projected = EventProjector(feed.session), 0
        self._last_words_taken = False

    def offer(self, event: Event) -> None:
        self.bell.set()
        if self._behind or _seq(event, math.inf) <= self._held_up_to:
            return
        if self._size > MAX_BACKLOG and not self._lossless:
            self._behind = True
        elif self._size > MAX_BACKLOG and event.kind == "tool_output":
            key = (event.agent, event.tool, event.data["id"], event.data["stream"])
            dropped = len(event.text.encode()) + event.data["skipped_bytes"]
            self._skipped[key] = self._skipped.get(key, 0) + dropped
        else:
            while self._skipped:
                (agent, tool, id, stream), skipped = self._skipped.popitem()
                data = {"id": id, "stream": stream, "skipped_bytes": skipped}
                self._hold(Event("tool_output", agent, tool, data=data))
            self._hold(event)

    def _hold(self, event: Event) -> None:
        self._backlog.append(event)
        self._held_up_to = _seq(event, self._held_up_to)
        self._size += len(event.text) + _EVENT_OVERHEAD

    def __aiter__(self) -> Subscription:
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint()
        while not self._backlog:
            if self._behind:
                await self._catch_up()
            elif self._feed.closed:
                if self._last_words_taken:
                    raise StopAsyncIteration
                self._last_words_taken = True
                for event in self._feed.unrecorded:
                    self._hold(event)
            else:
                self.bell = trio.Event()
                await self.bell.wait()
        return self._take()

    def _take(self) -> Event:
        event = self._pop()
        if event.kind not in ("text_delta", "thinking_delta"):
            return event
        pieces = [event.text]
        backlog = self._backlog
        while backlog and backlog[0].kind == event.kind and backlog[0].agent == event.agent:
            pieces.append(self._pop().text)
        return Event(event.kind, event.agent, text="".join(pieces))

    def _pop(self) -> Event:
        event = self._backlog.popleft()
        self._size -= len(event.text) + _EVENT_OVERHEAD
        return event

    async def _catch_up(self) -> None:
        entries = branch(await self._feed.read(self._projected))
        for entry in entries:
            event, self._projected = self._projector.event(entry), entry.seq
            if event and entry.seq > self._held_up_to:
                self._hold(event)
        missing = self._projected < self._feed.committed
        self._behind = missing and (bool(entries) or not self._feed.closed)
