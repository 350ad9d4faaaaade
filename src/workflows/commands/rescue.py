"""`repo rescue`: hold all work still, and list what could be mended. Nothing is mended unasked."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...control.client import ControlClient, live_sessions
from ...workspace.fs import remove_tree
from ..context import RepoContext
from ..database import GateRequest, RunRecord
from ..gate import proposals

PATIENCE_HOURS = 72


class Repair(NamedTuple):
    id: str  # VERB:ID
    text: str


def overdue(desk: RepoContext) -> list[GateRequest]:
    limit = time.time() - PATIENCE_HOURS * 3600
    return [request for request in desk.book.requests(["waiting"]) if request.made < limit]


def in_doubt(desk: RepoContext) -> list[GateRequest]:
    return [request for request in desk.book.requests(["sending"]) if not desk.is_held(request.id)]


def running(desk: RepoContext) -> list[RunRecord]:
    return [run for run in desk.book.runs() if not run.outcome and desk.is_held(run.id)]


def pause_all(desk: RepoContext) -> list[RunRecord]:
    for run in (runs := running(desk)):
        _set_paused(desk, run, True)
    return runs


def mends(desk: RepoContext) -> Iterator[Repair]:
    for request in in_doubt(desk):
        yield Repair(f"look-up:{request.id}", f"Look on the forge for: {request.summary}")
    for run in desk.orphans():
        yield Repair(f"clear:{run.id}", f"Record that `{run.command}` died, and remove its copies")
    for request in overdue(desk):
        yield Repair(f"reject:{request.id}", f"Reject what has waited too long: {request.summary}")
    for run in running(desk):
        if run.is_paused:
            yield Repair(f"continue:{run.id}", f"Let `{run.command}` go on")


async def mend(desk: RepoContext, id: str) -> str:
    """Says what it did."""
    if id not in {offered.id for offered in mends(desk)}:
        raise ConfigError(f"{id!r:.60} is not on offer. See `oarlock repo rescue`.")
    verb, _, subject = id.partition(":")
    if verb == "look-up":
        request = await proposals.look_up(desk, subject)
        return f"{subject} is {request.state}: {request.note}"
    if verb == "reject":
        proposals.reject(desk, subject, f"it waited over {PATIENCE_HOURS} hours")
        return f"{subject} is rejected."
    if verb == "clear":
        folder = desk.folder_of(subject)
        for scratch in (folder / "scratch", *folder.glob("*/.*/scratch")):
            remove_tree(scratch)
        desk.book.end_run(subject, "died")
        return f"{subject} is cleared."
    for run in running(desk):
        if run.id == subject:
            _set_paused(desk, run, False)
    return f"{subject} goes on."


def _set_paused(desk: RepoContext, run: RunRecord, is_paused: bool) -> None:
    """The mark holds a run between its steps, and the command holds a session within one."""
    desk.book.set_paused(run.id, is_paused)
    command_sessions(desk, run.pid, "pause" if is_paused else "continue")


def command_sessions(desk: RepoContext, pid: int, command: str) -> None:
    for path, session in list(live_sessions(desk.folders.state, [])):
        if session["pid"] == pid and session["state"] != "batch":
            passed = contextlib.suppress(OarlockError, OSError)  # it has ended, or has not begun
            with passed, contextlib.closing(ControlClient(path)) as connection:
                connection.ask({"command": command, "session": session["id"]})
