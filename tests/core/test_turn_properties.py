"""The pure machine, against every order that a seeded world can produce."""

import random
from collections import Counter

import pytest
from attrs import evolve

from oarlock import RefusedError
from oarlock.core import effects, inputs
from oarlock.core import records as r
from oarlock.core.acceptance import AcceptancePolicy
from oarlock.core.budget import Budget
from oarlock.core.messages import AssistantMessage, ToolCall, ToolResult
from oarlock.core.projector import EventProjector
from oarlock.core.state import State, apply
from oarlock.core.turn import TurnConfig, recover, step


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        on_ask = self.random.choice(["deny", "wait", "park"])
        self.terms = TurnConfig(
            r.TurnStarted("m", "s", "p"),
            frozenset({"read"}),
            Budget(6),
            on_ask,
            frozenset({"write"}),
            self.random.choice([None, AcceptancePolicy(1, False, ("budget",))]),
        )
        self.state, self.records, self.in_flight, self.ran = State(), [], [], []
        self.names = map(str, range(10**6))

    def feed(self, input):
        try:
            self.state, records, asked = step(self.terms, self.state, input)
        except RefusedError:
            return
        self.records += records
        self.in_flight += [e for e in asked if not isinstance(e, effects.Interrupt)]
        self.in_flight += [e for e in records if isinstance(e, r.SubagentStarted)]
        self.ran += [e.call.id for e in asked if isinstance(e, effects.RunTool)]
        running = [e.call.name for e in self.in_flight if isinstance(e, effects.RunTool)]
        assert len(running) <= 1 or set(running) == {"read"}
        if not self.state.in_turn:
            assert all(
                isinstance(e, effects.StopSubagents | r.SubagentStarted) for e in self.in_flight
            )
            assert not self.state.running_subagents
            self.in_flight.clear()

    def finish_something(self):
        pick = self.random.choice
        match self.in_flight.pop(self.random.randrange(len(self.in_flight))):
            case effects.Generate(operation):
                names = [pick(["read", "write"]) for _ in range(pick([0, 1, 3]))]
                calls = tuple(ToolCall(next(self.names), name, "{}") for name in names)
                others = [r.Failed("no", "server"), AssistantMessage("a", stop="interrupted")]
                self.feed(
                    inputs.Generated(
                        operation, pick([AssistantMessage("t", calls=calls)] * 6 + others)
                    )
                )
            case effects.Authorize(call):
                refusal = ToolResult(call.id, call.name, "no", "denied")
                asked = r.Asked(call.id, call, "?") if call.name == "write" else None
                self.feed(inputs.Authorized(call, pick([None, asked, asked, refusal])))
            case effects.TakeSnapshot(after):
                outcomes = [r.Snapshotted("id", after), r.Snapshotted("", after)]
                self.feed(inputs.SnapshotFinished(pick(outcomes + [None] * (not after))))
            case effects.StopSubagents():
                for child in self.state.running_subagents:
                    self.feed(r.SubagentEnded(child.id, "cancelled", ""))
            case r.SubagentStarted(id) if any(
                child.id == id for child in self.state.running_subagents
            ):
                self.feed(r.SubagentEnded(id, "completed", ""))
            case effects.Verify():
                checks = [
                    inputs.VerifyFinished(check=r.Verified(passed, ""))
                    for passed in (True, False, False)
                ]
                self.feed(pick([*checks, inputs.VerifyFinished(interrupted=True)]))
            case effects.RunTool(call):
                if self.random.random() < 0.3:
                    self.feed(r.SubagentStarted(next(self.names), "child", "session"))
                self.feed(inputs.ToolFinished(ToolResult(call.id, call.name, "ok")))

    def command(self):
        pick, question = self.random.choice, self.state.question
        steer = r.SteerQueued(next(self.names), "hi", pick(["next", "now", "follow_up"]))
        answer = r.Answered(question.id if question else "none", pick([True, False]), "user")
        withdraw = inputs.Withdraw(self.state.queue[0].id if self.state.queue else "none")
        others = [inputs.Stop("cancelled"), r.Paused(True), r.Paused(False), withdraw]
        self.feed(
            pick([inputs.Prompt("go"), inputs.Prompt(None), steer, answer, answer, pick(others)])
        )

    def crash(self):
        state = State()
        for record in self.records:
            state = apply(state, record)
        self.state, records, asked = recover(state)
        assert not asked
        self.records += records
        self.in_flight = []

    def settle(self):
        self.terms = evolve(self.terms, on_ask="deny", budget=Budget())
        self.crash()
        while self.state.has_unfinished_work or self.in_flight:
            self.finish_something() if self.in_flight else self.feed(inputs.Prompt(None))

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_every_call_and_message_is_dealt_with_exactly_once(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 100):
        world = World(seed)
        for _ in range(120):
            roll = world.random.random()
            if roll < 0.02:
                world.crash()
            elif roll < 0.7 and world.in_flight:
                world.finish_something()
            else:
                world.command()
        world.settle()

        calls = sorted(call.id for reply in world.of(r.Replied) for call in reply.message.calls)
        assert sorted(e.result.call_id for e in world.of(r.CallEnded)) == calls, seed
        assert sorted(e.call.id for e in world.of(r.CallStarted)) == calls, seed
        assert len(set(world.ran)) == len(world.ran), seed
        approved = {answer.id for answer in world.of(r.Answered) if answer.approved}
        assert {asked.id for asked in world.of(r.Asked)} & set(world.ran) <= approved, seed
        settled = [e.steer for e in world.of(r.SteerApplied | r.SteerWithdrawn)]
        assert Counter(settled) == Counter(world.of(r.SteerQueued)), seed
        for follow_up in (True, False):
            applied = [e.steer for e in world.of(r.SteerApplied)]
            order = [int(m.id) for m in applied if (m.delivery == "follow_up") == follow_up]
            assert order == sorted(order), seed
        assert len(world.of(r.TurnStarted)) == len(world.of(r.TurnEnded)), seed
        started = sorted(child.id for child in world.of(r.SubagentStarted))
        for kind in (r.SubagentEnded, r.SubagentReported):
            assert sorted(record.id for record in world.of(kind)) == started, seed
        verdict = None
        for record in world.records if world.terms.acceptance else ():
            verdict = (
                None if isinstance(record, r.Replied) else getattr(record, "verified", verdict)
            )
            assert verdict or not isinstance(record, r.Concluded), seed
        projector = EventProjector("session")
        for seq, record in enumerate(world.records, 1):
            seen[getattr(projector.event(r.Entry(seq, seq - 1, 0, record)), "kind", None)] += 1
        seen.update(e.result.error for e in world.of(r.CallEnded))
        seen.update(e.status for e in world.of(r.TurnEnded))
    rare = [
        "unverified",
        "subagent_report",
        "unknown_outcome",
        "skipped",
        "interrupted",
        "waiting",
        "budget",
        "steer_withdrawn",
    ]
    assert all(seen[case] for case in rare), seen


def test_a_stale_reply_is_dropped():
    terms = TurnConfig(r.TurnStarted("m", "s", "p"))
    state = step(terms, State(), inputs.Prompt("go")).state
    assert step(terms, state, inputs.Generated(99, AssistantMessage("late"))) == (state, [], [])
