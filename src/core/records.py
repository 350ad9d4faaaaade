"""What the journal holds. A session's state, transcript and events are folds over these.

The format is kept for good: a kind's name and its fields never change meaning, and a new
field needs a default. docs/journal.md describes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from attrs import Factory

from ..base.values import frozen
from .messages import AssistantMessage, Image, Json, Tokens, ToolCall, ToolResult

# What keeps a reply from being finished. core/replies/problems.py finds it.
ReplyProblem = Literal["cut_off", "cut_off_call", "stopped_early", "empty", "call_as_text"]


@frozen
class TurnStarted:
    model: str
    sandbox: str
    permission: str
    follow_up: bool = False  # if so, it goes on spending the budget of the turn before
    context_window: int | None = None


@frozen
class Prompted:
    text: str
    images: tuple[Image, ...] = ()


@frozen
class Replied:
    message: AssistantMessage
    step: int
    tokens: Tokens = Tokens()
    cost: float | None = None  # in US dollars, if the price is known
    problem: ReplyProblem | None = None


@frozen
class Reprompted:
    """The last reply was not finished, and the model is asked to go on."""

    text: str
    problem: ReplyProblem


@frozen
class CallStarted:
    call: ToolCall


@frozen
class CallEnded:
    result: ToolResult


@frozen
class Asked:
    """A person is needed: for a yes or no, or, if there are `fields`, for values."""

    id: str
    call: ToolCall
    text: str  # the exact command or diff, or the question
    reason: str = ""
    grant: str = ""  # what a yes "for this session" allows from then on
    fields: tuple[Json, ...] = ()


@frozen
class Answered:
    id: str
    approved: bool
    by: str
    reason: str = ""
    for_session: bool = False
    values: Json = Factory(dict)


@frozen
class SteerQueued:
    id: str
    text: str
    delivery: str  # "next", "now" or "follow_up"
    images: tuple[Image, ...] = ()


@frozen
class SteerApplied:
    steer: SteerQueued


@frozen
class SteerWithdrawn:
    steer: SteerQueued


@frozen
class Paused:
    paused: bool


@frozen
class Retried:
    cause: str
    attempt: int
    delay_ms: int


@frozen
class CompactionStarted:
    auto: bool
    tokens: int


@frozen
class Compacted:
    """The first `evicted` messages of the transcript give way to `summary`."""

    summary: str
    evicted: int
    auto: bool
    tokens_before: int
    tokens_after: int
    tokens: Tokens = Tokens()  # what writing the summary cost
    cost: float | None = None


@frozen
class OutputDropped:
    """Old tool results give way to placeholders, which are keyed by the id of the call."""

    placeholders: dict[str, str]
    tokens_before: int
    tokens_after: int


@frozen
class Snapshotted:
    """The workspace before a turn's first change, or after its last. No `id`: it was not had."""

    id: str
    after: bool


@frozen
class Verified:
    """One run of the check. Digests are SHA-256, and name artifacts."""

    verified: bool | None  # None: it could not run
    evidence: str
    exit_code: int | None = None
    checks_digest: str = ""
    source_digests: dict[str, str | None] = Factory(dict)  # by path; None for a deleted file
    changed: tuple[str, ...] = ()  # those that were not the same afterwards
    final: bool = True  # the runtime's own run, and not one that the model asked for


@frozen
class AnswerRejected:
    """A final answer was not accepted, and the model is told why."""

    text: str


@frozen
class SubagentStarted:
    """A subagent begins a cycle. Its conversation is the session `session`."""

    id: str
    name: str
    session: str
    options: Json = Factory(dict)  # model, thinking, folder and tools, where they were chosen


@frozen
class SubagentRenamed:
    id: str
    name: str


@frozen
class SubagentSpent:
    """One request of a subagent's."""

    tokens: Tokens
    cost: float | None = None


@frozen
class SubagentEnded:
    id: str
    status: str  # "completed", "no_answer", "failed" or "cancelled"
    text: str
    tip: int = 0  # the last `seq` of its session then, if that is known


@frozen
class SubagentReported:
    id: str
    text: str


@frozen
class Undone:
    turn: int
    text: str  # what the model is told


@frozen
class OutcomeNoted:
    """A person's word on what a call of unknown outcome did."""

    call_id: str
    text: str


@frozen
class Branched:
    """The session goes on from an earlier point: this entry's parent."""


@frozen
class Labelled:
    seq: int
    text: str


@frozen
class Notice:
    text: str


@frozen
class Failed:
    text: str
    kind: str
    retryable: bool = False


@frozen
class Concluded:
    text: str


@frozen
class TurnEnded:
    status: str
    text: str


Record = (
    TurnStarted
    | Prompted
    | Replied
    | Reprompted
    | CallStarted
    | CallEnded
    | Asked
    | Answered
    | SteerQueued
    | SteerApplied
    | SteerWithdrawn
    | Paused
    | Retried
    | CompactionStarted
    | Compacted
    | OutputDropped
    | Snapshotted
    | Verified
    | AnswerRejected
    | SubagentStarted
    | SubagentRenamed
    | SubagentSpent
    | SubagentEnded
    | SubagentReported
    | Undone
    | OutcomeNoted
    | Branched
    | Labelled
    | Notice
    | Failed
    | Concluded
    | TurnEnded
)

KINDS: dict[str, type[Record]] = {
    "turn_started": TurnStarted,
    "prompted": Prompted,
    "replied": Replied,
    "reprompted": Reprompted,
    "call_started": CallStarted,
    "call_ended": CallEnded,
    "asked": Asked,
    "answered": Answered,
    "steer_queued": SteerQueued,
    "steer_applied": SteerApplied,
    "steer_withdrawn": SteerWithdrawn,
    "paused": Paused,
    "retried": Retried,
    "compaction_started": CompactionStarted,
    "compacted": Compacted,
    "output_dropped": OutputDropped,
    "snapshotted": Snapshotted,
    "verified": Verified,
    "sent_back": AnswerRejected,
    "child_started": SubagentStarted,
    "child_renamed": SubagentRenamed,
    "child_spent": SubagentSpent,
    "child_ended": SubagentEnded,
    "child_told": SubagentReported,
    "undone": Undone,
    "noted": OutcomeNoted,
    "branched": Branched,
    "labelled": Labelled,
    "noticed": Notice,
    "failed": Failed,
    "concluded": Concluded,
    "turn_ended": TurnEnded,
}


class Entry(NamedTuple):
    """A record in its place. Sessions are trees: `parent` is a `seq`, or 0 at the root."""

    seq: int
    parent: int
    ts: float
    record: Record


def branch(entries: Sequence[Entry], tip: int | None = None) -> list[Entry]:
    """The entries from the root to `tip`; by default to the newest, where a session goes on."""
    by_seq = {entry.seq: entry for entry in entries}
    path = []
    seq = max(by_seq, default=0) if tip is None else tip
    while seq in by_seq:
        path.append(by_seq[seq])
        seq = by_seq[seq].parent
    return path[::-1]


def stamped(records: Sequence[Record], last: int, ts: float) -> list[Entry]:
    """`records` as the entries that follow the `seq` `last`."""
    return [Entry(seq, seq - 1, ts, record) for seq, record in enumerate(records, last + 1)]
