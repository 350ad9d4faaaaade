"""The session actor: feeds the turn machine, commits what it writes, then hands out work."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import trio

from ..base.errors import OarlockError, RefusedError
from ..core import records as r
from ..core import signals as s
from ..core import turn
from ..core.events import Event, EventProjector
from ..core.state import State, apply
from ..core.steering import SteerStatus, message_in
from ..core.transcript import Transcript
from .event_bus import EventBus
from .inbox import Ack, Inbox
from .journal import JournalActor
from .messages import Envelope, GenerateJob, RunJob, SnapshotJob, ToolsJob, VerifyJob

_SNAPSHOT, _JUDGE = 0, -1  # no operation has these ids


class Workers(NamedTuple):
    """How work is handed out. None of these may block."""

    generate: Callable[[GenerateJob], None]
    check: Callable[[s.Authorize], None]
    run: Callable[[ToolsJob], None]


class TurnResult(NamedTuple):
    event: Event
    failure: r.Failed | None


class SessionActor:
    def __init__(
        self,
        terms: turn.TurnConfig,
        journal: JournalActor,
        feed: EventBus,
        entries: Sequence[r.Entry],
    ) -> None:
        self.inbox = Inbox[Envelope](turn.MAX_PARALLEL_CALLS + 2)
        self.feed = feed
        # What follows is as of the last commit, and others may read it.
        self.state = State()
        self.projector = EventProjector(feed.session)
        self.steers: dict[str, SteerStatus] = {}
        self.answers: dict[str, r.Answered] = {}
        self.endings: list[TurnResult] = []  # one for each prompt, after its follow-ups
        self.changed = trio.Event()
        self.kept: list[r.Entry] | None = None  # given a list, it adds what it commits
        self.dismiss: Callable[[], None] = lambda: None  # stops its subagents

        self._terms = terms
        self.journal = journal
        self._transcript = Transcript()
        self.failure: r.Failed | None = None
        self._interrupts: dict[int | str, trio.CancelScope] = {}
        self._seq = feed.committed
        for entry in r.branch(entries):
            self.state = apply(self.state, entry.record)
            self._absorb(entry)

    async def run(self, workers: Workers, task_status: trio.TaskStatus[None]) -> NoReturn:
        state, records, _ = turn.recover(self.state)
        await self._commit(state, records, announce=False)
        task_status.started()
        records = []
        while True:
            effects: list[s.Effect] = []
            receipts: list[Ack] = []
            for input, receipt in await self.inbox.receive():
                try:
                    state, written, asked = turn.step(self._terms, state, input)
                except RefusedError as refusal:
                    if receipt:
                        receipt.settle(refusal)
                    continue
                records += written
                effects += asked
                receipts += [receipt] if receipt else []
                self._forget_interrupt(input)
            # A check changes nothing and is soon answered, so its records can share a flush.
            if receipts or not effects or not all(isinstance(e, s.Authorize) for e in effects):
                await self._commit(state, records)
                records = []
            for effect in effects:
                self._carry_out(effect, workers)
            for receipt in receipts:
                receipt.settle()

    def abandon(self, error: Exception) -> None:
        """End the turn for those who watch it, without the journal. Resuming recovers it."""
        known = isinstance(error, OarlockError)
        text = (
            str(error) if known else f"Oarlock failed: {error!r}. Please report this; then resume."
        )
        failure = r.Failed(text, error.kind if isinstance(error, OarlockError) else "internal")
        entries = self._stamp([failure, r.TurnEnded("failed", "")])
        events = [event for entry in entries if (event := self._absorb(entry))]
        self.feed.unrecorded = events
        self.endings.append(TurnResult(events[-1], failure))

    async def _commit(self, state: State, records: list[r.Record], announce: bool = True) -> None:
        if entries := self._stamp(records):
            await self.journal.append(self.feed.session, entries)
        if self.kept is not None:
            self.kept += entries
        for entry, following in zip(entries, [*records[1:], None], strict=False):
            self.feed.committed = entry.seq
            if not (event := self._absorb(entry)):
                continue
            self.feed.publish(event)
            goes_on = isinstance(following, r.TurnStarted) and following.follow_up
            if isinstance(entry.record, r.TurnEnded) and announce and not goes_on:
                self.endings.append(TurnResult(event, self.failure))
        if not announce:  # what recovery writes belongs to the run that died
            self.feed.opened_at = self.feed.committed
        self.state = state
        self.changed, changed = trio.Event(), self.changed
        changed.set()

    def _stamp(self, records: Sequence[r.Record]) -> list[r.Entry]:
        last, self._seq = self._seq, self._seq + len(records)
        return r.stamped(records, last, round(time.time(), 6))

    def _absorb(self, entry: r.Entry) -> Event | None:
        match record := entry.record:
            case r.SteerQueued() | r.SteerApplied() | r.SteerWithdrawn():
                self.steers[message_in(record).id] = record
            case r.Answered(id):
                self.answers[id] = record
            case r.TurnStarted():
                self.failure = None
            case r.Failed():
                self.failure = record
        self._transcript.apply(record)
        return self.projector.event(entry)

    def _carry_out(self, effect: s.Effect, workers: Workers) -> None:
        match effect:
            case s.Generate(operation):
                scope = self._interrupts[operation] = trio.CancelScope()
                job = GenerateJob(
                    order=effect,
                    messages=tuple(self._transcript.messages),
                    tokens=self._transcript.tokens,
                    call_ids=frozenset(self._transcript.call_ids),
                    summarised_requests=tuple(self._transcript.summarised_requests),
                    interrupt=scope,
                )
                workers.generate(job)
            case s.Authorize():
                workers.check(effect)
            case s.RunTool(call):
                scope = self._interrupts[call.id] = trio.CancelScope()
                workers.run(RunJob(call, scope))
            case s.TakeSnapshot(after):
                scope = trio.CancelScope()
                if not after:  # what a turn has changed is recorded even if it is cancelled
                    self._interrupts[_SNAPSHOT] = scope
                workers.run(SnapshotJob(after, scope))
            case s.Verify(answer):
                scope = self._interrupts[_JUDGE] = trio.CancelScope()
                workers.run(VerifyJob(answer, scope))
            case s.StopSubagents():
                self.dismiss()
            case s.Interrupt():
                for scope in self._interrupts.values():
                    scope.cancel()

    def _forget_interrupt(self, input: s.Input) -> None:
        if isinstance(input, s.Generated):
            self._interrupts.pop(input.operation, None)
        elif isinstance(input, s.ToolFinished):
            self._interrupts.pop(input.result.call_id, None)
