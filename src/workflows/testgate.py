"""The test gate: commands on a fresh copy, set up as a batch's task is, with no model."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from ..base.globs import compile_glob
from ..fleet.coordinator.sources import Sources
from ..fleet.tasks.task import Task
from ..fleet.transport.job import TaskSetup
from ..fleet.worker.setup_cache import SetupCache
from ..runtime.services import open_services
from ..sandbox.api import Sandbox
from ..sandbox.backends.registry import choose_backend
from ..sandbox.policy.definition import load_policy
from ..verification.check_runner import DEFAULT_SECONDS
from .context import RepoRun
from .quoting import fenced, last_lines
from .settings import RepoProject

_TESTS = compile_glob(
    "{**/{test,tests,spec,specs,__tests__,testdata}/**,"
    "**/{test_*,*_test.*,*_tests.*,*_spec.*,*.test.*,*.spec.*,*Test.*,*Tests.*,test.*,tests.*}}"
)


class GateTestResult(NamedTuple):
    command: str
    exit_code: int | None  # None if it ran out of time
    output: str  # its last lines

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def verdict(self) -> str:
        if self.exit_code is None:
            return "timed out"
        return "passed" if self.passed else f"failed with exit status {self.exit_code}"


def tests_among(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if _TESTS.fullmatch(path)]


def as_one_command(commands: Sequence[str]) -> str:
    return "\n".join(
        f"printf '$ %s\\n' {shlex.quote(command)}\n(eval {shlex.quote(command)}) || exit"
        for command in commands
    )


def described(outcomes: Sequence[GateTestResult]) -> str:
    return "\n\n".join(
        fenced(f"$ {one.command}\n{one.output}".rstrip() + f"\n[{one.verdict}]") for one in outcomes
    )


async def run_on_commit(
    work: RepoRun, project: RepoProject, store: Path, commit: str, protect: Sequence[str] = ()
) -> list[GateTestResult]:
    source = Task(id="gate", prompt="", repo=str(store), ref=commit)
    return await _run(work, project, source, protect)


async def run_on_folder(work: RepoRun, project: RepoProject, folder: str) -> list[GateTestResult]:
    return await _run(work, project, Task(id="gate", prompt="", workspace=folder), ())


async def _run(
    work: RepoRun, project: RepoProject, task: Task, protect: Sequence[str]
) -> list[GateTestResult]:
    """Raises an OarlockError if no sandbox starts, or setup fails."""
    await work.heed_pause()
    folders, backend = work.desk.folders, await choose_backend("auto")
    policy = evolve(load_policy(project.policy), protect=tuple(protect))
    setup = None
    if project.setup:
        setup = TaskSetup(project.setup, load_policy(project.setup_policy or project.policy))
    scratch = Path(tempfile.mkdtemp(dir=work.scratch)).resolve()
    own, copy, outcomes = {str(path.resolve()) for path in folders}, f"{scratch}/copy", []
    async with (
        open_services(folders, work.desk.tell) as services,
        Sources(scratch, "", own).borrow(task) as source,
        SetupCache(services, backend, folders.cache, scratch).copy_to(copy, source, setup) as base,
        services.open_sandbox(backend, policy, base.view(copy, source.at, ())) as warm,
    ):
        for command in project.commands:
            seconds = policy.limits.seconds or DEFAULT_SECONDS
            done = await Sandbox(warm).run(f"exec 2>&1\n{command}", timeout=seconds)
            output = last_lines("\n".join([(done.stdout + done.stderr).rstrip(), *done.denials]))
            outcomes.append(
                GateTestResult(command, None if done.timed_out else done.exit_code, output)
            )
    return outcomes
