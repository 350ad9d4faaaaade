"""These properties hold for the turn machine, in whatever order things happen."""

from collections import Counter
from random import Random

from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_world import World

from oarlock.core import records as r
from oarlock.core.projector import EventProjector
from oarlock.core.state import CallPhase, fold
from oarlock.store import codec

MOVES = 120
# A Random that Hypothesis only seeds is far quicker than one whose every draw it records.
worlds = st.integers(0, 2**32).map(lambda seed: World(Random(seed)))
quickly = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def lasting_part(state):
    """Leave out what is only in memory: the work in flight, and how far authorizing has come."""
    calls = [
        pending if pending.phase is CallPhase.RUNNING else evolve(pending, phase=CallPhase.QUEUED)
        for pending in state.calls
    ]
    return evolve(
        state, calls=tuple(calls), in_flight=None, operation=0, ending=None, is_verified=False
    )


@quickly
@given(worlds, st.integers(0, MOVES))
def test_folding_the_records_gives_the_live_state(world, moves):
    for _ in range(moves):
        world.move()
    assert lasting_part(fold(world.records)) == lasting_part(world.state)


@quickly
@given(worlds)
def test_every_call_has_one_start_and_one_result_and_runs_at_most_once(world):
    world.play(MOVES)
    made = sorted(call.id for reply in world.of(r.Replied) for call in reply.message.calls)
    assert sorted(start.call.id for start in world.of(r.CallStarted)) == made
    assert sorted(end.result.call_id for end in world.of(r.CallEnded)) == made
    assert len(set(world.ran)) == len(world.ran)


@quickly
@given(worlds)
def test_a_call_that_a_person_was_asked_about_runs_only_if_approved(world):
    world.play(MOVES)
    asked = {question.id for question in world.of(r.Asked)}
    approved = {answer.id for answer in world.of(r.Answered) if answer.approved}
    assert asked & set(world.ran) <= approved


@quickly
@given(worlds)
def test_every_message_is_delivered_or_withdrawn_once_and_in_order(world):
    world.play(MOVES)
    settled = [record.steer for record in world.of(r.SteerApplied | r.SteerWithdrawn)]
    assert Counter(settled) == Counter(world.of(r.SteerQueued))
    applied = [record.steer for record in world.of(r.SteerApplied)]
    follow_ups = [int(steer.id) for steer in applied if steer.delivery == "follow_up"]
    others = [int(steer.id) for steer in applied if steer.delivery != "follow_up"]
    assert follow_ups == sorted(follow_ups)
    assert others == sorted(others)


@quickly
@given(worlds)
def test_every_turn_ends_and_every_subagent_is_reported_once(world):
    world.play(MOVES)
    assert len(world.of(r.TurnStarted)) == len(world.of(r.TurnEnded))
    started = sorted(record.id for record in world.of(r.SubagentStarted))
    assert sorted(record.id for record in world.of(r.SubagentEnded)) == started
    assert sorted(record.id for record in world.of(r.SubagentReported)) == started


@quickly
@given(worlds)
def test_no_answer_is_accepted_unless_it_is_finished_and_has_passed_the_check(world):
    world.play(MOVES)
    for record in world.records:
        if isinstance(record, r.Replied):
            reply = record
            has_passed = world.config.acceptance is None
        elif isinstance(record, r.Verified):
            has_passed = record.verified
        elif isinstance(record, r.Concluded):
            assert has_passed
            assert reply.problem is None


@settings(quickly, max_examples=10)
@given(worlds)
def test_every_record_reads_back_as_it_was_written(world):
    for record in world.play(MOVES).records:
        assert codec.decode(*codec.encode(record)) == record


def test_the_simulated_world_reaches_the_rare_cases():
    """Without this, the properties above could hold only because nothing happens."""
    seen = set()
    for seed in range(50):
        world = World(Random(seed)).play(MOVES)
        projector = EventProjector("session")
        events = [projector.event(entry) for entry in r.stamped(world.records, 0, 0)]
        seen.update(event.kind for event in events if event)
        seen.update(end.result.error for end in world.of(r.CallEnded))
        seen.update(end.status for end in world.of(r.TurnEnded))
        seen.update(record.problem for record in world.of(r.Reprompted))
    assert seen >= {
        "budget",
        "cut_off",
        "empty",
        "interrupted",
        "skipped",
        "steer_withdrawn",
        "subagent_report",
        "unknown_outcome",
        "unverified",
        "waiting",
    }
