"""Reading and changing a session that is not running."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..base.errors import ConfigError
from ..core import inputs, turn
from ..core import records as r
from ..core.events import Event
from ..core.messages import ToolCall
from ..core.projector import EventProjector
from ..core.state import State, fold
from . import locks
from .journal import Journal, StoredSession


def state_at(entries: Sequence[r.Entry]) -> State:
    return fold(entry.record for entry in entries)


def require_label(text: str) -> None:
    if text.isdigit():
        raise ConfigError("a label cannot be a number, which names a seq. Add a letter.")


class OfflineSession:
    def __init__(self, journal: Journal, session: StoredSession) -> None:
        self.journal = journal
        self.session = session
        self.entries = journal.entries(session.id)

    @property
    def branch(self) -> list[r.Entry]:
        return r.branch(self.entries)

    @property
    def state(self) -> State:
        return state_at(self.branch)

    def events(self) -> list[Event]:
        return list(filter(None, map(EventProjector(self.session.id).event, self.branch)))

    def labels(self) -> dict[int, str]:
        labels = {
            e.record.seq: e.record.text for e in self.entries if isinstance(e.record, r.Labelled)
        }
        return {seq: text for seq, text in labels.items() if text}

    def point(self, reference: str) -> int:
        """A `seq`, from its number or its label."""
        seqs = {str(entry.seq): entry.seq for entry in self.entries}
        if seq := (seqs | {text: seq for seq, text in self.labels().items()}).get(reference):
            return seq
        raise ConfigError(
            f"there is no point {reference!r}. See `oarlock sessions tree {self.session.id}`."
        )

    def before(self, seq: int) -> int:
        """The point from which the message at `seq` can be said otherwise. 0 is the very start."""
        path = r.branch(self.entries, seq)[:-1]
        while path and isinstance(path[-1].record, r.TurnStarted):
            path.pop()
        return path[-1].seq if path else 0

    def unknown_outcomes(self, is_live: bool) -> list[ToolCall]:
        """Calls that were running when a process died, and that no one has noted since."""
        started: dict[str, ToolCall] = {}
        unknown: dict[str, ToolCall] = {}
        for entry in self.branch:
            match entry.record:
                case r.CallStarted(call):
                    started[call.id] = call
                case r.CallEnded(result) if result.error == "unknown_outcome":
                    unknown[result.call_id] = started[result.call_id]
                case r.OutcomeNoted(call_id):
                    unknown.pop(call_id, None)
        return [*unknown.values(), *([] if is_live else self.state.running_calls)]

    # What follows is for `editing`.

    def append(self, records: Sequence[r.Record], parent: int | None = None) -> None:
        last = self.entries[-1].seq if self.entries else 0
        new = r.stamped(records, last, round(time.time(), 6))
        if parent is not None:
            new[0] = new[0]._replace(parent=parent)
        self.journal.append([(self.session.id, entry) for entry in new])
        self.entries += new

    def command(self, command: inputs.Withdraw | r.Answered) -> None:
        """Raises RefusedError, as a live session would."""
        self.append(turn.step(turn.OFFLINE, self.state, command).records)

    def label(self, seq: int, text: str) -> None:
        """No text removes the label."""
        require_label(text)
        self.append([r.Labelled(seq, text)])

    def go_back(self, seq: int) -> None:
        """Make `seq` the point to go on from. Undelivered messages come along."""
        closing_records = turn.cut_off(state_at(r.branch(self.entries, seq))).records
        self.append([r.Branched(), *closing_records, *self.state.queue], parent=seq)

    def fork(self, seq: int | None, name: str | None) -> StoredSession:
        """A new session with this one's history up to `seq`. This one need not be locked."""
        path = r.branch(self.entries, seq)
        copy = StoredSession.new(name, self.session.workspace, self.session.settings)
        last = path[-1].seq if path else 0
        path += r.stamped(turn.cut_off(state_at(path)).records, last, copy.created)
        with self.journal.transaction():
            self.journal.save(copy)
            self.journal.append([(copy.id, entry) for entry in path])
        return copy


@contextmanager
def reading(state: Path, reference: str) -> Iterator[OfflineSession]:
    with closing(Journal(state)) as journal:
        yield OfflineSession(journal, journal.find(reference))


@contextmanager
def editing(state: Path, reference: str) -> Iterator[OfflineSession]:
    """Raises ConfigError if the session is live. Closes the turn that a crash left open."""
    with closing(Journal(state)) as journal:
        session = journal.find(reference)
        with locks.hold(state, session.id):
            stored = OfflineSession(journal, session)
            stored.append(turn.recover(stored.state).records)
            yield stored
