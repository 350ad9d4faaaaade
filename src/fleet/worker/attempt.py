"""One task in a worker: its copy, its session, and the files that it leaves."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio
from attrs import asdict

from ...actors.event_bus import EventListener
from ...base.text import to_json
from ...core import records as r
from ...core.messages import Json
from ...core.model import Request
from ...core.projector import Usage
from ...runtime.builder import open_session
from ...runtime.services import RuntimeServices
from ...runtime.session import Session
from ...workspace.fs import remove_tree
from ...workspace.patch import Trees, write_patch
from ..directory_cache import SetupError, cannot_copy, discard
from ..output.results import writing
from ..output.trajectory import trajectory
from ..transport.job import Job, TaskSource
from .setup_cache import SetupCache

TASK_FILES = ("patch.diff", "trajectory.json", "verification.json")


class TaskRunner:
    def __init__(
        self,
        services: RuntimeServices,
        bases: SetupCache,
        isolates: bool,
        scratch: Path,
        out: Path,
        keep: bool,
    ) -> None:
        self._services, self._bases = services, bases
        self._isolates, self._scratch, self._out, self._keep = isolates, scratch, out, keep
        self._disk = trio.CapacityLimiter(2)

    async def run(
        self, job: Job, source: TaskSource, on_event: EventListener
    ) -> tuple[Json, list[r.Entry]]:
        """Raises OarlockError if the session could not begin."""
        began, copy = time.monotonic(), f"{self._scratch}/{job.spec.stored.id}"
        try:
            async with self._bases.copy_to(copy, source, job.setup) as base:
                trees = Trees(source.folder, base.workspace, copy, _mark(copy))
                at = source.at if self._isolates else copy
                spec = job.spec._replace(mapping=base.view(copy, at, job.secrets))
                entries: list[r.Entry] = []
                async with open_session(
                    self._services, spec, on_event=on_event, on_commit=entries.extend
                ) as live:
                    ending = await Session(live).prompt(job.prompt)
                result = job.result(ending.status) | asdict(ending) | {"session": spec.stored.id}
                result |= {"usage": _usage(entries), "seconds": round(time.monotonic() - began, 3)}
                if ending.status == "budget" and _was_kept_waiting(entries):
                    result["error_kind"] = "timeout"  # the provider's, and not the model's
                finish = partial(
                    self._finish, job, result, trees, live.plugins.last_request, entries
                )
                await trio.to_thread.run_sync(finish, limiter=self._disk)
                return result, entries
        except OSError as error:
            raise SetupError(cannot_copy(error)) from error
        finally:
            if os.path.lexists(copy):
                await discard(copy)

    def _finish(
        self, job: Job, result: Json, trees: Trees, request: Request, entries: list[r.Entry]
    ) -> None:
        folder = self._out / job.id
        write_records(folder, job, result, request, entries)
        with writing(folder):
            os.chmod(
                trees.copy, os.stat(trees.copy).st_mode | 0o700
            )  # the agent may have closed it
            with (folder / "patch.diff").open("wb") as file:
                if left_out := write_patch(file, trees, job.outputs):
                    result["left_out"] = left_out
            if self._keep:
                os.rename(trees.copy, folder / "workspace")
        remove_tree(trees.copy)


def write_records(
    folder: Path, job: Job, result: Json, request: Request, entries: Sequence[r.Entry]
) -> None:
    """All of a task's files, with an empty patch. Nothing of an earlier attempt's stays."""
    with writing(folder):
        if folder.exists():
            remove_tree(folder / "workspace")
            (folder / "verification.json").unlink(missing_ok=True)
        folder.mkdir(exist_ok=True)
        (folder / "patch.diff").write_bytes(b"")
        document = trajectory(result, job.prompt, request, entries)
        (folder / "trajectory.json").write_text(to_json(document), "utf-8")
        if checks := [e.record for e in entries if isinstance(e.record, r.Verified)]:
            (folder / "verification.json").write_text(to_json(asdict(checks[-1])), "utf-8")


def _usage(entries: Sequence[r.Entry]) -> Json:
    """Of every turn: `agent_end` has only the last one's."""
    usage = Usage()
    for entry in entries:
        usage.add(entry.record)
    return usage.describe()


def _was_kept_waiting(entries: Sequence[r.Entry]) -> bool:
    requests = [e.record for e in entries if isinstance(e.record, r.Retried | r.Replied)]
    return bool(requests) and isinstance(requests[-1], r.Retried)


def _mark(copy: str) -> int:
    """The file system's own idea of now."""
    os.chmod(copy, os.stat(copy).st_mode)
    return os.stat(copy).st_ctime_ns
