"""One step of an agent's work: a batch of one task, whose patch becomes a commit."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import trio

from ..base.errors import OarlockError, ungrouped
from ..base.text import one_line, to_json
from ..config.options import Options
from ..core.messages import Json
from ..fleet.batch import Batch
from ..fleet.request import BatchRequest
from .commands.rescue import command_sessions
from .context import RepoRun
from .git import BareRepository, GitError
from .settings import RepoProject
from .testgate import as_one_command

# Not whatever the user has set up besides: this agent reads what strangers wrote.
_TOOLS = ("read", "write", "edit", "delete", "ls", "glob", "grep", "execute", "write_todos")
_PAUSE_SECONDS = 0.5


class BuildStep(NamedTuple):
    name: str
    prompt: str
    message: str  # of its commit
    checks: Sequence[str] = ()
    protect: Sequence[str] = ()


class BuildResult(NamedTuple):
    commit: str  # the parent, if nothing changed
    account: str  # the model's own
    blocked: str = ""  # why it cannot be used


async def build(
    work: RepoRun, project: RepoProject, store: BareRepository, parent: str, step: BuildStep
) -> BuildResult:
    """Raises OarlockError if the model or the sandbox failed, which says nothing of the work."""
    await work.heed_pause()
    name, out, tasks = f"{work.id}-{step.name}", work.folder / step.name, work.scratch / "task.json"
    task = {"id": name, "prompt": step.prompt, "repo": str(store.path), "ref": parent}
    checked = {"verify": as_one_command(step.checks), "protect": step.protect}
    tasks.write_text(to_json([task | checked]), "utf-8")
    listener = _Listener(work.desk.tell)
    work.desk.tell(f"Working on the {step.name}. To follow it: oarlock watch {name}")
    with tempfile.TemporaryDirectory(prefix="oarlock-repo-") as nowhere:  # no project's settings
        model = work.desk.settings.strong_model
        request = BatchRequest(
            tasks=tasks,
            out=out,
            options=Options(workspace=nowhere, policy=project.policy, tools=_TOOLS),
            models=(model,) if model else (),
            setup=project.setup,
            setup_policy=project.setup_policy if project.setup else None,
        )
        with closing(Batch(request, listener)) as batch, ungrouped():
            await batch.check()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_follow_pauses, work)
                await batch.run()
                nursery.cancel_scope.cancel()
    result = listener.result or {"status": "cancelled", "text": ""}
    if result["status"] == "failed":
        raise OarlockError(result["error"])
    return await _committed(store, parent, step, result, out / name)


async def _follow_pauses(work: RepoRun) -> None:
    """A task that is still being set up when `rescue` comes cannot take its command."""
    was_paused = False
    while True:
        await trio.sleep(_PAUSE_SECONDS)
        if (is_paused := work.desk.book.is_paused(work.id)) or was_paused:
            command = (work.desk, os.getpid(), "pause" if is_paused else "continue")
            await trio.to_thread.run_sync(command_sessions, *command, abandon_on_cancel=True)
        was_paused = is_paused


async def _committed(
    store: BareRepository, parent: str, step: BuildStep, result: Json, folder: Path
) -> BuildResult:
    account = result["text"]
    if result["status"] != "completed":
        why = result.get("error") or f"Work on the {step.name} was {result['status']}."
        return BuildResult(parent, account, f"{why}{_evidence(folder)}")
    if left_out := result.get("left_out"):
        return BuildResult(
            parent, account, f"Too large or unreadable: {one_line(', '.join(left_out))}"
        )
    if not (patch := (folder / "patch.diff").read_bytes()):
        return BuildResult(parent, account)
    try:
        return BuildResult(await store.commit(parent, patch, step.message), account)
    except GitError as error:
        return BuildResult(parent, account, f"Its patch does not apply to a clean copy: {error}")


def _evidence(folder: Path) -> str:
    path = folder / "verification.json"
    return f"\n{json.loads(path.read_bytes())['evidence']}" if path.exists() else ""


class _Listener:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.result: Json | None = None

    def notice(self, text: str) -> None:
        self._tell(text)

    def began(self, total: int, left: int) -> None: ...

    def started(self, id: str) -> None: ...

    def ended(self, id: str, result: Json | None) -> None:
        self.result = result

    async def events(self, lines: bytes) -> None: ...
