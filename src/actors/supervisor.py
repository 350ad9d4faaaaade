"""The supervisor keeps the sessions of a process apart, and sees each one to an orderly end.

It is not an actor, and has no inbox: it is a table of tasks, one for each session.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, Protocol, TypeVar

import trio

from ..base.errors import RefusedError, ungrouped
from .group import SessionGroup

# Starting a session is mostly CPU. A few at a time get to their first request sooner.
_STARTING_AT_ONCE = 8


class HasGroup(Protocol):
    @property
    def group(self) -> SessionGroup: ...


S = TypeVar("S", bound=HasGroup)


class _SessionTask:
    """This is the handle of the task in which one session lives."""

    def __init__(self) -> None:
        self.should_close = trio.Event()
        self.has_closed = trio.Event()

    async def close(self) -> None:
        self.should_close.set()
        with trio.CancelScope(shield=True):
            await self.has_closed.wait()


class Supervisor(Generic[S]):
    """This runs each session in a task of its own, so that no caller's cancellation tears one."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.sessions: dict[str, S] = {}  # those that are open, by id
        self._nursery = nursery
        self._admission = trio.Semaphore(_STARTING_AT_ONCE)
        self._tasks: set[_SessionTask] = set()
        self._is_closing = False

    @asynccontextmanager
    async def supervise(self, build: AbstractAsyncContextManager[S]) -> AsyncIterator[S]:
        """Build a session and run it. Leaving the block cancels its turn, and releases it all."""
        if self._is_closing:
            raise RefusedError("the runtime is closed. Open sessions inside its block.")
        task = _SessionTask()
        async with self._admission:
            session: S = await self._nursery.start(self._run_session, build, task)
        try:
            yield session
        finally:
            await task.close()

    async def close_all(self) -> None:
        self._is_closing = True
        tasks = list(self._tasks)
        for task in tasks:  # first, so that they all wind down at once
            task.should_close.set()
        for task in tasks:
            await task.close()

    async def _run_session(
        self,
        build: AbstractAsyncContextManager[S],
        task: _SessionTask,
        task_status: trio.TaskStatus[S],
    ) -> None:
        session_id = None
        try:
            with trio.CancelScope() as scope, ungrouped():
                async with build as session, trio.open_nursery() as nursery:
                    await nursery.start(session.group.run)
                    # From here on only `close` ends it, so that the end reaches the journal.
                    scope.shield = True
                    session_id = session.group.id
                    self.sessions[session_id] = session
                    self._tasks.add(task)
                    task_status.started(session)
                    if not self._is_closing:
                        await task.should_close.wait()
                    await session.group.close()
        except Exception:
            if session_id is None:  # it never started, so the caller gets the error
                raise
            logging.getLogger("oarlock").exception("a session did not close cleanly")
        finally:
            if session_id is not None:
                del self.sessions[session_id]
            self._tasks.discard(task)
            task.has_closed.set()
