"""/repo: `oarlock repo` as a child. So it is the same code, and no token enters this process."""

from __future__ import annotations

import asyncio
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ...base.errors import RefusedError
from ..render.blocks import NoteBlock
from ..render.styles import GOOD, WARNING

if TYPE_CHECKING:
    from ..app import App

_WORDS = (
    *("triage", "triage --all", "fix", "refine", "new", "scout", "check", "rescue", "ledger"),
    *("gate list", "gate show", "gate approve", "gate reject", "manifest", "compare", "stop"),
)
_LONGEST_LINE = 1 << 24
_running: set[asyncio.subprocess.Process] = set()


def choices(app: App, typed: str) -> list[str]:
    return [words for words in _WORDS if words.startswith(typed)]


async def repo(app: App, typed: str) -> None:
    try:
        words = shlex.split(typed)
    except ValueError:
        raise RefusedError("a quote is left open. Write the words as for a shell.") from None
    if words[:1] == ["login"]:
        raise RefusedError("a token is not typed here. Run `oarlock repo login` in a shell.")
    if words != ["stop"]:
        app.start(_run(app, words))  # beside the conversation: a fix takes minutes
    elif not _running:
        raise RefusedError("no /repo command is running, so there is nothing to stop")
    else:
        for process in _running:
            _end(process)


async def _run(app: App, words: list[str]) -> None:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "oarlock", "repo", *words),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=app.talk.workspace,
        start_new_session=True,  # the terminal is the UI's
        limit=_LONGEST_LINE,
    )
    assert process.stdout
    assert process.stderr

    async def show_progress(lines: asyncio.StreamReader) -> None:
        async for line in lines:
            text = line.decode(errors="replace").rstrip().removeprefix("oarlock: ")
            app.add(NoteBlock(text, spaced=False))

    _running.add(process)
    try:
        output, _ = await asyncio.gather(process.stdout.read(), show_progress(process.stderr))
        status = await process.wait()
    finally:
        _running.discard(process)
        _end(process)
    if output:
        app.add(NoteBlock(output.decode(errors="replace").rstrip(), ""))
    ending = f"ended with status {status}" if status else "is done"
    name = " ".join(["/repo", *words[:2]])
    app.add(NoteBlock(f"{name} {ending}.", WARNING if status else GOOD, spaced=False))


def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
