"""This module runs a check in an open sandbox: a command, Python source, or a checker function."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import trio

from ..base.errors import OarlockError
from ..base.text import one_line
from ..core.check import Check, PythonCheck, Verdict
from ..sandbox.api import Sandbox
from ..sandbox.command import Stdio
from ..sandbox.inside import syscalls
from ..sandbox.warm import WarmSandbox
from ..tools.capture import Capture

_EVIDENCE_BYTES = 12_000
_PYTHON_CHECK = Path(__file__).with_name("python_check.py")


class CheckOutcome(NamedTuple):
    verdict: Verdict
    exit_code: int | None = None  # a checker function has none


async def execute_check(check: Check, sandbox: WarmSandbox, seconds: float) -> CheckOutcome:
    """Raises OarlockError if the check gives no verdict."""
    if not isinstance(check.run, str):
        return CheckOutcome(await _call_checker(check.run, sandbox, seconds))
    if isinstance(check, PythonCheck):
        argv = ["python3", "-c", _PYTHON_CHECK.read_text()]
        return await _run_command(argv, check.run, sandbox, seconds)
    return await _run_command([*sandbox.shell, check.run], "", sandbox, seconds)


async def _run_command(
    argv: list[str], stdin: str, sandbox: WarmSandbox, seconds: float
) -> CheckOutcome:
    capture = Capture(_EVIDENCE_BYTES, None, 0, as_screen=True)

    async def on_output(stream: str, data: bytes) -> None:
        capture.add(data)

    with open(syscalls.memfd_create("stdin"), "w+b", buffering=0) as file:
        os.pwrite(file.fileno(), stdin.encode(), 0)
        stdio = Stdio(stdin=file.fileno())
        outcome = await sandbox.execute(argv, on_output, timeout=seconds, stdio=stdio)

    lines = [capture.text().rstrip()]
    if outcome.timed_out:
        lines.append(_timed_out(seconds))
    else:
        lines.append(f"[Exit code {outcome.exit_code}.]")
    lines += [f"[Sandbox: {note}]" for note in outcome.notes]
    passed = outcome.exit_code == 0 and not outcome.timed_out
    return CheckOutcome(Verdict(passed, "\n".join(lines)), outcome.exit_code)


async def _call_checker(
    checker: Callable[[Sandbox], Awaitable[object]], sandbox: WarmSandbox, seconds: float
) -> Verdict:
    returned: object = Verdict(False, _timed_out(seconds))
    with trio.move_on_after(seconds):
        try:
            returned = await checker(Sandbox(sandbox))
        except Exception as error:
            raise OarlockError(f"the checker raised {one_line(repr(error))}") from error
    if isinstance(returned, Verdict):
        return returned
    if isinstance(returned, bool):
        return Verdict(returned)
    raise OarlockError(f"the checker returned {returned!r:.60}. Return a bool or a Verdict.")


def _timed_out(seconds: float) -> str:
    return f"[Stopped at its time limit of {seconds:g} s.]"
