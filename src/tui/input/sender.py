"""This module sends the user's messages to the session, in the order in which they were typed."""

from __future__ import annotations

import asyncio

from ...base.errors import OarlockError
from ...base.text import well_formed
from ...core.records import Delivery
from ..display import Display
from ..session.conversation import Conversation, UserInput
from .editor import Editor, mentioned_images, without_repeats


class MessageSender:
    """This object sends messages in the background, and returns to the editor any that fails."""

    def __init__(self, display: Display, conversation: Conversation, editor: Editor) -> None:
        # Commands hold this lock too, so that all that is typed takes effect in order.
        self.in_order = asyncio.Lock()
        self._display = display
        self._conversation = conversation
        self._editor = editor
        self._unsent = 0

    @property
    def is_sending(self) -> bool:
        return self._unsent > 0

    def send(self, message: UserInput, delivery: Delivery = "next") -> None:
        self._unsent += 1
        self._display.spawn(self._send(message, delivery))

    async def _send(self, message: UserInput, delivery: Delivery) -> None:
        try:
            mentioned = mentioned_images(message.text, self._conversation.workspace)
            images = without_repeats([*message.images, *mentioned])
            outgoing = UserInput(well_formed(message.text), images)
            async with self.in_order:
                await self._conversation.send_message(outgoing, delivery)
        except OarlockError:
            self._editor.restore(message.text, message.images)
            raise
        finally:
            self._unsent -= 1
