"""This is what a session knows of its subagents, as a fold over its records.

So a subagent belongs to the branch that started it. A *cycle* is a subagent's work on one message.
Its end is stored as soon as it happens, and reported to the model at the next safe point.
"""

from __future__ import annotations

from typing import assert_never

from attrs import evolve

from ..base.values import frozen
from . import records as r
from .messages import Json

MAX_RUNNING = 50
_REPORTED_CHARACTERS = 6000
_STATUS_WORDS: dict[r.SubagentStatus, str] = {
    "completed": "has finished",
    "no_answer": "ended without an answer",
    "failed": "has failed",
    "cancelled": "was cancelled",
}

SubagentRecord = r.SubagentStarted | r.SubagentRenamed | r.SubagentEnded | r.SubagentReported


@frozen
class Subagent:
    """This is one subagent, as its parent sees it."""

    start: r.SubagentStarted  # of its latest cycle
    name: str
    ends: tuple[r.SubagentEnded, ...] = ()  # one for each finished cycle
    reported_ends: int = 0  # how many of those the model knows of
    is_running: bool = True

    @property
    def id(self) -> str:
        return self.start.id

    @property
    def has_unreported_end(self) -> bool:
        return self.reported_ends < len(self.ends)

    def describe(self) -> Json:
        """Return its row in a listing of subagents."""
        row = {"id": self.id, "name": self.name, "session": self.start.session}
        if self.is_running:
            return row | {"status": "running", "cycle": len(self.ends) + 1}
        return row | {"status": self.ends[-1].status, "cycle": len(self.ends)}

    def next_report(self) -> r.SubagentReported:
        """Return the report of the earliest finished cycle that the model has not heard of."""
        end = self.ends[self.reported_ends]
        cycle = self.reported_ends + 1
        lines = [
            f"[The subagent {self.name} ({self.id}) {_STATUS_WORDS[end.status]}, cycle {cycle}.]",
            end.text[:_REPORTED_CHARACTERS],
        ]
        if len(end.text) > _REPORTED_CHARACTERS:
            lines.append(f"[More follows: read it, with offset={_REPORTED_CHARACTERS}.]")
        return r.SubagentReported(self.id, "\n".join(lines).rstrip())


def apply_to_subagents(
    subagents: tuple[Subagent, ...], record: SubagentRecord
) -> tuple[Subagent, ...]:
    """Return `subagents` after one more record."""
    for index, subagent in enumerate(subagents):
        if subagent.id == record.id:
            return (*subagents[:index], _apply(subagent, record), *subagents[index + 1 :])
    if isinstance(record, r.SubagentStarted):
        return (*subagents, Subagent(record, record.name))
    return subagents


def _apply(subagent: Subagent, record: SubagentRecord) -> Subagent:
    match record:
        case r.SubagentStarted():
            return evolve(subagent, start=record, is_running=True)
        case r.SubagentRenamed(name=name):
            return evolve(subagent, name=name)
        case r.SubagentEnded():
            return evolve(subagent, ends=(*subagent.ends, record), is_running=False)
        case r.SubagentReported():
            return evolve(subagent, reported_ends=subagent.reported_ends + 1)
        case _:
            assert_never(record)
