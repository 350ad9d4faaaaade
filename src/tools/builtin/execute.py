"""execute."""

from __future__ import annotations

import signal
import time
from contextlib import closing
from typing import Annotated

import trio

from ...core.messages import Json
from ...sandbox.command_line import MAX_COMMAND_BYTES
from ..capture import Capture, LiveOutput
from ..tool import ToolContext, ToolError, ToolKind, ToolOutput, tool

DEFAULT_SECONDS = 300
MAX_SECONDS = 3600  # unless the policy has a limit of its own
_TIMEOUT_HELP = f"Seconds; {DEFAULT_SECONDS} by default, and at most {MAX_SECONDS}"


async def _preview(
    context: ToolContext, command: str, timeout: float | None = None, network: bool = False
) -> str:
    return command


@tool(ToolKind.EXECUTES, _preview)
async def execute(
    context: ToolContext,
    command: str,
    timeout: Annotated[float | None, _TIMEOUT_HELP] = None,
    network: Annotated[bool, "Ask the user to open the network for this one command"] = False,
) -> ToolOutput:
    """Run a bash command in the workspace. It has no stdin and no terminal. Each call is a new
    shell, but /tmp and background jobs last; send a job's output to a file to read it later."""
    if "\0" in command or (timeout is not None and timeout <= 0):
        raise ToolError(
            "command cannot hold NUL, and timeout must be more than 0.", "bad_arguments"
        )
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(
            "The command is over 128 kB. Write it to a script, and run that.", "bad_arguments"
        )
    sandbox = context.sandbox
    limits = sandbox.plan.policy.limits
    seconds = min(timeout or limits.seconds or DEFAULT_SECONDS, limits.seconds or MAX_SECONDS)
    capture = Capture(context.limit, context.logs, limits.log_bytes, as_screen=True)
    live = LiveOutput(context.show)

    async def on_output(stream: str, data: bytes) -> None:
        capture.add(data)
        live.add(stream, data)

    def report(*remarks: str) -> ToolOutput:
        text = "\n".join(filter(None, [capture.text().removesuffix("\n"), *remarks]))
        log = capture.log_path and str(capture.log_path)
        return ToolOutput(text or "(no output)", {"truncated": capture.truncated, "log_path": log})

    began = time.time()
    with closing(capture), closing(live):
        try:
            outcome = await sandbox.execute(
                [*sandbox.shell, command], on_output, timeout=seconds, host_network=network
            )
        except trio.Cancelled:
            context.keep(report())
            raise
        finally:
            context.known.record_command(command, began)
    ending, reason = "", None
    if outcome.timed_out:
        reason = "timeout"
        ending = f"[Stopped at its time limit of {seconds:g} s.]"
        if timeout and timeout > seconds:
            ending += "\n[No timeout can be longer. Run longer work in the background.]"
    elif outcome.signalled or _shell_reports_signal(outcome.exit_code, capture):
        ending, reason = f"[Killed by signal {outcome.exit_code - 128}.]", "signal"
    elif outcome.exit_code:
        ending = f"[Exit code {outcome.exit_code}.]"
    text, details, _ = report(ending, *(f"[Sandbox: {note}]" for note in outcome.notes))
    ended: Json = {"exit_code": outcome.exit_code, "termination_reason": reason}
    if outcome.notes:
        ended["denials"] = outcome.notes
    if ending:
        raise ToolError(text, reason or "exit_code", details | ended)
    return ToolOutput(text, details | ended)


def _shell_reports_signal(exit_code: int, capture: Capture) -> bool:
    """Return whether the shell outlived its last program, and said that a signal killed it."""
    number = exit_code - 128
    if not 0 < number < signal.SIGRTMIN:
        return False
    description = signal.strsignal(number)
    return description is not None and description in capture.text()[-1000:]
