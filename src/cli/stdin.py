"""`run --input json`: the control socket's commands, on stdin."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from ..base.errors import ConfigError, RefusedError, ungrouped
from ..control.lines import CommandReply, LineSplitter, carry_out, reply_to
from ..core.messages import Json
from ..runtime.commands import CommandHandler
from ..runtime.session import Result, Session, live_session_of


class StdinCommands:
    def __init__(self, reply: Callable[[Json], Awaitable[None]]) -> None:
        self._reply = reply
        self._splitter = LineSplitter()
        self._lines: deque[bytes | None] = deque()
        self._ended = False
        self._waiting = trio.CancelScope()

    async def run(self, session: Session, prompt: str | None, images: list[str]) -> Result:
        """The turn, with commands taken beside it."""
        if prompt is None and not live_session_of(session).view.state.has_unfinished_work:
            prompt = await self._first_prompt()
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._handle_all, session, nursery)
                try:
                    return await session.prompt(prompt, images=images)
                finally:
                    self._ended = True  # what has been read still gets its reply
                    self._waiting.cancel()

    async def _first_prompt(self) -> str:
        prompts: list[str] = []

        async def take(command: Json) -> CommandReply:
            text = command.get("text")
            if command.get("command") != "prompt" or not (isinstance(text, str) and text.strip()):
                raise RefusedError('no turn has begun. Send {"command": "prompt", "text": "…"}.')
            prompts.append(text)
            return CommandReply({})

        while not prompts:
            if not await self._has_line():
                raise ConfigError("stdin ended with no prompt command. Send one, or give PROMPT.")
            await self._answer(await carry_out(self._lines.popleft(), take))
        return prompts[0]

    async def _handle_all(self, session: Session, waiters: trio.Nursery) -> None:
        commands = CommandHandler.of(session)
        with self._while_running():
            await anext(session.events())  # the turn has begun
        while await self._has_line():
            outcome = await carry_out(self._lines.popleft(), commands.handle)
            if outcome.until:
                waiters.start_soon(self._answer, outcome)
            else:
                await self._answer(outcome)

    async def _answer(self, outcome: CommandReply) -> None:
        await self._reply(await reply_to(outcome))

    async def _has_line(self) -> bool:
        while not (self._lines or self._ended):
            with self._while_running():
                try:
                    data = await trio.to_thread.run_sync(os.read, 0, 65536, abandon_on_cancel=True)
                except OSError:
                    data = b""
                self._lines += self._splitter.feed(data)
                self._ended |= not data
        return bool(self._lines)

    def _while_running(self) -> trio.CancelScope:
        self._waiting = trio.CancelScope(
            deadline=-math.inf if self._ended and not self._lines else math.inf
        )
        return self._waiting
