"""A simulated world plays the model, the tools and the user against the pure turn machine."""

import itertools

from attrs import evolve

from oarlock import RefusedError
from oarlock.core import effects, inputs
from oarlock.core import records as r
from oarlock.core.acceptance import AcceptancePolicy
from oarlock.core.budget import Budget
from oarlock.core.messages import AssistantMessage, ToolCall, ToolResult
from oarlock.core.state import State, fold
from oarlock.core.turn import TurnConfig, recover, step


class World:
    """This answers effects in any order, sends commands at any moment, and sometimes crashes."""

    def __init__(self, random):
        self.random = random
        self.config = TurnConfig(
            start=r.TurnStarted("m", "s", "p"),
            read_only_tools=frozenset({"read"}),
            budget=Budget(steps=6),
            on_ask=random.choice(["deny", "wait", "park"]),
            snapshot_tools=frozenset({"write"}),
            acceptance=random.choice([None, AcceptancePolicy(1, checked_after=("budget",))]),
        )
        self.state = State()
        self.records = []
        self.in_flight = []  # effects, and the starts of subagents, that have yet to be answered
        self.ran = []  # the ids of the calls that were run
        self._ids = map(str, itertools.count())

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def move(self):
        roll = self.random.random()
        if roll > 0.98:
            self._crash()
        elif roll < 0.68 and self.in_flight:
            self._answer_something()
        else:
            self._send_command()

    def play(self, moves):
        """Make some moves, and then let the session finish all that it has left."""
        for _ in range(moves):
            self.move()
        self.config = evolve(self.config, on_ask="deny", budget=Budget())
        self._crash()
        while self.state.has_unfinished_work or self.in_flight:
            if self.in_flight:
                self._answer_something()
            else:
                self._feed(inputs.Prompt(None))
        return self

    def _feed(self, input):
        try:
            self.state, records, asked = step(self.config, self.state, input)
        except RefusedError:
            return
        self.records += records
        self.in_flight += [e for e in asked if not isinstance(e, effects.Interrupt)]
        self.in_flight += [record for record in records if isinstance(record, r.SubagentStarted)]
        self.ran += [e.call.id for e in asked if isinstance(e, effects.RunTool)]

        running = [e.call.name for e in self.in_flight if isinstance(e, effects.RunTool)]
        assert len(running) <= 1 or set(running) == {"read"}
        if not self.state.in_turn:
            needs_no_answer = effects.StopSubagents | r.SubagentStarted
            assert all(isinstance(e, needs_no_answer) for e in self.in_flight)
            assert not self.state.running_subagents
            self.in_flight.clear()

    def _answer_something(self):
        choose = self.random.choice
        match self.in_flight.pop(self.random.randrange(len(self.in_flight))):
            case effects.Generate(operation):
                self._feed(inputs.Generated(operation, self._reply()))
            case effects.Authorize(call):
                self._feed(self._authorization(call))
            case effects.RunTool(call):
                if self.random.random() < 0.3:
                    self._feed(r.SubagentStarted(next(self._ids), "child", "session"))
                self._feed(inputs.ToolFinished(ToolResult(call.id, call.name, "ok")))
            case effects.TakeSnapshot(after):
                outcomes = [r.Snapshotted("id", after), r.Snapshotted("", after)]
                if not after:  # only the first one can be interrupted
                    outcomes.append(None)
                self._feed(inputs.SnapshotFinished(choose(outcomes)))
            case effects.Verify():
                check = r.Verified(choose([True, False, False]), "")
                interrupted = self.random.random() > 0.75
                self._feed(inputs.VerifyFinished(check=check, interrupted=interrupted))
            case effects.StopSubagents():
                for subagent in self.state.running_subagents:
                    self._feed(r.SubagentEnded(subagent.id, "cancelled", ""))
            case r.SubagentStarted(id):
                if id in [subagent.id for subagent in self.state.running_subagents]:
                    self._feed(r.SubagentEnded(id, "completed", ""))

    def _reply(self):
        choose = self.random.choice
        if self.random.random() > 0.7:
            return choose(
                [
                    r.Failed("no", "server"),
                    AssistantMessage("a", stop="interrupted"),
                    AssistantMessage("half", stop="length"),
                    AssistantMessage(""),
                ]
            )
        names = [choose(["read", "write"]) for _ in range(choose([0, 1, 3]))]
        calls = tuple(ToolCall(next(self._ids), name, "{}") for name in names)
        return AssistantMessage("t", calls=calls)

    def _authorization(self, call):
        if self.random.random() > 0.9:
            return inputs.Authorized(call, None, interrupted=True)
        refusal = ToolResult(call.id, call.name, "no", "denied")
        question = r.Asked(call.id, call, "?") if call.name == "write" else None
        return inputs.Authorized(call, self.random.choice([None, question, question, refusal]))

    def _send_command(self):
        choose = self.random.choice
        question = self.state.question
        steer = r.SteerQueued(next(self._ids), "hi", choose(["next", "now", "follow_up"]))
        answer = r.Answered(question.id if question else "none", choose([True, False]), "user")
        withdraw = inputs.Withdraw(self.state.queue[0].id if self.state.queue else "none")
        rare = choose([inputs.Stop("cancelled"), r.Paused(True), r.Paused(False), withdraw])
        self._feed(choose([inputs.Prompt("go"), inputs.Prompt(None), steer, answer, answer, rare]))

    def _crash(self):
        self.state, records, asked = recover(fold(self.records))
        assert not asked
        self.records += records
        self.in_flight = []
