"""What goes into the turn machine (inputs) and what it asks for (effects)."""

from __future__ import annotations

from ..base.values import frozen
from . import records as r
from .messages import AssistantMessage, Image, Tokens, ToolCall, ToolResult


@frozen
class Prompt:
    text: str | None  # None carries on with what is unfinished
    images: tuple[Image, ...] = ()


@frozen
class Withdraw:
    id: str


@frozen
class Stop:
    """End the turn with `status`, as soon as what is in flight has been cut short."""

    status: str
    failure: r.Failed | None = None


@frozen
class Compact:
    pass


@frozen
class AskHost:
    """The running command wants a host that the policy leaves to a person."""

    id: str
    host: str


@frozen
class Generated:
    """The one answer to a `Generate`: a reply, room made for one, or a failure."""

    operation: int
    outcome: AssistantMessage | r.Compacted | r.OutputDropped | r.Failed
    tokens: Tokens = Tokens()
    cost: float | None = None
    overrun: r.Failed | None = None  # the budget that cut the reply short
    tools: frozenset[str] = frozenset()  # the names that the request offered


@frozen
class Authorized:
    """The one answer to a `Check`: a refusal, a question for a person, or None to go ahead."""

    call: ToolCall
    verdict: ToolResult | r.Asked | None


@frozen
class ToolFinished:
    """The one answer to a `Run`."""

    result: ToolResult


@frozen
class SnapshotFinished:
    """The one answer to a `Snapshot`: None if it was interrupted."""

    record: r.Snapshotted | None


@frozen
class VerifyFinished:
    """The one answer to a `Judge`."""

    misfit: str = ""  # why the answer does not fit the schema
    check: r.Verified | None = None
    answer: str | None = None  # as it is to be given: JSON loses its code fence
    interrupted: bool = False


Command = Prompt | r.SteerQueued | Withdraw | r.Paused | Stop | Compact | AskHost | r.Answered
Progress = r.Retried | r.CompactionStarted | r.Notice | r.Verified
SubagentUpdate = r.SubagentStarted | r.SubagentRenamed | r.SubagentSpent | r.SubagentEnded
Input = (
    Command
    | Progress
    | SubagentUpdate
    | Generated
    | Authorized
    | ToolFinished
    | SnapshotFinished
    | VerifyFinished
)


@frozen
class Generate:
    operation: int
    compact: bool  # instead of replying


@frozen
class Authorize:
    call: ToolCall
    grants: frozenset[str]


@frozen
class RunTool:
    call: ToolCall


@frozen
class TakeSnapshot:
    after: bool


@frozen
class Verify:
    answer: str | None  # None: the turn has ended without one, so only the check is run


@frozen
class StopSubagents:
    """Stop every subagent. Each answers with its `ChildEnded`."""


@frozen
class Interrupt:
    """Cut short all that is in flight. Each piece still gives its one answer."""


Effect = Generate | Authorize | RunTool | TakeSnapshot | Verify | StopSubagents | Interrupt
