"""This tool offers the read-only `oarlock repo` commands. They run as a child, on the host."""

import glob
import os
import shlex
import subprocess
import sys
from typing import Annotated, Literal, assert_never

import trio

from ...base.folders import Folders
from ...sandbox.paths import within
from ..tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput

RepoCommand = Literal["check", "ledger", "gate list", "gate show", "manifest", "compare"]

_TIMEOUT_SECONDS = 300
_MAX_LINES = 60
# This says what each exit status of a command means. Any other is a failure.
_VERDICTS: dict[RepoCommand, dict[int, str]] = {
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
        command: RepoCommand,
        argument: Annotated[
            str | None, "gate show: a request's id. compare: a folder in the workspace"
        ] = None,
    ) -> ToolOutput:
        """Look at the state of `oarlock repo`, the user's gated repository upkeep, or hash the
        workspace's files. It changes and approves nothing. `check` lists the project's
        acceptance commands; run those with execute."""
        argument = argument or ""
        needs_argument = command in ("gate show", "compare")
        if needs_argument != bool(argument) or "\0" in argument:
            raise ToolError(
                "gate show and compare need an argument, and only they.", "bad_arguments"
            )
        words = ["repo", *command.split(), *_arguments_for(context, command, argument)]
        done = await _run_oarlock(words, folders)
        return _report(command, words, done, room=context.limit // 2)

    return Tool(repo, ToolKind.READS)


def _arguments_for(context: ToolContext, command: RepoCommand, argument: str) -> list[str]:
    in_workspace = ["-C", context.sandbox.plan.workspace]
    match command:
        case "gate list" | "ledger":
            return []
        case "gate show":
            return ["--", argument]
        case "check":
            return in_workspace
        case "manifest":
            return [*in_workspace, *_skip_hidden(context)]
        case "compare":
            copy = _folder_on_host(context, argument)
            return [*in_workspace, *_skip_hidden(context), "--inside", "--", copy]
        case _:
            assert_never(command)


def _skip_hidden(context: ToolContext) -> list[str]:
    """Return flags that leave out hidden files, since a digest would give a short secret away."""
    plan = context.sandbox.plan
    patterns = list(plan.policy.filesystem.hide)
    for guard in plan.guards():
        if guard.kind != "hide":
            continue
        path = plan.mapping.outside(guard.target)
        if within(path, plan.workspace):
            patterns.append(glob.escape(path))
    return [f"--skip={pattern}" for pattern in patterns]


def _folder_on_host(context: ToolContext, folder: str) -> str:
    plan = context.sandbox.plan
    path = plan.real_path(os.path.normpath(os.path.join(plan.mapping.at, folder)))
    if not within(os.path.realpath(path), plan.workspace):
        raise ToolError(f"{folder} is outside the workspace. Name a folder in it.", "denied")
    return path


async def _run_oarlock(words: list[str], folders: Folders) -> subprocess.CompletedProcess[bytes]:
    environment = dict(os.environ)
    if folders.config == folders.state:  # the runtime may have been given a home of its own
        environment["OARLOCK_HOME"] = str(folders.config)
    with trio.move_on_after(_TIMEOUT_SECONDS):
        return await trio.run_process(
            [sys.executable, "-P", "-m", "oarlock", *words],
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            cwd="/",  # so that nothing is imported from the workspace
            env=environment,
        )
    raise ToolError(f"It did not end in {_TIMEOUT_SECONDS} s.", "timeout")


def _report(
    command: RepoCommand, words: list[str], done: subprocess.CompletedProcess[bytes], room: int
) -> ToolOutput:
    """Return the verdict and the end of the output. Raise them as a ToolError for a failure."""
    verdict = _VERDICTS[command].get(done.returncode)
    if done.stderr and not done.stdout:  # an error also has the status 1, but prints only this
        verdict = None
    output = (done.stdout + done.stderr).decode(errors="replace").rstrip()
    lines = output.split("\n")
    tail = "\n".join(lines[-_MAX_LINES:])[-room:]
    is_cut = tail != output

    heading = [verdict or "The command failed.", f"$ {shlex.join(['oarlock', *words])}"]
    if is_cut:
        heading.append(f"[The end of {len(lines)} lines:]")
    text = "\n".join([*heading, tail])
    details = {"exit_code": done.returncode, "truncated": is_cut}
    if verdict is None:
        raise ToolError(text, details=details)
    return ToolOutput(text, details)
