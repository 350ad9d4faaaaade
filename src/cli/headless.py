"""One headless run: the turn, its output, signals, and questions at the terminal."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterator

import trio
from attrs import evolve

from ..base.errors import ConfigError, OarlockError, RefusedError, ungrouped
from ..config.options import Options
from ..core.events import Event, failure_to_start
from ..core.messages import Json
from ..runtime.runtime import open_runtime
from ..runtime.session import Session
from .output.console import EXIT_BROKEN_PIPE, EXIT_BY_STATUS, complain, write
from .output.render import EventRenderer, JsonOutput, TextOutput
from .output.writer import show
from .signals import heed_signals
from .stdin import StdinCommands


def run_headless(
    options: Options, prompt: str | None, images: list[str], as_json: bool, takes_commands: bool
) -> int:
    at_terminal = options.on_ask is None and os.isatty(0) and os.isatty(2) and not takes_commands
    run = _Run(JsonOutput() if as_json else TextOutput(), images, at_terminal, takes_commands)
    return trio.run(run.main, evolve(options, on_ask="wait") if at_terminal else options, prompt)


@contextlib.contextmanager
def failure_as_event(as_json: bool) -> Iterator[None]:
    """A program that reads events learns why a run did not start."""
    try:
        yield
    except OarlockError as error:
        if as_json:
            write(1, f"{failure_to_start(error, time.time()).to_json()}\n".encode())
        raise


class _Run:
    def __init__(
        self, output: EventRenderer, images: list[str], at_terminal: bool, takes_commands: bool
    ) -> None:
        self._images = images
        self._output = output
        self._at_terminal = at_terminal
        self._stdin = StdinCommands(self._reply) if takes_commands else None
        self._writing = trio.Lock()
        self._status: int | None = None  # set by whatever cut the run short
        self._work = trio.CancelScope()

    async def main(self, options: Options, prompt: str | None) -> int:
        status = 1
        with ungrouped():
            async with trio.open_nursery() as background:
                await background.start(heed_signals, self._stop)
                async with trio.open_nursery() as readers:
                    with self._work:
                        status = await self._run(options, prompt, readers)
                background.cancel_scope.cancel()
        return status if self._status is None else self._status

    async def _run(self, options: Options, prompt: str | None, readers: trio.Nursery) -> int:
        async with (
            open_runtime(on_notice=complain) as runtime,
            runtime.open_session(options) as session,
        ):
            readers.start_soon(self._print, session, session.events(lossless=True))
            try:
                result = await (
                    self._stdin.run(session, prompt, self._images)
                    if self._stdin
                    else session.prompt(prompt, images=self._images)
                )
            except RefusedError as refusal:
                raise ConfigError(str(refusal)) from None
        return EXIT_BY_STATUS[result.status]

    async def _reply(self, reply: Json) -> None:
        with contextlib.suppress(OSError):  # `_print` meets it too, and deals with it
            await self._show(Event("reply", text=reply.get("error", ""), data=reply))

    async def _show(self, event: Event) -> None:
        async with self._writing:
            await show(event, self._output)

    async def _print(self, session: Session, events: AsyncIterator[Event]) -> None:
        async with trio.open_nursery() as questions:
            asker = None
            if self._at_terminal:
                from .terminal_approvals import TerminalApprover

                asker = TerminalApprover(session, questions, isinstance(self._output, TextOutput))
            try:
                async for event in events:
                    if asker:
                        asker.make_way(event)
                    await self._show(event)
                    if asker:
                        asker.hear(event)
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    complain(
                        f"cannot write the output: {error.strerror}. Resume {session.id} to go on."
                    )
                self._stop(EXIT_BROKEN_PIPE if isinstance(error, BrokenPipeError) else 1)
            questions.cancel_scope.cancel()

    def _stop(self, status: int) -> None:
        self._status = status if self._status is None else self._status
        self._work.cancel()
