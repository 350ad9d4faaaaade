"""This module serves `run --input json`, which takes the control socket's commands on stdin."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from ..base.errors import ConfigError, RefusedError, ungrouped
from ..control.lines import CommandReply, LineSplitter, await_reply, handle_line
from ..core.messages import Json
from ..runtime.commands import CommandHandler
from ..runtime.session import Result, Session, live_session_of
from .output.console import STDIN

_READ_SIZE = 65_536


class StdinCommands:
    """This reads commands from stdin during one turn. Each line that it reads gets one reply."""

    def __init__(self, print_reply: Callable[[Json], Awaitable[None]]) -> None:
        self._print_reply = print_reply
        self._splitter = LineSplitter()
        self._lines: deque[bytes | None] = deque()
        self._is_reading = True  # until stdin or the turn ends
        self._current_wait = trio.CancelScope()

    async def run_turn(self, session: Session, prompt: str | None, images: list[str]) -> Result:
        """Run the turn, and handle commands beside it. Without `prompt`, a command gives one."""
        if prompt is None and not live_session_of(session).view.state.has_unfinished_work:
            prompt = await self._read_first_prompt()
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._handle_commands, session, nursery)
                try:
                    return await session.prompt(prompt, images=images)
                finally:
                    self._is_reading = False  # the lines already read still get their replies
                    self._current_wait.cancel()

    async def _read_first_prompt(self) -> str:
        prompt = None

        async def accept_prompt(command: Json) -> CommandReply:
            nonlocal prompt
            text = command.get("text")
            if command.get("command") != "prompt" or not isinstance(text, str) or not text.strip():
                raise RefusedError('no turn has begun. Send {"command": "prompt", "text": "…"}.')
            prompt = text
            return CommandReply({})

        while prompt is None:
            if not await self._wait_for_line():
                raise ConfigError("stdin ended with no prompt command. Send one, or give PROMPT.")
            await self._reply(await handle_line(self._lines.popleft(), accept_prompt))
        return prompt

    async def _handle_commands(self, session: Session, nursery: trio.Nursery) -> None:
        handler = CommandHandler.of(session)
        with self._cancel_when_turn_ends():
            await anext(session.events())  # the first event shows that the turn has begun
        while await self._wait_for_line():
            outcome = await handle_line(self._lines.popleft(), handler.handle)
            if outcome.until:  # its reply must wait for something, and later commands need not
                nursery.start_soon(self._reply, outcome)
            else:
                await self._reply(outcome)

    async def _reply(self, outcome: CommandReply) -> None:
        await self._print_reply(await await_reply(outcome))

    async def _wait_for_line(self) -> bool:
        """Read until a whole line is waiting. Return False if no more will come."""
        while self._is_reading and not self._lines:
            with self._cancel_when_turn_ends():
                data = await _read_stdin()
                self._lines += self._splitter.feed(data)
                if not data:
                    self._is_reading = False
        return bool(self._lines)

    def _cancel_when_turn_ends(self) -> trio.CancelScope:
        self._current_wait = trio.CancelScope()
        if not self._is_reading and not self._lines:  # there is nothing left to wait for
            self._current_wait.cancel()
        return self._current_wait


async def _read_stdin() -> bytes:
    try:
        return await trio.to_thread.run_sync(os.read, STDIN, _READ_SIZE, abandon_on_cancel=True)
    except OSError:
        return b""
