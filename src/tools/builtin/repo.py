"""The read-only `oarlock repo` commands, as one tool. They run as a child, on the host."""

import glob
import os
import shlex
import subprocess
import sys
from typing import Annotated, Literal

import trio

from ...base.folders import Folders
from ...sandbox.paths import within
from ..tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput

_SECONDS = 300
_LINES = 60
# By command, then by exit status.
_VERDICTS = {
    "check": {0: "No problem was found.", 1: "There is a problem."},
    "ledger": {
        0: "The trial is complete and clean.",
        5: "The trial is not yet complete.",
        1: "The trial had a fault.",
    },
    "gate list": {0: "These are the open requests. Only a person can decide them."},
    "gate show": {0: "This is the request.", 1: "The request was changed after it was stored."},
    "manifest": {0: "The manifest was made."},
    "compare": {0: "The copy matches.", 1: "Files of the copy are missing or changed."},
}


def repo_tool(folders: Folders) -> Tool:
    async def repo(
        context: ToolContext,
        command: Literal["check", "ledger", "gate list", "gate show", "manifest", "compare"],
        argument: Annotated[
            str | None, "gate show: a request's id. compare: a folder in the workspace"
        ] = None,
    ) -> ToolOutput:
        """Look at the state of `oarlock repo`, the user's gated repository upkeep, or hash the
        workspace's files. It changes and approves nothing. `check` lists the project's
        acceptance commands; run those with execute."""
        if (command in ("gate show", "compare")) != bool(argument) or "\0" in (argument or ""):
            raise ToolError(
                "gate show and compare need an argument, and only they.", "bad_arguments"
            )
        words = ["repo", *command.split(), *_arguments(context, command, argument or "")]
        environment = dict(os.environ)
        if folders.config == folders.state:  # the runtime may have been given a home of its own
            environment["OARLOCK_HOME"] = str(folders.config)
        with trio.move_on_after(_SECONDS) as scope:
            done = await trio.run_process(
                [sys.executable, "-P", "-m", "oarlock", *words],
                stdin=subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                cwd="/",  # so that nothing is imported from the workspace
                env=environment,
            )
        if scope.cancelled_caught:
            raise ToolError(f"It did not end in {_SECONDS} s.", "timeout")
        # An error also has the status 1, and prints nothing but its complaint.
        is_error = done.stderr and not done.stdout
        verdict = None if is_error else _VERDICTS[command].get(done.returncode)
        lines = (done.stdout + done.stderr).decode(errors="replace").rstrip().split("\n")
        tail = "\n".join(lines[-_LINES:])[-context.limit // 2 :]
        cut = tail != "\n".join(lines)
        text = (
            f"{verdict or 'The command failed.'}\n$ {shlex.join(['oarlock', *words])}\n"
            + f"[The end of {len(lines)} lines:]\n" * cut
            + tail
        )
        details = {"exit_code": done.returncode, "truncated": cut}
        if not verdict:
            raise ToolError(text, details=details)
        return ToolOutput(text, details)

    return Tool(repo, ToolKind.READS)


def _arguments(context: ToolContext, command: str, argument: str) -> list[str]:
    plan = context.sandbox.plan
    if command == "gate show":
        return ["--", argument]
    if command in ("gate list", "ledger"):
        return []
    words = ["-C", plan.workspace]
    if command != "check":  # a digest would give a short secret away
        hidden = (plan.view.outside(m.target) for m in plan.guards() if m.kind == "hide")
        here = [glob.escape(path) for path in hidden if within(path, plan.workspace)]
        words += [f"--skip={pattern}" for pattern in (*plan.policy.filesystem.hide, *here)]
    if command == "compare":
        copy = plan.real_path(os.path.normpath(os.path.join(plan.view.at, argument)))
        if not within(os.path.realpath(copy), plan.workspace):
            raise ToolError(f"{argument} is outside the workspace. Name a folder in it.", "denied")
        words += ["--inside", "--", copy]
    return words
