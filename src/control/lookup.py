"""Finding the session that a person named: live in some process, or only stored."""

from __future__ import annotations

from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from ..base.errors import ConfigError
from ..base.folders import Folders
from .client import ControlClient, Json, live_sessions

_LEAST_PREFIX = 6


class Located:
    def __init__(self, reference: str) -> None:
        """Raises ConfigError if there is no such session."""
        usual = Folders.find().state
        self.silent: list[str] = []  # a complaint for each process that did not answer
        self._socket, self.live = _find_live(usual, reference, self.silent)
        # A batch keeps its tasks in a journal of its own.
        self.state = Path(self.live.get("journal") or usual) if self.live else usual
        self.id: str = self.live["id"] if self.live else _look_up(usual, reference)

    def connect(self) -> ControlClient | None:
        with suppress(OSError):
            return ControlClient(self._socket) if self._socket else None
        return None


def _find_live(state: Path, reference: str, silent: list[str]) -> tuple[Path | None, Json | None]:
    @cache
    def stored_id() -> str | None:
        with suppress(ConfigError):
            return _look_up(state, reference)
        return None

    # Two batches may have the same task, and two sessions the same subagent.
    named, begun = [], []
    for socket, session in live_sessions(state, silent):
        is_own = "journal" not in session and not session.get("parent")
        # A whole id or name needs no journal, which keeps `steer` quick.
        if reference == session["id"] or (is_own and reference == session["name"]):
            return socket, session
        if reference == session["name"]:
            named.append((socket, session))
        elif session["id"].startswith(reference):
            # A short one is more likely the id of a task that is not running.
            in_batch = "journal" in session and len(reference) >= _LEAST_PREFIX and not stored_id()
            begun += [(socket, session)] * (in_batch or stored_id() == session["id"])
    loosely = named or begun
    if len(loosely) > 1:
        ids = ", ".join(session["id"] for _, session in loosely[:5])
        raise ConfigError(f"{reference!r} fits several live sessions ({ids}). Give the id of one.")
    return loosely[0] if loosely else (None, None)


def _look_up(state: Path, reference: str) -> str:
    from ..store.journal import Journal

    with closing(Journal(state)) as journal:
        return journal.find(reference).id
