"""A worker process: it runs tasks for the batch at the other end of its stdin, and ends with it."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import resource
import socket
import sys
from collections.abc import AsyncIterator
from functools import partial

import trio

from ... import __version__
from ...base.errors import OarlockError, RefusedError
from ...base.folders import private_folder
from ...control.lines import reply_to
from ...core.events import Event
from ...core.messages import Json
from ...runtime.commands import CommandHandler
from ...runtime.services import open_services
from ...sandbox.backends import forkserver
from ...sandbox.backends.registry import choose_backend
from ..transport.job import STATE, Job, TaskSource, WorkerConfig
from ..transport.remote_files import RemoteFiles
from ..transport.rpc import ConnectionLostError, RpcChannel
from .attempt import TaskRunner
from .outbox import Outbox
from .setup_cache import SetupCache

_LATE_READER_SECONDS = 10


class Worker:
    """Its public methods are what the batch calls."""

    def __init__(self, link: RpcChannel, nursery: trio.Nursery) -> None:
        self.running: dict[str, trio.CancelScope] = {}  # by session
        self.away: RemoteFiles | None = None
        self._link = link
        self._nursery = nursery
        self._outbox = Outbox(link)
        self._watchers: dict[str, dict[int, AsyncIterator[Event]]] = {}  # by session
        self._numbers = itertools.count()

    async def begin(self, terms: WorkerConfig) -> int:
        """Returns how many descriptors it may have."""
        if terms.version != __version__:
            raise OarlockError(f"it has Oarlock {__version__}. Install {terms.version} there.")
        await self._nursery.start(self._keep_runtime, terms)
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    async def _keep_runtime(self, terms: WorkerConfig, task_status: trio.TaskStatus[None]) -> None:
        backend, out, folders = await choose_backend(terms.sandbox), terms.out, terms.folders
        if not (out and folders):
            self.away = RemoteFiles(self._link)
            out, folders = self.away.out, self.away.folders
        scratch = private_folder(out / STATE / "scratch")
        notify, slots = partial(self._link.tell, "notice"), trio.Semaphore(terms.commands)
        async with open_services(folders, notify, slots) as services:
            bases = SetupCache(services, backend, folders.cache, scratch)
            self._attempts = TaskRunner(services, bases, backend.isolates, scratch, out, terms.keep)
            self._commands, self._pacers = (
                CommandHandler(services.supervisor.sessions),
                services.rate_limiters,
            )
            self._pacers.on_hold = partial(self._link.tell, "hold")
            services.nursery.start_soon(self._send_events)
            task_status.started()
            await trio.sleep_forever()

    async def _send_events(self) -> None:
        with contextlib.suppress(ConnectionLostError):
            await self._outbox.run()

    async def run(self, job: Job, source: TaskSource) -> Json | None:
        """None if it was aborted."""
        on_event = partial(self._outbox.add, job.id)
        session, result = job.spec.stored.id, None
        scope = self.running[session] = trio.CancelScope()
        try:
            with scope:
                fetched = self.away.fetch(source) if self.away else contextlib.nullcontext(source)
                async with fetched as here:
                    result, entries = await self._attempts.run(job, here, on_event)
                if self.away:
                    await self.away.send_home(job, entries)
        finally:
            del self.running[session]
            if session in self._watchers:
                self._nursery.start_soon(self._forget_watchers, session)
        await self._outbox.drained()
        return None if scope.cancelled_caught else result

    async def abort(self, session: str) -> None:
        if scope := self.running.get(session):
            scope.cancel()

    async def hold(self, provider: str, seconds: float) -> None:
        self._pacers[provider].hold(seconds)

    async def send_events(self) -> None:
        self._outbox.is_wanted = True

    async def handle(self, command: Json, session: str = "") -> Json:
        """As the control socket would. `watch` gives a number for `next_event`, under the task."""
        outcome = await self._commands.handle(command)
        if outcome.events is None:
            return await reply_to(outcome)
        self._watchers.setdefault(session, {})[number := next(self._numbers)] = outcome.events
        return {"watcher": number}

    async def next_event(self, session: str, watcher: int) -> Event | None:
        if session not in self._watchers:
            raise RefusedError("the task has ended")
        return await anext(self._watchers[session][watcher], None)

    async def _forget_watchers(self, session: str) -> None:
        await trio.sleep(_LATE_READER_SECONDS)
        del self._watchers[session]


async def _serve(connection: socket.socket) -> None:
    link = RpcChannel(trio.SocketStream(trio.socket.from_stdlib_socket(connection)))
    async with trio.open_nursery() as nursery:
        worker = Worker(link, nursery)
        await link.serve(worker, nursery)
        if worker.away:
            worker.away.remove()
        if worker.running:  # the batch was killed. The journal is whole, and sandboxes end with us
            os._exit(1)
        nursery.cancel_scope.cancel()


def main() -> None:
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in map(int, sys.argv[1:]):  # the batch's lock, which lasts while we do
        os.set_inheritable(descriptor, False)
    forkserver.connection()  # first, so that commands keep the usual limit on descriptors
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.freeze()
    # Collections are long with a thousand live sessions. But an ended one is old by then, so
    # full ones must still come every few hundred tasks.
    gc.set_threshold(20_000, 3, 1)
    gc.enable()
    trio.run(_serve, connection)
    os._exit(0)
