"""A session's subagents, as a fold over its records. So they belong to the branch that made them.

A *cycle* is a subagent's work on one message. Its end is stored as soon as it happens, and told to
the model at the next safe point.
"""

from __future__ import annotations

from attrs import evolve

from ..base.values import frozen
from . import records as r
from .messages import Json

MAX_LIVE = 50
_TOLD_CHARACTERS = 6000
_WORDS = {
    "completed": "has finished",
    "no_answer": "ended without an answer",
    "failed": "has failed",
    "cancelled": "was cancelled",
}


@frozen
class Subagent:
    start: r.SubagentStarted  # of its latest cycle
    name: str
    ends: tuple[r.SubagentEnded, ...] = ()
    told: int = 0  # how many of those the model knows of
    is_live: bool = True

    @property
    def id(self) -> str:
        return self.start.id

    @property
    def status(self) -> str:
        return "running" if self.is_live else self.ends[-1].status

    def describe(self) -> Json:
        cycle = len(self.ends) + self.is_live
        facts = {"id": self.id, "name": self.name, "session": self.start.session}
        return facts | {"status": self.status, "cycle": cycle}

    def news(self) -> r.SubagentReported:
        """Of the first end that is untold."""
        end, cycle = self.ends[self.told], self.told + 1
        text = f"[The subagent {self.name} ({self.id}) {_WORDS[end.status]}, cycle {cycle}.]"
        text += f"\n{end.text[:_TOLD_CHARACTERS]}"
        if len(end.text) > _TOLD_CHARACTERS:
            text += f"\n[More follows: read it, with offset={_TOLD_CHARACTERS}.]"
        return r.SubagentReported(self.id, text.rstrip())


SubagentRecord = r.SubagentStarted | r.SubagentRenamed | r.SubagentEnded | r.SubagentReported


def applied(children: tuple[Subagent, ...], record: SubagentRecord) -> tuple[Subagent, ...]:
    if isinstance(record, r.SubagentStarted) and all(child.id != record.id for child in children):
        return (*children, Subagent(record, record.name))
    return tuple(_changed(child, record) if child.id == record.id else child for child in children)


def _changed(child: Subagent, record: SubagentRecord) -> Subagent:
    match record:
        case r.SubagentStarted():
            return evolve(child, start=record, is_live=True)
        case r.SubagentRenamed(name=name):
            return evolve(child, name=name)
        case r.SubagentEnded():
            return evolve(child, ends=(*child.ends, record), is_live=False)
    return evolve(child, told=child.told + 1)
