"""This module tries a user's own command in a sandbox, and tells a denial from a mistake."""

from __future__ import annotations

import os
import shlex
from typing import Literal, NamedTuple

from ...base.text import one_line
from ..api import Completed, Sandbox
from ..warm import WarmSandbox

_DEFAULT_SECONDS = 60
_NOT_FOUND_STATUS = 127


class PolicyTestResult(NamedTuple):
    outcome: Literal["allowed", "denied", "error"]
    detail: str


async def try_command(warm: WarmSandbox, command: str) -> PolicyTestResult:
    """Run `command`. A syntax error or a missing program is an error, and never a denial."""
    sandbox = Sandbox(warm)
    shell = warm.shell[0]
    syntax_check = await sandbox.run([shell, "-n", "-c", command])
    if syntax_check.exit_code != 0:
        return PolicyTestResult("error", one_line(syntax_check.stderr))

    log = f"/tmp/oarlock-missing-{os.urandom(6).hex()}"
    script = _logging_missing_programs(command, shell, log)
    policy_seconds = warm.plan.policy.limits.seconds
    completed = await sandbox.run(script, timeout=policy_seconds or _DEFAULT_SECONDS)
    logged = await sandbox.run(f"[ -e {log} ] && cat {log} && rm {log}")

    if logged.stdout:
        return PolicyTestResult("error", f"command not found: {logged.stdout.splitlines()[0]}")
    if completed.exit_code == _NOT_FOUND_STATUS:
        return PolicyTestResult("error", f"command not found: {one_line(completed.stderr)}")
    if completed.timed_out and not policy_seconds:
        return PolicyTestResult("error", f"it did not end in {_DEFAULT_SECONDS} s")
    return _allowed_or_denied(completed)


def _logging_missing_programs(command: str, shell: str, log: str) -> str:
    """Return a script that runs `command`, and names each program that is missing in `log`.

    This finds one even in a pipeline, or with its stderr thrown away.
    """
    status = _NOT_FOUND_STATUS
    lines = [f'command_not_found_handle() {{ echo "$1" >>{log}; return {status}; }}']
    if shell == "bash":  # a program that is named by its path does not go through that handler
        all_found = f'[[ " ${{PIPESTATUS[*]}} " != *" {status} "* ]]'
        check = f'{all_found} || echo "(status {status})" >>{log}'
        lines.append(f"trap {shlex.quote(check)} DEBUG EXIT")
    # The final `exit` lets the trap see the last pipeline before the shell's `eval` returns.
    lines += [command, "", "exit"]
    return "\n".join(lines)


def _allowed_or_denied(completed: Completed) -> PolicyTestResult:
    if completed.denials:
        detail = one_line(" ".join(completed.denials))
    else:
        detail = one_line(f"exit code {completed.exit_code} {completed.stderr}")

    if completed.exit_code == 0 and not completed.timed_out:
        return PolicyTestResult("allowed", detail)
    if completed.denials:
        return PolicyTestResult("denied", detail)
    return PolicyTestResult("denied", f"it failed, but no denial was seen: {detail}")
