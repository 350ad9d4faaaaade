"""This module says what has become of a steering message, and what sending its id again means."""

from __future__ import annotations

from ..base.errors import OarlockError, RefusedError
from .records import SteerApplied, SteerQueued, SteerWithdrawn

# The latest record about a message is its status.
SteerStatus = SteerQueued | SteerApplied | SteerWithdrawn


def message_in(status: SteerStatus) -> SteerQueued:
    if isinstance(status, SteerQueued):
        return status
    return status.steer


def is_retry(steer: SteerQueued, earlier: SteerStatus | None) -> bool:
    """Say whether `steer` only repeats the `earlier` message that had its id.

    Raises RefusedError if the id cannot be used again.
    """
    if earlier is None:
        return False
    if message_in(earlier) != steer:
        raise RefusedError(f"the id {steer.id!r} was used for another message. Pick a new one.")
    if isinstance(earlier, SteerWithdrawn):
        raise RefusedError(f"the message {steer.id!r} was withdrawn. Send it with a new id.")
    return True


def require_delivered(status: SteerStatus) -> None:
    """Raise OarlockError unless the message has reached the conversation."""
    steer_id = message_in(status).id
    if isinstance(status, SteerWithdrawn):
        raise OarlockError(f"message {steer_id} was withdrawn before it was delivered")
    if isinstance(status, SteerQueued):
        raise OarlockError(f"the run ended first. Message {steer_id} is delivered on resuming.")
