"""The two ways to a live session: in our own runtime, or through another process's socket.

Both speak the control protocol's commands and give events. The UI runs on asyncio, because
prompt_toolkit does; the runtime has a Trio thread of its own.
"""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, Protocol, TypeVar

import trio
from attrs import evolve

from ...base.errors import OarlockError, RefusedError
from ...base.threaded import Caller
from ...config.options import Options
from ...control.client import ControlClient
from ...control.lookup import Located
from ...core.events import Event
from ...core.messages import Json
from ...runtime.commands import CommandHandler
from ...runtime.runtime import Runtime
from ...runtime.session import Session
from ...store.offline import reading

T = TypeVar("T")
Hear = Callable[[Event | None], None]  # None: there will be no more


class SessionConnection(Protocol):
    async def send(self, command: str, **fields: Any) -> Json: ...

    async def watch(self, after: int, hear: Hear) -> None:
        """Start to pass on the events after that `seq`."""

    async def close(self) -> None: ...


async def in_background(work: Callable[..., T], *arguments: Any) -> T:
    """As asyncio.to_thread, but quitting does not wait for it."""
    result = Future[T]()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work(*arguments))
            except BaseException as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


def _across(hear: Hear) -> Hear:
    """`hear`, for another thread to call."""
    loop = asyncio.get_running_loop()

    def pass_on(event: Event | None) -> None:
        with suppress(RuntimeError):  # the UI has ended
            loop.call_soon_threadsafe(hear, event)

    return pass_on


class Host:
    """Our runtime, as the UI's thread may use it."""

    def __init__(self, runtime: Runtime, nursery: trio.Nursery, call: Caller) -> None:
        self.runtime, self.nursery = runtime, nursery
        self._call = call

    async def run(self, work: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
        return await in_background(lambda: self._call(work, *args, **kwargs))

    async def open(self, options: Options) -> LocalConnection:
        released, closed = trio.Event(), trio.Event()

        async def keep(task_status: trio.TaskStatus[Session]) -> None:
            try:
                async with self.runtime.open_session(options) as session:
                    task_status.started(session)
                    await released.wait()
            finally:
                closed.set()

        async def release() -> None:
            released.set()
            await closed.wait()

        session = await self.run(self.nursery.start, keep)
        assert isinstance(session, Session)
        return LocalConnection(self, session, release)


class LocalConnection:
    def __init__(self, host: Host, session: Session, release: Callable[[], Awaitable[None]]):
        self._host, self._session, self._release = host, session, release

    async def send(self, command: str, **fields: Any) -> Json:
        handle = CommandHandler.of(self._session).handle
        return (await self._host.run(handle, {"command": command} | fields)).fields

    async def prompt(self, text: str | None, images: Sequence[str]) -> None:
        """Returns when the turn has ended."""
        await self._host.run(self._session.prompt, text, images=images)

    async def watch(self, after: int, hear: Hear) -> None:
        pass_on = _across(hear)

        async def relay(task_status: trio.TaskStatus[None]) -> None:
            events = self._session.events(after=after, lossless=True)
            task_status.started()
            try:
                async for event in events:
                    pass_on(event)
            except OarlockError as error:
                pass_on(Event("error", text=str(error)))
            pass_on(None)

        await self._host.run(self._host.nursery.start, relay)

    async def close(self) -> None:
        await self._host.run(self._release)


class RemoteConnection:
    def __init__(self, place: Located) -> None:
        self._place = place
        self._watching: ControlClient | None = None

    def _connect(self) -> ControlClient:
        if connection := self._place.connect():
            return connection
        raise RefusedError("the session's process has ended. Use /resume to go on with it.")

    def _ask(self, command: str, fields: Json) -> Json:
        with closing(self._connect()) as connection:
            return connection.ask({"command": command, "session": self._place.id} | fields)

    async def send(self, command: str, **fields: Any) -> Json:
        return await in_background(self._ask, command, fields)

    def _requests_of_subagents(self) -> Iterator[Event]:
        """Those that wait already. A subagent's events are not replayed with its parent's."""
        for child in self._ask("ps", {})["sessions"]:
            if child.get("parent") == self._place.id and (request := child["request"]):
                with reading(self._place.state, child["id"]) as stored:
                    events = stored.events()
                for event in events:
                    if event.kind.endswith("_request") and event.data["id"] == request["id"]:
                        yield evolve(event, agent=child["name"])

    async def watch(self, after: int, hear: Hear) -> None:
        pass_on = _across(hear)

        def relay() -> None:
            with suppress(OarlockError, OSError), closing(self._connect()) as connection:
                self._watching = connection
                connection.ask({"command": "watch", "session": self._place.id, "after": after})
                with suppress(OarlockError):
                    for request in self._requests_of_subagents():
                        pass_on(request)
                for event in connection.events():
                    pass_on(Event(**event))
            pass_on(None)

        threading.Thread(target=relay, daemon=True).start()

    async def close(self) -> None:
        """The session goes on without us."""
        if self._watching:
            with (
                suppress(OSError),
                socket.fromfd(self._watching.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as end,
            ):
                end.shutdown(socket.SHUT_RDWR)  # which wakes the thread that reads it
