"""Trying a user's own command in a sandbox, and telling a denial from a mistake."""

from __future__ import annotations

import os
import shlex
from typing import NamedTuple

from ...base.text import one_line
from ..api import Sandbox
from ..warm import WarmSandbox

TRIAL_SECONDS = 60


class PolicyTestResult(NamedTuple):
    outcome: str  # "allowed", "denied" or "error"
    detail: str


async def try_command(warm: WarmSandbox, command: str) -> PolicyTestResult:
    sandbox = Sandbox(warm)
    parsed = await sandbox.run([warm.shell[0], "-n", "-c", command])
    if parsed.exit_code:
        return PolicyTestResult("error", one_line(parsed.stderr))
    # A missing program is caught even in a pipeline, or with its stderr thrown away.
    marker = f"/tmp/oarlock-missing-{os.urandom(6).hex()}"
    handler = f'command_not_found_handle() {{ echo "$1" >>{marker}; return 127; }}\n'
    if warm.shell[0] == "bash":  # a missing path does not go through that handler
        check = f'[[ " ${{PIPESTATUS[*]}} " != *" 127 "* ]] || echo "(status 127)" >>{marker}'
        handler += f"trap {shlex.quote(check)} DEBUG EXIT\n"
    limit = warm.plan.policy.limits.seconds
    # The final `exit` lets the trap see the last pipeline before the shell's `eval` returns.
    done = await sandbox.run(f"{handler}{command}\n\nexit", timeout=limit or TRIAL_SECONDS)
    missing = await sandbox.run(f"[ -e {marker} ] && cat {marker} && rm {marker}")
    if missing.stdout:
        return PolicyTestResult("error", f"command not found: {missing.stdout.splitlines()[0]}")
    detail = one_line(" ".join(done.denials) or f"exit code {done.exit_code} {done.stderr}")
    if done.exit_code == 127:
        return PolicyTestResult("error", f"command not found: {one_line(done.stderr)}")
    if done.timed_out and not limit:
        return PolicyTestResult("error", f"it did not end in {TRIAL_SECONDS} s")
    if not (done.exit_code or done.timed_out):
        return PolicyTestResult("allowed", detail)
    return PolicyTestResult(
        "denied", detail if done.denials else f"it failed, but no denial was seen: {detail}"
    )
