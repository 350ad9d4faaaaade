"""The supervisor: keeps the process's sessions apart, and sees each to an orderly end."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import trio

from ..base.errors import RefusedError, ungrouped
from .group import SessionGroup

# Starting a session is mostly CPU. A few at a time get to their first request sooner.
_STARTING_AT_ONCE = 8

Assemble = Callable[[], AbstractAsyncContextManager[SessionGroup]]


class Supervisor:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.crews: dict[str, SessionGroup] = {}
        self._nursery = nursery
        self._admission = trio.Semaphore(_STARTING_AT_ONCE)
        self._leases: dict[SessionGroup, tuple[trio.Event, trio.Event]] = {}
        self._closing = False

    async def open(self, assemble: Assemble) -> SessionGroup:
        if self._closing:
            raise RefusedError("the runtime is closed. Open sessions inside its block.")
        async with self._admission:
            crew: SessionGroup = await self._nursery.start(self._keep, assemble)
            return crew

    async def close(self, crew: SessionGroup) -> None:
        """Cancel its turn, commit that, and release all that it holds."""
        if lease := self._leases.get(crew):
            released, closed = lease
            released.set()
            with trio.CancelScope(shield=True):
                await closed.wait()

    async def close_all(self) -> None:
        self._closing = True
        for released, _ in self._leases.values():
            released.set()
        for crew in list(self._leases):
            await self.close(crew)

    async def _keep(self, assemble: Assemble, task_status: trio.TaskStatus[SessionGroup]) -> None:
        released, closed = trio.Event(), trio.Event()
        crew = None
        try:
            with trio.CancelScope() as scope, ungrouped():
                async with assemble() as crew, trio.open_nursery() as nursery:
                    await nursery.start(crew.run)
                    # From here on only `close` ends it, so that the end reaches the journal.
                    scope.shield = True
                    self._leases[crew] = released, closed
                    self.crews[crew.session.feed.session] = crew
                    task_status.started(crew)
                    if not self._closing:
                        await released.wait()
                    await crew.close()
        except Exception:
            if crew not in self._leases:
                raise
            logging.getLogger("oarlock").exception("a session did not close cleanly")
        finally:
            if crew and self._leases.pop(crew, None):
                del self.crews[crew.session.feed.session]
            closed.set()
