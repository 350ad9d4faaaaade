"""These functions close a turn that was left open, so that a session can go on from there."""

from __future__ import annotations

from .. import records as r
from ..state import CallPhase, State
from . import calls
from .transition import OFFLINE, Step, Transition


def recover(state: State) -> Step:
    """Close the turn, if any, that a dead process left open. Nothing is run again."""
    turn = Transition(OFFLINE, state)
    # If no call was running, the pending ones can still run. Otherwise the later ones may have
    # counted on the one that was cut off.
    if state.running_calls:
        for pending in state.calls:
            if pending.phase is CallPhase.RUNNING:
                calls.close(turn, pending, "unknown_outcome")
            else:
                calls.close(turn, pending, "interrupted")
    for subagent in state.running_subagents:
        turn.write(r.SubagentEnded(subagent.id, "failed", "Oarlock stopped while it was working."))
    if state.in_turn:
        turn.write(r.Failed("Oarlock stopped in the middle of this turn.", "crash", retryable=True))
        turn.write(r.TurnEnded("failed", state.answer))
    return turn.result()


def cut_off(state: State) -> Step:
    """Close the turn at an earlier point of a session, where a new branch begins."""
    turn = Transition(OFFLINE, state)
    for pending in state.calls:
        calls.close(turn, pending, "branched")
    for steer in state.queue:
        turn.write(r.SteerWithdrawn(steer))
    for subagent in state.running_subagents:
        text = "The user went back to before it ended."
        turn.write(r.SubagentEnded(subagent.id, "cancelled", text))
    if state.in_turn:
        turn.write(r.TurnEnded("cancelled", state.answer))
    return turn.result()
