"""Opening a runtime, and sessions in it."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

import trio

from ..actors.journal import JournalActor
from ..actors.supervisor import Supervisor
from ..base.errors import ungrouped
from ..base.folders import Folders
from ..base.text import printable
from ..config.options import Options
from ..control.server import ControlServer
from ..store.journal import Journal
from .builder import SessionBuilder
from .commands import CommandHandler
from .session import Session


class Runtime:
    """Any number of sessions, sharing a journal writer, a control socket and the embedded model."""

    def __init__(self, supervisor: Supervisor, wiring: SessionBuilder) -> None:
        self._supervisor = supervisor
        self._wiring = wiring

    @asynccontextmanager
    async def open_session(self, options: Options | None = None) -> AsyncIterator[Session]:
        """Leaving the block cancels a running turn, and ends every process that it started.

        Raises ConfigError, SandboxError or another OarlockError if the session cannot start.
        """
        crew = await self._supervisor.open(partial(self._wiring.assemble, options or Options()))
        try:
            yield Session(crew)
        finally:
            await self._supervisor.close(crew)


def _print_notice(text: str) -> None:
    print(f"oarlock: {printable(text)}", file=sys.stderr)


@asynccontextmanager
async def open_runtime(
    *, home: str | os.PathLike[str] | None = None, on_notice: Callable[[str], None] = _print_notice
) -> AsyncIterator[Runtime]:
    """`home` overrides OARLOCK_HOME.

    `on_notice` hears what a person should know while a session starts, such as a download's
    progress or a limit that this host cannot enforce. It must not block.
    """
    folders = Folders.find(home)
    async with open_parts(folders, on_notice) as (nursery, supervisor, wiring):
        control = ControlServer(CommandHandler(supervisor.crews).obey)
        await nursery.start(control.serve, folders.state)
        try:
            yield Runtime(supervisor, wiring)
        finally:
            await supervisor.close_all()
            await control.close()


@asynccontextmanager
async def open_parts(
    folders: Folders, notify: Callable[[str], None], slots: trio.Semaphore | None = None
) -> AsyncIterator[tuple[trio.Nursery, Supervisor, SessionBuilder]]:
    """A runtime without a control socket. A batch's workers are reached through their batch."""
    with closing(await trio.to_thread.run_sync(Journal, folders.state)) as journal, ungrouped():
        writer = JournalActor(journal)
        last = trio.CancelScope(shield=True)  # the journal outlives every session

        async def write() -> None:
            with last:
                await writer.run()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            supervisor = Supervisor(nursery)
            try:
                yield (
                    nursery,
                    supervisor,
                    SessionBuilder(nursery, supervisor, folders, writer, notify, slots),
                )
            finally:
                await supervisor.close_all()
                last.cancel()
                nursery.cancel_scope.cancel()
