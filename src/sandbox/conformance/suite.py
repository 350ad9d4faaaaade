"""Running the built-in checks and a policy's own tests, on each backend."""

from __future__ import annotations

import os
import resource
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from ...base.errors import ungrouped
from ...base.folders import Folders
from ...base.text import one_line
from ..backends.registry import Backend
from ..policy.definition import Policy, PolicyTest
from ..report.policy_test import try_command
from ..warm import open_warm
from . import filesystem, network, processes
from .harness import ConformanceCheck, FailedError, Harness, SkippedError

BUILT_IN = (*filesystem.CHECKS, *processes.CHECKS, *network.CHECKS)
_AT_ONCE = 6


class CheckResult(NamedTuple):
    check: str
    backend: str
    status: str  # "pass", "fail", "error" or "skip"
    detail: str
    seconds: float


@contextmanager
def planted() -> Iterator[None]:
    """A secret and a descriptor that no launcher may pass on. Enter before any has started."""
    os.environ[processes.SECRET_NAME] = "CANARY"
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))  # for 200 at once
    with open(os.devnull) as stray:
        os.set_inheritable(stray.fileno(), True)
        yield


async def run_suite(
    backends: Sequence[Backend], policy: Policy, workspace: str, full: bool
) -> list[CheckResult]:
    trio.socket.set_custom_hostname_resolver(network.Resolver())
    checks = [check for check in BUILT_IN if full or not check.slow]
    findings: dict[tuple[int, int], CheckResult] = {}
    slots = trio.Semaphore(_AT_ONCE)

    async def run(row: int, column: int, check: ConformanceCheck, backend: Backend) -> None:
        async with slots:
            work = partial(_in_lab, check, backend, Path(scratch).resolve())
            findings[row, column] = await _finding(check.name, backend, work)

    with tempfile.TemporaryDirectory(prefix="oarlock-check-") as scratch:
        async with trio.open_nursery() as nursery:
            for row, check in enumerate(checks):
                for column, backend in enumerate(backends):
                    nursery.start_soon(run, row, column, check, backend)
    trio.socket.set_custom_hostname_resolver(None)

    own = [
        await _finding(
            f"policy: {test.name}", backend, partial(_own, test, backend, policy, workspace)
        )
        for test in policy.tests
        for backend in backends
    ]
    return [finding for _, finding in sorted(findings.items())] + own


async def _in_lab(check: ConformanceCheck, backend: Backend, scratch: Path) -> None:
    with ungrouped():
        async with trio.open_nursery() as nursery:
            await check.run(Harness(backend, scratch, nursery))
            nursery.cancel_scope.cancel()


async def _own(test: PolicyTest, backend: Backend, policy: Policy, workspace: str) -> str:
    async with open_warm(backend, policy, workspace, Folders.find()) as warm:
        outcome, detail = await try_command(warm, test.run)
    if outcome == "error":
        raise ValueError(detail)
    if outcome != test.expect:
        raise FailedError(f"expected {test.expect}, but it was {outcome}: {detail}")
    return detail if outcome == "denied" else ""  # so that a person can see it is the right reason


async def _finding(
    name: str, backend: Backend, work: Callable[[], Awaitable[str | None]]
) -> CheckResult:
    began, status, detail = time.monotonic(), "pass", ""
    try:
        detail = await work() or ""
    except Exception as error:
        status = {FailedError: "fail", SkippedError: "skip"}.get(type(error), "error")
        detail = one_line(str(error) or repr(error), 500)
    return CheckResult(name, backend.name, status, detail, round(time.monotonic() - began, 3))
