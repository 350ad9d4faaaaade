"""A session's control state, and the fold that rebuilds it from records."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from attrs import asdict, evolve

from ..base.values import frozen
from . import records as r
from .budget import Spent
from .messages import Json, ToolCall
from .replies.problems import CONTINUED
from .replies.repetition import CallHistory, with_call
from .subagents import Subagent, applied


class CallPhase(Enum):
    QUEUED = auto()
    CHECKING = auto()  # with the approvals actor
    ASKING = auto()  # with a person
    ANSWERED = auto()  # by a person, or by the approvals actor on its own
    RUNNING = auto()


@frozen
class PendingCall:
    """A tool call that has no result yet."""

    call: ToolCall
    phase: CallPhase = CallPhase.QUEUED
    asked: r.Asked | None = None
    answer: r.Answered | None = None

    @property
    def is_approved(self) -> bool:
        """A person has said yes to running it."""
        return bool(self.asked and not self.asked.fields and self.answer and self.answer.approved)


@frozen
class State:
    # Rebuilt from the journal:
    in_turn: bool = False
    unanswered: bool = False  # the model has yet to reply to the last message
    calls: tuple[PendingCall, ...] = ()
    queue: tuple[r.SteerQueued, ...] = ()
    grants: frozenset[str] = frozenset()
    children: tuple[Subagent, ...] = ()
    paused: bool = False
    step: int = 0  # replies in this turn
    spent: Spent = Spent()  # since the prompt, follow-ups included
    sent_back: int = 0  # final answers of this turn that were not accepted
    answer: str = ""
    problem: r.ReplyProblem | None = None  # of the last reply, until the model is told something
    unfinished_replies: int = 0  # in a row, in this turn
    answer_so_far: str = ""  # the text of replies that were cut off, which the next one continues
    recent_calls: CallHistory = ()
    snapshot: str = ""  # in this turn: none yet, "taken" or "failed"
    changed: bool = False  # whether a call has started since the last snapshot
    # Lost with the process:
    generating: int = 0  # the id of the model operation in flight, if any
    operations: int = 0
    ending: str = ""  # the status that the turn will have, once nothing is in flight
    compact: bool = False
    snapping: bool = False
    judging: bool = False
    judged: bool = False  # since the last reply or call

    @property
    def question(self) -> r.Asked | None:
        return next((p.asked for p in self.calls if p.asked and not p.answer), None)

    @property
    def running(self) -> list[ToolCall]:
        return [pending.call for pending in self.calls if pending.phase is CallPhase.RUNNING]

    @property
    def unfinished(self) -> bool:
        """Whether there is anything to carry on with, given no new prompt."""
        return self.unanswered or bool(self.calls or self.queue or self.untold or self.problem)

    @property
    def live_children(self) -> list[Subagent]:
        return [child for child in self.children if child.is_live]

    @property
    def untold(self) -> Subagent | None:
        """One whose end the model has yet to hear of."""
        return next((child for child in self.children if child.told < len(child.ends)), None)

    @property
    def activity(self) -> str:
        """One word, for `oarlock ps`."""
        if self.question:
            return "waiting"
        if self.judging:
            return "checking"
        if self.ending or not self.in_turn:
            return "ending" if self.in_turn else "idle"
        if self.generating:
            return "model"
        if self.paused and not self.running:
            return "paused"
        return "subagents" if self.live_children and not self.calls else "tool"

    def waiting(self) -> Json:
        """What waits for a person and for the model, as `ps` and `sessions show` give it."""
        request: Json | None = None
        if asked := self.question:
            request = {"id": asked.id, "tool": asked.call.name, "text": asked.text}
            request |= {"reason": asked.reason, "fields": list(asked.fields)}
        return {"request": request, "queue": [asdict(steer) for steer in self.queue]}

    def call(self, call_id: str) -> ToolCall | None:
        """Return the call with this id, if it has no result yet."""
        return next((p.call for p in self.calls if p.call.id == call_id), None)

    def moved(self, call_id: str, phase: CallPhase, **changes: Any) -> State:
        """A running call stays so: it may ask about a host, but it is never run twice."""
        calls = tuple(
            evolve(p, phase=p.phase if p.phase is CallPhase.RUNNING else phase, **changes)
            if p.call.id == call_id
            else p
            for p in self.calls
        )
        return evolve(self, calls=calls)


def apply(state: State, record: r.Record) -> State:
    match record:
        case r.TurnStarted(follow_up=follow_up):
            spent = state.spent if follow_up else Spent()
            # A resumed session may have other rules, so a stored yes is checked again.
            calls = tuple(
                evolve(p, phase=CallPhase.QUEUED) if p.is_approved else p for p in state.calls
            )
            state = evolve(state, in_turn=True, calls=calls, step=0, spent=spent, sent_back=0)
            state = evolve(state, unfinished_replies=0, recent_calls=())
            return evolve(state, answer="", snapshot="", judged=False)
        case r.Prompted():
            return _with_new_message(state)
        case r.Reprompted():
            return evolve(state, unanswered=True, problem=None)
        case r.SubagentStarted() | r.SubagentRenamed() | r.SubagentEnded():
            return evolve(state, children=applied(state.children, record))
        case r.SubagentReported():
            return evolve(_with_new_message(state), children=applied(state.children, record))
        case r.SubagentSpent(tokens, cost):
            return evolve(state, spent=state.spent.plus(tokens, cost, steps=1))
        case r.AnswerRejected():
            return evolve(state, unanswered=True, sent_back=state.sent_back + 1)
        case r.Compacted(tokens=tokens, cost=cost):
            return evolve(state, spent=state.spent.plus(tokens, cost))
        case r.Replied():
            return _replied(state, record)
        case r.Asked():
            return state.moved(record.call.id, CallPhase.ASKING, asked=record, answer=None)
        case r.Answered():
            return _answered(state, record)
        case r.CallStarted(call):
            return evolve(state.moved(call.id, CallPhase.RUNNING), changed=True)
        case r.CallEnded(result):
            ended = state.call(result.call_id)
            if ended:
                state = evolve(state, recent_calls=with_call(state.recent_calls, ended, result))
            calls = tuple(p for p in state.calls if p.call.id != result.call_id)
            return evolve(state, calls=calls, unanswered=True)
        case r.SteerQueued():
            return evolve(state, queue=(*state.queue, record))
        case r.SteerApplied(steer) | r.SteerWithdrawn(steer):
            queue = tuple(queued for queued in state.queue if queued.id != steer.id)
            if isinstance(record, r.SteerApplied):
                state = _with_new_message(state)
            return evolve(state, queue=queue)
        case r.Snapshotted(id):
            return evolve(state, snapshot="taken" if id else "failed", changed=False)
        case r.Paused(paused):
            return evolve(state, paused=paused)
        case r.TurnEnded():
            return evolve(state, in_turn=False, paused=False, ending="", compact=False)
    return state


def _with_new_message(state: State) -> State:
    """The model is to reply to something new, so its unfinished reply is not continued."""
    return evolve(state, unanswered=True, problem=None, unfinished_replies=0, answer_so_far="")


def _replied(state: State, reply: r.Replied) -> State:
    message = reply.message
    answer = state.answer_so_far + message.text
    # An empty reply adds nothing to an answer that was cut off, and takes nothing from it.
    is_continued = reply.problem in CONTINUED or reply.problem == "empty"
    return evolve(
        state,
        calls=tuple(map(PendingCall, message.calls)),
        unanswered=message.stop == "interrupted",
        step=reply.step,
        spent=state.spent.plus(reply.tokens, reply.cost, steps=1),
        judged=False,
        answer=answer,
        problem=reply.problem,
        unfinished_replies=state.unfinished_replies + 1 if reply.problem else 0,
        answer_so_far=answer if is_continued and answer.strip() else "",
    )


def _answered(state: State, answer: r.Answered) -> State:
    asked = state.question
    if asked is None or asked.id != answer.id:
        return state
    if answer.approved and answer.for_session:
        state = evolve(state, grants=state.grants | {asked.grant})
    return state.moved(asked.call.id, CallPhase.ANSWERED, answer=answer)
