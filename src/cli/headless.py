"""This module runs one turn without the terminal UI, and prints its events as they come."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterator

import trio
from attrs import evolve

from ..base.crashes import first_cause
from ..base.errors import ConfigError, OarlockError, RefusedError
from ..config.options import Options
from ..core.events import Event, failure_to_start
from ..core.messages import Json
from ..runtime.runtime import open_runtime
from ..runtime.session import Result, Session
from .output.console import (
    EXIT_BROKEN_PIPE,
    EXIT_BY_STATUS,
    EXIT_FAILED,
    STDERR,
    STDIN,
    STDOUT,
    print_notice,
    write,
)
from .output.render import EventRenderer, JsonRenderer, TextRenderer
from .output.writer import write_event
from .signals import Shutdown, shutdown_on_signal
from .stdin import StdinCommands


@contextlib.contextmanager
def failure_as_event(as_json: bool) -> Iterator[None]:
    """If the block fails, print an event that tells a program why the run did not start."""
    try:
        yield
    except Exception as error:
        cause = first_cause(error)
        if as_json and isinstance(cause, OarlockError):
            event = failure_to_start(cause, time.time())
            write(STDOUT, f"{event.to_json()}\n".encode())
        raise


class HeadlessRun:
    """A headless run opens a session, gives it one prompt, and prints what happens.

    With `takes_commands`, stdin has control commands. Otherwise, if a person is at the terminal
    and `on_ask` is not set, that person is asked for approvals.
    """

    def __init__(
        self,
        options: Options,
        prompt: str | None,
        *,
        images: list[str],
        as_json: bool,
        takes_commands: bool,
    ) -> None:
        has_person = os.isatty(STDIN) and os.isatty(STDERR) and not takes_commands
        self._asks_at_terminal = has_person and options.on_ask is None
        if self._asks_at_terminal:
            options = evolve(options, on_ask="wait")
        self._options = options
        self._prompt = prompt
        self._images = images
        self._as_json = as_json
        self._takes_commands = takes_commands
        self._renderer: EventRenderer = JsonRenderer() if as_json else TextRenderer()
        self._writing = trio.Lock()

    def run(self) -> int:
        """Run the turn, and return the exit status."""
        return trio.run(self._run)

    async def _run(self) -> int:
        status = EXIT_FAILED
        work = trio.CancelScope()
        # The printer is outside `work`, so that it still prints how a cancelled turn ends.
        async with shutdown_on_signal(work.cancel) as shutdown, trio.open_nursery() as printer:
            with work:
                async with (
                    open_runtime(on_notice=print_notice) as runtime,
                    runtime.open_session(self._options) as session,
                ):
                    events = session.events(lossless=True)
                    printer.start_soon(self._print_events, session, events, shutdown)
                    result = await self._run_turn(session)
                status = EXIT_BY_STATUS[result.status]
        return shutdown.status_or(status)

    async def _run_turn(self, session: Session) -> Result:
        try:
            if self._takes_commands:
                commands = StdinCommands(self._print_reply)
                return await commands.run_turn(session, self._prompt, self._images)
            return await session.prompt(self._prompt, images=self._images)
        except RefusedError as refusal:
            raise ConfigError(str(refusal)) from None

    async def _print_events(
        self, session: Session, events: AsyncIterator[Event], shutdown: Shutdown
    ) -> None:
        async with trio.open_nursery() as nursery:
            approver = None
            if self._asks_at_terminal:
                from .terminal_approvals import TerminalApprover

                approver = TerminalApprover(session, nursery, run_shows_requests=not self._as_json)
            try:
                async for event in events:
                    if approver:
                        approver.before_event(event)
                    await self._print(event)
                    if approver:
                        approver.after_event(event)
            except BrokenPipeError:
                shutdown.request(EXIT_BROKEN_PIPE)
            except OSError as error:
                remedy = f"Resume {session.id} to continue."
                print_notice(f"cannot write the output: {error.strerror}. {remedy}")
                shutdown.request(EXIT_FAILED)
            nursery.cancel_scope.cancel()

    async def _print_reply(self, reply: Json) -> None:
        with contextlib.suppress(OSError):  # `_print_events` gets the same error, and reports it
            await self._print(Event("reply", text=reply.get("error", ""), data=reply))

    async def _print(self, event: Event) -> None:
        async with self._writing:
            await write_event(event, self._renderer)
