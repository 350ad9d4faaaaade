"""A batch from start to end: it checks the tasks, hands them out, and records how they end."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from .. import __version__
from ..base.errors import ConfigError, ungrouped
from ..base.folders import Folders
from ..base.text import count, to_json
from ..config.settings import load_settings
from ..control.server import ControlServer
from ..core.messages import Json
from ..runtime.choices import backend_for
from ..runtime.embedded import EmbeddedModel
from ..sandbox.paths import within
from ..sandbox.warm import real_workspace
from .coordinator.control import BatchControl
from .coordinator.dispatcher import Dispatcher
from .coordinator.engines import Engine, ProcessEngine
from .coordinator.planner import Planner
from .coordinator.pool import WorkerPool, descriptors_for
from .coordinator.schedule import Schedule, variants
from .coordinator.sources import Sources
from .output.folder import hold_folder
from .output.results import Results, writing
from .output.summary import by_model, outcome_of, write_predictions
from .request import BatchListener, BatchRequest
from .tasks.store import TaskStore
from .tasks.task import Task
from .transport.job import STATE, WorkerConfig

_COMMANDS_A_CORE = 4
_MAX_NOTICES = 30


class BatchResult(NamedTuple):
    summary: Json
    is_done: bool  # every run has completed


class Batch:
    """Making one reads the configuration. Every method raises ConfigError for bad input."""

    def __init__(self, request: BatchRequest, report: BatchListener) -> None:
        self._request, self._report = request, report
        self._out = request.out.resolve()
        self._noticed: set[str] = set()
        self._folders = Folders.find()
        self._workspace = real_workspace(request.options.workspace or ".")
        settings = load_settings(self._folders, self._workspace)
        for notice in settings.notices:
            self._notify(notice)
        self._planner = Planner(request, settings, self._workspace, self._notify)
        self._matrix = variants(request.models, request.repeat)
        self._spool = TaskStore()
        self.stopping = trio.Event()  # set it to cancel what runs, and leave the rest for later

    def close(self) -> None:
        self._spool.close()

    async def check(self) -> tuple[int, int]:
        """Read the tasks, without a model. Returns their number and that of their runs."""
        request, spool = self._request, self._spool
        await self._planner.look_up_models()
        if unknown := await spool.fill(request.tasks, self._check_task):
            self._notify(f"These fields are not Oarlock's, and are ignored: {sorted(unknown)}")
        schedule = Schedule(spool, self._matrix, ())
        schedule.require_unique_ids()
        if request.engine == "local":
            await backend_for(request.options)
        if request.options.output_schema is not None:
            from ..verification.answer_schema import AnswerSchema

            AnswerSchema(request.options.output_schema)
        if request.options.sandbox == "none":
            self._notify(
                "With no sandbox, nothing is hidden and a copy has a path of its own. A venv in it "
                "still runs the original's code: make one with setup."
            )
        return len(spool.ids), schedule.total

    async def _check_task(self, task: Task) -> None:
        original = task.original(self._workspace)
        if original and within(original, str(self._out)):
            raise ConfigError(
                f"its workspace, {original}, is in --out; choose a new folder for that"
            )
        is_unsaid = original and not (task.workspace or self._request.options.workspace)
        if is_unsaid and within(os.path.realpath(Path.home()), self._workspace):
            raise ConfigError(
                f"it would copy all of {original}; give workspace, repo, inputs or -C"
            )
        await self._planner.check(task)

    async def run(self) -> BatchResult:
        """After `check`."""
        request, began = self._request, time.monotonic()
        async with hold_folder(self._out) as lock:
            results = Results(self._out)
            results.load(self._is_retried)
            self._mention_stale(results)
            schedule = Schedule(self._spool, self._matrix, results.offsets)
            self._report.began(schedule.total, schedule.left)
            if schedule.left:
                async with self._engine(lock) as engine:
                    await self._dispatch(engine, schedule, results)
            summary = {"models": by_model(self._ours(results)), "unfinished": schedule.left}
            summary["wall_seconds"] = round(time.monotonic() - began, 3)
            with writing(path := self._out / "summary.json"):
                path.write_text(to_json(summary) + "\n", "utf-8")
            for variant in self._matrix if request.predictions else ():
                assert request.predictions
                ours = self._ours(results)
                write_predictions(ours, self._out, request.predictions, variant.suffix)
            is_done = all(result["status"] == "completed" for result in self._ours(results))
        return BatchResult(summary, is_done and not schedule.left)

    def _ours(self, results: Results) -> Iterator[Json]:
        """The folder may also have results of tasks that are no longer asked for."""
        suffixes = {variant.suffix for variant in self._matrix}
        for result in results:
            task = result["task"]
            if task in self._spool.ids and result["id"].removeprefix(task) in suffixes:
                yield result

    def _is_retried(self, result: Json) -> bool:
        if self._request.retry_failed:
            return bool(result["status"] != "completed")
        return self._request.retry_errors and outcome_of(result) not in ("passed", "failed")

    def _mention_stale(self, results: Results) -> None:
        asked, edited = self._request.models, []
        for result in self._ours(results):
            task = self._spool[result["task"]]
            edited += [result["id"]] * (result.get("task_digest", task.digest) != task.digest)
            if len(asked) == 1 and result["model"] != asked[0] and not task.model:
                self._notify(
                    f"Tasks that {result['model']} has finished are not run again with {asked[0]}. "
                    "For that, choose another --out."
                )
        if edited:
            self._notify(
                f"The task has changed since {count(len(edited), 'run')} ended, {edited[0]} first. "
                f"To run one again, remove its line from {results.path}."
            )

    @contextlib.asynccontextmanager
    async def _engine(self, lock: int) -> AsyncIterator[Engine]:
        if self._request.engine == "local":
            yield ProcessEngine(lock)
            return
        from .coordinator.ray_engine import RayEngine

        with contextlib.closing(RayEngine()) as ray:
            yield ray

    async def _dispatch(self, engine: Engine, schedule: Schedule, results: Results) -> None:
        request, out, state = self._request, self._out, self._out / STATE
        jobs = min(request.jobs, schedule.left)
        commands = request.commands or engine.cores * _COMMANDS_A_CORE
        terms = WorkerConfig(
            __version__, request.options.sandbox, commands, request.keep, None, None
        )
        if engine.shares_disk:
            terms = terms._replace(out=out, folders=self._folders._replace(state=state))
            self._mention_limit(-(-jobs // engine.cores), commands)
        secrets = {str(out), os.path.realpath(request.tasks), *self._spool.check_folders}
        secrets.update(str(path.resolve()) for path in [request.predictions] if path)
        self._planner.secrets = tuple(path for path in secrets if not within(path, "/proc"))
        sources = Sources(state / "scratch", self._workspace, secrets | self._own_files())
        relay = BatchControl(request.options.name or out.name, out, schedule, self.stopping.set)

        async def on_events(lines: bytes) -> None:
            relay.publish(lines)
            if request.events:
                await self._report.events(lines)

        pool = relay.pool = WorkerPool(engine, out, self._notify, on_events)
        if request.events:
            pool.want_events()
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pool.run, terms, jobs)
                control = ControlServer(relay.handle)
                await nursery.start(control.serve, self._folders.state)
                embedded = EmbeddedModel(nursery, self._folders.cache, self._notify)
                parts = (self._spool, self._planner, embedded, sources, pool, relay, results)
                await Dispatcher(schedule, *parts, self._report).run(jobs, self.stopping)
                relay.close()
                await control.close()
                nursery.cancel_scope.cancel()

    def _own_files(self) -> set[str]:
        named = Path(os.environ.get("OARLOCK_CONFIG") or self._folders.config).expanduser()
        return {os.path.realpath(path) for path in (*self._folders, *Folders.usual(), named)}

    def _mention_limit(self, runs: int, commands: int) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < descriptors_for(runs, commands) and soft < hard:
            self._notify(f"The limit of {count(soft, 'descriptor')} is raised to {hard:,}.")

    def _notify(self, text: str) -> None:
        """Each task would say the same."""
        if text not in self._noticed and len(self._noticed) < _MAX_NOTICES:
            self._noticed.add(text)
            self._report.notice(text)
