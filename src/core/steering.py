"""What has become of a steering message, and what sending its id again means."""

from __future__ import annotations

from ..base.errors import OarlockError, RefusedError
from .records import SteerApplied, SteerQueued, SteerWithdrawn

SteerStatus = SteerQueued | SteerApplied | SteerWithdrawn


def message_in(fate: SteerStatus) -> SteerQueued:
    return fate if isinstance(fate, SteerQueued) else fate.steer


def is_retry(steer: SteerQueued, fate: SteerStatus | None) -> bool:
    """`fate` is that of an earlier message with the same id. Raises RefusedError."""
    if fate and message_in(fate) != steer:
        raise RefusedError(f"the id {steer.id!r} was used for another message. Pick a new one.")
    if isinstance(fate, SteerWithdrawn):
        raise RefusedError(f"the message {steer.id!r} was withdrawn. Send it with a new id.")
    return fate is not None


def require_delivered(fate: SteerStatus) -> None:
    id = message_in(fate).id
    if isinstance(fate, SteerWithdrawn):
        raise OarlockError(f"message {id} was withdrawn before it was delivered")
    if isinstance(fate, SteerQueued):
        raise OarlockError(f"the run ended first. Message {id} is delivered on resuming.")
