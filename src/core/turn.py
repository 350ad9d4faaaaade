"""The turn machine: every transition of a session, as one pure function.

Theory of operation
-------------------
`step` takes one input, writes down what it means, and then moves the turn on for as long as
that needs no one else. It returns records to commit and effects to carry out *after* they are
committed. Lasting state changes only by applying a record, so a fold over the journal
rebuilds it.

Each effect but `Interrupt` is answered exactly once, interrupted or not, and a turn
never ends with one unanswered. So every tool call gets exactly one result.

A *safe point* is a moment with nothing in flight and no call pending. Only there are steering
messages delivered, budgets checked and turns ended. Because the queue of messages is part of
this state, "the turn is over" and "a message is waiting" cannot both be true: a message is
either delivered or refused.

A turn lasts as long as any subagent works. If the model has nothing more to say meanwhile, the
turn rests at a safe point, and a subagent's end or a message wakes it.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from attrs import evolve

from ..base.errors import RefusedError
from ..base.text import count, to_json
from ..base.values import frozen
from . import forms
from . import records as r
from . import signals as s
from .acceptance import AcceptancePolicy
from .budget import Budget
from .messages import AssistantMessage, Tokens, ToolCall, ToolResult
from .replies import problems
from .replies.repetition import warn_if_repeated
from .state import CallPhase, PendingCall, State, apply

MAX_PARALLEL_CALLS = 16
MAX_QUEUED_MESSAGES = 1000

_NOT_RUN = {
    "skipped": "Skipped: the user sent a new message first. This call was not run.",
    "interrupted": "Interrupted: the turn ended before this call was run.",
    "branched": "No result: the user went back to before this call ended. It may have run.",
    "unknown_outcome": (
        "Outcome unknown: Oarlock stopped while this call was running, and did not run it "
        "again. Check what it did before you repeat it."
    ),
}


@frozen
class TurnConfig:
    """What stays fixed while a session is open."""

    start: r.TurnStarted
    read_only_tools: Set[str] = frozenset()
    budget: Budget = Budget()
    on_ask: str = "deny"  # or "wait", "park"
    snapshot_tools: Set[str] = frozenset()  # those that may change the workspace
    acceptance: AcceptancePolicy | None = None
    request_prefix: str = ""  # keeps a subagent's requests apart from its parent's


# For a stored session, which takes commands but runs nothing.
AT_REST = TurnConfig(r.TurnStarted("", "", ""))


class Step(NamedTuple):
    state: State
    records: list[r.Record]
    effects: list[s.Effect]


def step(terms: TurnConfig, state: State, input: s.Input) -> Step:
    """Raises RefusedError for a command that does not fit the state, which then stands."""
    machine = _Machine(terms, state)
    machine.take(input)
    while machine.state.in_turn and machine.advance():
        pass
    return Step(machine.state, machine.records, machine.effects)


def recover(state: State) -> Step:
    """Close the turn, if any, that a dead process left open. Nothing is run again."""
    machine = _Machine(AT_REST, state)
    # The calls after one that was cut off may have counted on it.
    for pending in state.calls if state.running else ():
        machine.close(
            pending, "unknown_outcome" if pending.phase is CallPhase.RUNNING else "interrupted"
        )
    for child in state.live_children:
        machine.write(r.SubagentEnded(child.id, "failed", "Oarlock stopped while it was working."))
    if state.in_turn:
        machine.write(r.Failed("Oarlock stopped in the middle of this turn.", "crash", True))
        machine.write(r.TurnEnded("failed", state.answer))
    return Step(machine.state, machine.records, machine.effects)


def cut_off(state: State) -> Step:
    """Make a point in the middle of a turn fit to go on from, on a new branch."""
    machine = _Machine(AT_REST, state)
    for pending in state.calls:
        machine.close(pending, "branched")
    for steer in state.queue:
        machine.write(r.SteerWithdrawn(steer))
    for child in state.live_children:
        text = "The user went back to before it ended."
        machine.write(r.SubagentEnded(child.id, "cancelled", text))
    if state.in_turn:
        machine.write(r.TurnEnded("cancelled", state.answer))
    return Step(machine.state, machine.records, machine.effects)


class _Machine:
    def __init__(self, terms: TurnConfig, state: State) -> None:
        self.terms = terms
        self.state = state
        self.records: list[r.Record] = []
        self.effects: list[s.Effect] = []

    def write(self, record: r.Record) -> None:
        self.records.append(record)
        self.state = apply(self.state, record)

    # Inputs

    def take(self, input: s.Input) -> None:
        match input:
            case s.Generated():
                self._generated(input)
            case s.Authorized(call, verdict) if self._phase_of(call.id) is CallPhase.CHECKING:
                self._checked(call, verdict)
            case s.ToolFinished(result) if self._phase_of(result.call_id) is CallPhase.RUNNING:
                self._drop_question(result.call_id, "ended")
                self._end_call(result)
            case s.AskHost(id, host):
                self._ask_host(id, host)
            case s.VerifyFinished():
                self._judged(input)
            case r.Retried() | r.CompactionStarted() | r.Notice() | r.Verified():
                self.write(input)
            case r.SubagentStarted():
                self._require_turn()
                self.write(input)
            case r.SubagentRenamed() | r.SubagentSpent() | r.SubagentEnded():
                self.write(input)
            case s.Prompt():
                self._prompt(input)
            case r.SteerQueued():
                self._steer(input)
            case s.Withdraw(id):
                self._withdraw(id)
            case r.Paused(paused):
                self._require_turn()
                if paused != self.state.paused:
                    self.write(input)
            case s.SnapshotFinished(record):
                self.state = evolve(self.state, snapping=False)
                if record:
                    self.write(record)
            case s.Compact():
                self._compact()
            case s.Stop(status, failure) if self.state.in_turn:
                self._stop(status, failure)
            case s.Stop():
                self.effects.append(s.Interrupt())  # a compaction may be running
            case r.Answered():
                self._answer(input)

    def _phase_of(self, call_id: str) -> CallPhase | None:
        return next((p.phase for p in self.state.calls if p.call.id == call_id), None)

    def _require_turn(self) -> None:
        if not self.state.in_turn or self.state.ending:
            raise RefusedError("too late: the turn has ended. Start another with a new prompt.")

    def _prompt(self, prompt: s.Prompt) -> None:
        text = prompt.text
        if self.state.in_turn:
            raise RefusedError("a turn is already running. Steer it, or wait for it to end.")
        if text is None and not self.state.unfinished:
            raise RefusedError("this session has nothing unfinished to carry on. Give a prompt.")
        self.write(self.terms.start)
        if text is not None:
            self._close_waiting("skipped")
            self._deliver(self.state.queue)  # they were sent first, so they come first
            self.write(r.Prompted(text, prompt.images))
        elif asked := self.state.question:
            self._ask(asked)
        elif not (self._needs_reply() or self.state.calls):
            self._deliver(self.state.queue[:1])

    def _steer(self, steer: r.SteerQueued) -> None:
        self._require_turn()
        if len(self.state.queue) >= MAX_QUEUED_MESSAGES:
            raise RefusedError(f"{MAX_QUEUED_MESSAGES} messages are already waiting. Try later.")
        self.write(steer)
        if steer.delivery == "now":
            self.effects.append(s.Interrupt())

    def _withdraw(self, id: str) -> None:
        steer = next((queued for queued in self.state.queue if queued.id == id), None)
        if steer is None:
            raise RefusedError(f"no message with the id {id!r} is waiting; it may be delivered")
        self.write(r.SteerWithdrawn(steer))

    def _answer(self, answer: r.Answered) -> None:
        if not (asked := self.state.question) or asked.id != answer.id:
            raise RefusedError(f"no request with the id {answer.id!r} is waiting for an answer")
        if answer.approved and (asked.fields or answer.values):
            answer = evolve(answer, values=forms.fill(asked.fields, answer.values))
        self.write(answer)

    def _compact(self) -> None:
        if self.state.calls and not self.state.in_turn:
            raise RefusedError("the session has calls that are waiting. Resume it first.")
        self.state = evolve(self.state, compact=True)
        if not (self.state.in_turn or self.state.generating):
            self._generate()

    def _stop(self, status: str, failure: r.Failed | None = None) -> None:
        if not self.state.ending:
            if failure:
                self.write(failure)
            self.state = evolve(self.state, ending=status)
            if self.state.live_children:
                self.effects.append(s.StopSubagents())
            if not (self.state.judging and status == "budget"):  # it would only be run again
                self.effects.append(s.Interrupt())
        elif status == "cancelled":  # a last check is not waited for
            self.state = evolve(self.state, judged=True)
            self.effects.append(s.Interrupt())

    def _judged(self, judged: s.VerifyFinished) -> None:
        self.state = evolve(self.state, judging=False)
        if judged.interrupted or not (acceptance := self.terms.acceptance):
            return
        if judged.check:
            self.write(judged.check)
        self.state = evolve(self.state, judged=bool(judged.check) or not judged.misfit)
        self.state = evolve(self.state, answer=judged.answer or self.state.answer)
        if self.state.ending:
            return
        match acceptance.ruling(judged, self.state.sent_back):
            case r.AnswerRejected() as complaint:
                self.write(complaint)
            case r.Failed() if self._steers():  # the model gets to go on with them
                self.state = evolve(self.state, judged=False)
            case r.Failed() as failure:
                self._stop("failed" if failure.kind == "check" else "unverified", failure)

    def _generated(self, generated: s.Generated) -> None:
        if generated.operation != self.state.generating:
            return
        self.state = evolve(self.state, generating=0)
        match generated.outcome:
            case AssistantMessage(stop="interrupted", text=""):
                pass
            case AssistantMessage() as message:
                number = self.state.step + 1
                acceptance = self.terms.acceptance
                expects_json = acceptance is not None and acceptance.expects_json
                problem = problems.find_problem(message, generated.tools, expects_json)
                self.write(r.Replied(message, number, generated.tokens, generated.cost, problem))
                if overrun := generated.overrun or self.terms.budget.overrun(self.state.spent):
                    self._stop("budget", overrun)
            case r.Compacted() | r.OutputDropped() as compacted:
                self.write(compacted)
            case r.Failed() as failure if self.state.in_turn:
                self._stop("budget" if failure.kind == "budget" else "failed", failure)
            case r.Failed() as failure:
                self.write(failure)

    def _checked(self, call: ToolCall, verdict: ToolResult | r.Asked | None) -> None:
        if isinstance(verdict, ToolResult):
            self._settle(call, verdict)
        elif verdict is None or any(p.is_approved and p.asked == verdict for p in self.state.calls):
            self.state = self.state.moved(call.id, CallPhase.ANSWERED)
        elif self.state.ending or self._steers():
            self.state = self.state.moved(call.id, CallPhase.QUEUED)
        else:
            self._ask(evolve(verdict, id=self.terms.request_prefix + verdict.id))

    def _ask_host(self, id: str, host: str) -> None:
        running = self.state.running
        if len(running) != 1 or running[0].name != "execute" or self.state.question:
            raise RefusedError("no command is running that could be asked about")
        reason = "it wants to reach a new host; a yes is remembered for this workspace"
        self._ask(r.Asked(id, running[0], host, reason), can_park=False)

    def _ask(self, asked: r.Asked, can_park: bool = True) -> None:
        self.write(asked)
        if self.terms.on_ask == "deny" or (self.terms.on_ask == "park" and not can_park):
            reason = "no one is there to answer in this unattended run"
            reason += f" (it needs a yes because {asked.reason})" if asked.reason else ""
            self.write(r.Answered(asked.id, False, "on-ask", reason))
        elif self.terms.on_ask == "park":
            self._stop("waiting")

    # Moving on

    def advance(self) -> bool:
        """Make one move; False if the next one is someone else's."""
        state = self.state
        if state.ending != "waiting" and (state.ending or self._steers()):
            self._close_waiting("interrupted" if state.ending else "skipped")
            state = self.state
        phases = {pending.phase for pending in state.calls}
        if state.generating or state.snapping or state.judging or CallPhase.CHECKING in phases:
            return False
        if state.ending:
            is_quiet = CallPhase.RUNNING not in phases and not state.live_children
            return (
                is_quiet and self._is_judged() and self._is_recorded() and self._end(state.ending)
            )
        if state.paused:
            return False
        return self._advance_calls() if state.calls else self._at_safe_point()

    def _advance_calls(self) -> bool:
        running = self.state.running
        head = next((p for p in self.state.calls if p.phase is not CallPhase.RUNNING), None)
        if head is None or head.phase is CallPhase.ASKING or len(running) >= MAX_PARALLEL_CALLS:
            return False
        if running and not {c.name for c in (*running, head.call)} <= self.terms.read_only_tools:
            return False
        if head.phase is CallPhase.QUEUED:
            self.state = self.state.moved(head.call.id, CallPhase.CHECKING)
            self.effects.append(s.Authorize(head.call, self.state.grants))
        elif result := _result_of_answer(head):
            self._settle(head.call, result)
        elif head.call.name in self.terms.snapshot_tools and not self.state.snapshot:
            self._snapshot(after=False)
        else:
            self.write(r.CallStarted(head.call))
            self.effects.append(s.RunTool(head.call))
        return True

    def _at_safe_point(self) -> bool:
        steers = self._steers()
        if not (steers or self._needs_reply()):
            if self.state.live_children or not (self._is_judged() and self._is_recorded()):
                return False
            self.write(r.Concluded(self.state.answer))
            return self._end("completed")
        if overrun := self._next_overrun():
            self._stop("budget", overrun)
            return True
        while child := self.state.untold:
            self.write(child.news())
        self._deliver(steers)
        problem = self.state.problem
        if problem and self.state.unfinished_replies > problems.MAX_REPROMPTS:
            self._stop("failed", problems.give_up(problem))
            return True
        if problem:
            self.write(problems.reprompt(problem))
        self._generate()
        return False

    def _needs_reply(self) -> bool:
        state = self.state
        if state.unanswered or state.untold:
            return True
        if state.problem == "empty" and state.live_children:
            return False  # saying nothing is a fair way to wait for subagents
        return state.problem is not None

    def _next_overrun(self) -> r.Failed | None:
        return self.terms.budget.overrun(self.state.spent.plus(Tokens(), None, steps=1))

    def _is_judged(self) -> bool:
        """Whether the work needs no more judging. If it does, asks for that."""
        state, acceptance = self.state, self.terms.acceptance
        if state.judged or not acceptance or state.ending not in ("", *acceptance.checked_after):
            return True
        self.state = evolve(state, judging=True)
        self.effects.append(s.Verify(None if state.ending else state.answer))
        return False

    def _generate(self) -> None:
        operation = self.state.operations + 1
        self.effects.append(s.Generate(operation, self.state.compact))
        self.state = evolve(self.state, generating=operation, operations=operation, compact=False)

    def _snapshot(self, after: bool) -> None:
        self.state = evolve(self.state, snapping=True)
        self.effects.append(s.TakeSnapshot(after))

    def _is_recorded(self) -> bool:
        """Whether the turn's changes are in a snapshot. If not, asks for one."""
        if due := self.state.changed and self.state.snapshot == "taken":
            self._snapshot(after=True)
        return not due

    def _end(self, status: str) -> bool:
        follow_up = next((m for m in self.state.queue if m.delivery == "follow_up"), None)
        goes_on = follow_up is not None and status in ("completed", "failed", "unverified")
        goes_on &= not self._next_overrun()
        if self.state.queue and not goes_on:
            waiting = count(len(self.state.queue), "message")
            self.write(r.Notice(f"{waiting} will be delivered when the session is resumed."))
        self.write(r.TurnEnded(status, self.state.answer))
        if goes_on and follow_up:
            self.write(evolve(self.terms.start, follow_up=True))
            self._deliver(self.state.queue[: self.state.queue.index(follow_up) + 1])
        return goes_on

    # Shared moves

    def _steers(self) -> tuple[r.SteerQueued, ...]:
        return tuple(queued for queued in self.state.queue if queued.delivery != "follow_up")

    def _deliver(self, steers: tuple[r.SteerQueued, ...]) -> None:
        for steer in steers:
            self.write(r.SteerApplied(steer))

    def _close_waiting(self, why: str) -> None:
        for pending in self.state.calls:
            if pending.phase not in (CallPhase.CHECKING, CallPhase.RUNNING):
                self.close(pending, why)

    def close(self, pending: PendingCall, why: str) -> None:
        """Give a call its result without running it."""
        call = pending.call
        result = ToolResult(call.id, call.name, _NOT_RUN[why], why, {"termination_reason": why})
        self._drop_question(call.id, why)
        if pending.phase is CallPhase.RUNNING:
            self.write(r.CallEnded(result))
        else:
            self._settle(call, _result_of_answer(pending) or result)  # a person's words are kept

    def _drop_question(self, call_id: str, why: str) -> None:
        if (asked := self.state.question) and asked.call.id == call_id:
            self.write(r.Answered(asked.id, False, why))

    def _settle(self, call: ToolCall, result: ToolResult) -> None:
        self.write(r.CallStarted(call))
        self._end_call(result)

    def _end_call(self, result: ToolResult) -> None:
        call = self.state.call(result.call_id)
        if call and result.error not in _NOT_RUN:
            result = warn_if_repeated(self.state.recent_calls, call, result)
        self.write(r.CallEnded(result))


def _result_of_answer(pending: PendingCall) -> ToolResult | None:
    """The result that a person's answer amounts to, unless it is a yes to running the call."""
    call, asked, answer = pending.call, pending.asked, pending.answer
    if asked is None or answer is None:
        return None
    if not answer.approved:
        text = "Not answered" if asked.fields else "Not approved, so not run"
        return ToolResult(call.id, call.name, f"{text}: {answer.reason or 'no'}", "denied")
    return ToolResult(call.id, call.name, to_json(answer.values)) if asked.fields else None
