"""This module lets commands read and edit the present session in its journal, in a thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ...base.errors import RefusedError
from ...store.offline import OfflineSession, editing, reading
from ..session.conversation import Conversation
from ..session.threads import in_background

T = TypeVar("T")


def require_history(conversation: Conversation) -> None:
    if not conversation.has_history:
        raise RefusedError("this session has had no turn yet. Send a prompt first.")


async def read_session(conversation: Conversation, work: Callable[[OfflineSession], T]) -> T:
    def run() -> T:
        with reading(conversation.state_folder, conversation.id) as stored:
            return work(stored)

    require_history(conversation)
    return await in_background(run)


async def edit_session(conversation: Conversation, work: Callable[[OfflineSession], T]) -> T:
    """Call this within `conversation.closed()`, because a live session holds its own lock."""

    def run() -> T:
        with editing(conversation.state_folder, conversation.id) as stored:
            return work(stored)

    require_history(conversation)
    return await in_background(run)
