"""This module pauses and continues a run of `oarlock repo`, from its own process or another.

A flag in the database holds a run between its steps, and a control command holds a session
within a step.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..base.errors import OarlockError
from ..control.client import ControlClient, live_sessions
from .context import RepoContext
from .database import RunRecord


def set_run_paused(context: RepoContext, run: RunRecord, is_paused: bool) -> None:
    context.database.set_paused(run.id, is_paused)
    set_sessions_paused(context, run.pid, is_paused)


def set_sessions_paused(context: RepoContext, pid: int, is_paused: bool) -> None:
    """Pause or continue each session of a process. This blocks."""
    command = "pause" if is_paused else "continue"
    sessions = list(live_sessions(context.folders.state, []))
    for socket_path, session in sessions:
        if session["pid"] == pid and session["state"] != "batch":
            _send_command(socket_path, session["id"], command)


def _send_command(socket_path: Path, session_id: str, command: str) -> None:
    with (
        contextlib.suppress(OarlockError, OSError),  # the session has ended, or has not begun
        contextlib.closing(ControlClient(socket_path)) as client,
    ):
        client.ask({"command": command, "session": session_id})
