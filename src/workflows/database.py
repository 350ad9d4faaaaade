"""This module keeps repo.db: the gate's requests, the runs, notes, and an append-only log."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..base.errors import ConfigError
from ..base.text import to_json
from ..core.messages import Json
from ..store.database import Database

FORMAT = 1
ID_LENGTH = 16
_SCHEMA = (
    "CREATE TABLE requests (id TEXT PRIMARY KEY, digest TEXT NOT NULL, content TEXT NOT NULL,"
    " subject TEXT NOT NULL, needs TEXT, made REAL NOT NULL, state TEXT NOT NULL,"
    " note TEXT NOT NULL)",
    "CREATE TABLE runs (id TEXT PRIMARY KEY, command TEXT NOT NULL, pid INTEGER NOT NULL,"
    " began REAL NOT NULL, outcome TEXT, is_paused INTEGER NOT NULL)",
    "CREATE TABLE events (at REAL NOT NULL, kind TEXT NOT NULL, about TEXT NOT NULL,"
    " detail TEXT NOT NULL)",
    "CREATE INDEX events_about ON events (about)",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
)

# `sending` outlives a crash, and then means that the outcome is unknown.
RequestState = Literal["waiting", "sending", "done", "rejected", "void"]
LogEventKind = Literal[
    "approved",  # its detail is the digest that the person approved
    "rejected",
    "void",
    "changed",  # the content no longer matches its digest
    "written",  # the forge confirmed the write
    "turned_down",  # the write certainly failed
    "found",  # a look-up found the write on the forge
    "absent",  # a look-up did not find it
]
RunEnding = Literal["done", "blocked", "waiting", "refused", "cancelled", "failed", "died"]


class GateRequest(NamedTuple):
    """A request is a stored proposal to write to a forge. It is one row of `requests`."""

    id: str  # the start of the digest, so whoever names a request names its content
    digest: str
    text: str  # the JSON that the digest is of
    subject: str  # a later proposal with the same subject replaces it
    needs: str | None  # the request that must be done first
    made: float
    state: RequestState
    note: str

    @property
    def is_intact(self) -> bool:
        """Say whether the content still matches the digest and the id."""
        return digest_of(self.text) == self.digest and self.digest[:ID_LENGTH] == self.id

    @property
    def content(self) -> Json:
        content: Json = json.loads(self.text)
        return content

    @property
    def summary(self) -> str:
        if not self.is_intact:
            return "(its content was changed)"
        summary: str = self.content["summary"]
        return summary


class RunRecord(NamedTuple):
    """This is one row of `runs`."""

    id: str
    command: str
    pid: int
    began: float
    outcome: RunEnding | None  # None until an end is recorded
    is_paused: bool


class LogEvent(NamedTuple):
    """This is one row of `events`."""

    at: float
    kind: LogEventKind
    about: str  # a request's id
    detail: str


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class RepoDatabase(Database):
    """This is the database that all processes of `oarlock repo` share."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "repo.db", "record of `oarlock repo`", FORMAT, _SCHEMA)

    def add_request(self, content: Json, subject: str) -> GateRequest:
        text = to_json(content)
        digest = digest_of(text)
        request = GateRequest(
            id=digest[:ID_LENGTH],
            digest=digest,
            text=text,
            subject=subject,
            needs=content["needs"],
            made=time.time(),
            state="waiting",
            note="",
        )
        self.insert("INSERT INTO requests", [request])
        return request

    def requests(self, states: Sequence[RequestState] = ()) -> list[GateRequest]:
        """Return the requests in these states, or in any state, oldest first."""
        where = ""
        if states:
            placeholders = ",".join("?" for _ in states)
            where = f"WHERE state IN ({placeholders})"
        rows = self.query(f"SELECT * FROM requests {where} ORDER BY rowid", *states)
        return [GateRequest(*row) for row in rows]

    def request(self, reference: str) -> GateRequest:
        """Return a request by its id, or by more of its digest. Raise ConfigError if none fits.

        A shorter prefix is refused, because it would not bind an approval to the content.
        """
        id = reference[:ID_LENGTH] if reference.isascii() else ""
        rows = self.query("SELECT * FROM requests WHERE id = ?", id)
        if rows:
            request = GateRequest(*rows[0])
            if reference == id or request.digest.startswith(reference):
                return request
        raise ConfigError(
            f"there is no request {reference!r:.70}. Give a whole id from `oarlock repo gate list`."
        )

    def move(
        self, request: GateRequest, state: RequestState, event: LogEventKind, detail: str = ""
    ) -> bool:
        """Give a request a new state, and log the event.

        If the stored state is no longer `request.state`, change nothing and return False.
        """
        with self.transaction():
            if self.request(request.id).state != request.state:
                return False
            note = "" if state == "sending" else detail
            self.query(
                "UPDATE requests SET state = ?, note = ? WHERE id = ?", state, note, request.id
            )
            self.log(event, request.id, detail)
            if state in ("rejected", "void"):
                self._void_dependents(request.id, state)
        return True

    def _void_dependents(self, id: str, state: RequestState) -> None:
        for later in self.requests(["waiting"]):
            if later.needs == id:
                self.move(later, "void", event="void", detail=f"it needs {id}, which is {state}")

    def log(self, kind: LogEventKind, about: str, detail: str = "") -> None:
        self.insert("INSERT INTO events", [LogEvent(time.time(), kind, about, detail)])

    def events(self, about: str | None = None) -> list[LogEvent]:
        """Return the events of one request, or of all, oldest first."""
        if about:
            rows = self.query("SELECT * FROM events WHERE about = ? ORDER BY rowid", about)
        else:
            rows = self.query("SELECT * FROM events ORDER BY rowid")
        return [LogEvent(*row) for row in rows]

    def add_run(self, run: RunRecord) -> None:
        self.insert("INSERT INTO runs", [run])

    def runs(self) -> list[RunRecord]:
        return [RunRecord(*row) for row in self.query("SELECT * FROM runs ORDER BY rowid")]

    def end_run(self, id: str, outcome: RunEnding) -> None:
        """Record how a run ended, unless that is recorded already."""
        self.query("UPDATE runs SET outcome = ? WHERE id = ? AND outcome IS NULL", outcome, id)

    def set_paused(self, id: str, is_paused: bool) -> None:
        self.query("UPDATE runs SET is_paused = ? WHERE id = ?", is_paused, id)

    def is_paused(self, id: str) -> bool:
        return bool(self.query("SELECT 1 FROM runs WHERE id = ? AND is_paused", id))

    def load_note(self, key: str) -> Any:
        """Return what a command saved under `key` for its later runs, or None."""
        rows = self.query("SELECT value FROM notes WHERE key = ?", key)
        if not rows:
            return None
        return json.loads(rows[0][0])

    def save_note(self, key: str, value: object) -> None:
        self.query("INSERT OR REPLACE INTO notes VALUES (?, ?)", key, to_json(value))
