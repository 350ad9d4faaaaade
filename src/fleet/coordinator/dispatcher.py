"""Seeing each run through: its source, a worker, another if that one is lost, and its result."""

from __future__ import annotations

import time

import trio

from ...base.errors import OarlockError, StoreError
from ...core.events import failure_to_start
from ...core.messages import Json
from ...core.model import Request
from ...runtime.embedded import EmbeddedModel
from ..directory_cache import SetupError
from ..output.results import Results
from ..request import BatchListener
from ..tasks.store import TaskStore
from ..tasks.task import Task
from ..transport.job import Job
from ..transport.rpc import ConnectionLostError
from ..worker.attempt import write_records
from .control import BatchControl, LiveTask
from .planner import Planner
from .pool import WorkerPool
from .schedule import Schedule, TaskRun
from .sources import Sources

_TRIES = 3  # on as many workers. A task may be what kills them
_WIND_DOWN_SECONDS = 10


class NeedsError(SetupError):
    kind = "needs"


class Dispatcher:
    def __init__(
        self,
        schedule: Schedule,
        spool: TaskStore,
        planner: Planner,
        embedded: EmbeddedModel,
        sources: Sources,
        pool: WorkerPool,
        relay: BatchControl,
        results: Results,
        report: BatchListener,
    ) -> None:
        self._schedule, self._spool, self._planner = schedule, spool, planner
        self._embedded, self._sources, self._pool = embedded, sources, pool
        self._relay, self._results, self._report = relay, results, report
        self._out = results.path.parent
        self._running = 0
        self._one_ended = trio.Event()

    async def run(self, jobs: int, stopping: trio.Event) -> None:
        async def heed() -> None:
            await stopping.wait()
            self._one_ended.set()
            for live in self._relay.live.values():
                live.abort()
            await trio.sleep(_WIND_DOWN_SECONDS)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(heed)
            while True:
                while self._running < jobs and not stopping.is_set():
                    if not (run := self._schedule.take()):
                        break
                    self._running += 1
                    nursery.start_soon(self._see_through, run, stopping)
                if not self._running:
                    break
                await self._one_ended.wait()
                self._one_ended = trio.Event()
            nursery.cancel_scope.cancel()

    async def _see_through(self, run: TaskRun, stopping: trio.Event) -> None:
        task, began = self._spool[run.task], time.monotonic()
        self._report.started(run.id)
        for tries_left in reversed(range(_TRIES)):
            job = await self._planner.job(run, task, self._prompt(run, task), self._embedded)
            with self._relay.open(job) as live:
                try:
                    result = None if stopping.is_set() else await self._try(run, task, live)
                except OarlockError as error:
                    if isinstance(error, ConnectionLostError) and live.is_aborted:
                        result = None
                    elif isinstance(error, ConnectionLostError) and tries_left:
                        continue
                    else:
                        result = await self._never_began(job, "failed", error, began)
            break
        if result is None and not stopping.is_set():
            result = await self._never_began(job, "cancelled", None, began)
        if result:
            self._results.append(result)
            self._schedule.ended(run)
        self._report.ended(run.id, result)
        self._running -= 1
        self._one_ended.set()

    async def _try(self, run: TaskRun, task: Task, live: LiveTask) -> Json | None:
        """None if it was aborted."""
        for need in self._schedule.needs(run):
            if (status := self._results[need.id]["status"]) != "completed":
                raise NeedsError(f"it needs {need.id}, whose status is {status}. Mend that first.")
        with live.preparing:
            job = await self._planner.with_check_files(live.job, task)
            async with self._sources.borrow(task) as source, self._pool.place() as link:
                live.link = link
                result: Json | None = await link.call("run", job, source)
                return result
        return None

    def _prompt(self, run: TaskRun, task: Task) -> str:
        answers = [
            f"The answer of the task {need.task}, which came before this one:\n"
            + self._results[need.id]["text"]
            for need in self._schedule.needs(run)
        ]
        return "\n\n".join([task.prompt, *answers, *self._relay.steers_of(run.id)])

    async def _never_began(
        self, job: Job, status: str, error: OarlockError | None, began: float
    ) -> Json:
        if error and error.kind == StoreError.kind:  # a full disk would fail every task
            raise StoreError(str(error))
        result = job.result(status, error) | {"seconds": round(time.monotonic() - began, 3)}
        write_records(self._out / job.id, job, result, Request("", ()), [])
        if error:
            event = failure_to_start(error, time.time(), job.id)
            await self._pool.on_events(f"{event.to_json()}\n".encode())
        return result
