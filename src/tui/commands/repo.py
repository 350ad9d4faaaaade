"""This module has /repo, which runs `oarlock repo` as a child process.

So both are the same code, and no forge's token ever enters the UI's process.
"""

from __future__ import annotations

import asyncio
import shlex
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress

from ...base.errors import RefusedError
from ..display import Display
from ..render.blocks import NoteBlock
from ..render.styles import GOOD, WARNING
from .context import CommandContext

_SUBCOMMANDS = (
    "triage",
    "triage --all",
    "fix",
    "refine",
    "new",
    "scout",
    "check",
    "rescue",
    "ledger",
    "gate list",
    "gate show",
    "gate approve",
    "gate reject",
    "manifest",
    "compare",
    "stop",
)
_MAX_LINE_BYTES = 16 * 1024 * 1024

_running: set[Process] = set()


def list_subcommands(context: CommandContext, typed: str) -> list[str]:
    return [subcommand for subcommand in _SUBCOMMANDS if subcommand.startswith(typed)]


async def repo(context: CommandContext, typed: str) -> None:
    try:
        arguments = shlex.split(typed)
    except ValueError:
        raise RefusedError("a quote is left open. Write the words as for a shell.") from None
    if arguments[:1] == ["login"]:
        raise RefusedError("a token is not typed here. Run `oarlock repo login` in a shell.")
    if arguments == ["stop"]:
        _stop_all()
    else:
        # It runs beside the conversation, because a fix takes minutes.
        context.display.spawn(_run(context.display, arguments, context.conversation.workspace))


def _stop_all() -> None:
    if not _running:
        raise RefusedError("no /repo command is running, so there is nothing to stop")
    for process in _running:
        _terminate(process)


async def _run(display: Display, arguments: list[str], workspace: str) -> None:
    command = [sys.executable, "-P", "-m", "oarlock", "repo", *arguments]
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        cwd=workspace,
        start_new_session=True,  # the terminal belongs to the UI
        limit=_MAX_LINE_BYTES,
    )
    assert process.stdout
    assert process.stderr

    _running.add(process)
    try:
        progress = _show_progress(display, process.stderr)
        output, _ = await asyncio.gather(process.stdout.read(), progress)
        status = await process.wait()
    finally:
        _running.discard(process)
        _terminate(process)

    if output:
        display.add(NoteBlock(output.decode(errors="replace").rstrip(), style=""))
    name = " ".join(["/repo", *arguments[:2]])
    if status == 0:
        display.add(NoteBlock(f"{name} is done.", GOOD, blank_line_above=False))
    else:
        text = f"{name} ended with status {status}."
        display.add(NoteBlock(text, WARNING, blank_line_above=False))


async def _show_progress(display: Display, lines: asyncio.StreamReader) -> None:
    async for line in lines:
        text = line.decode(errors="replace").rstrip().removeprefix("oarlock: ")
        display.add(NoteBlock(text, blank_line_above=False))


def _terminate(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
