"""repo.db: requests, runs, and a log of events that is only ever added to."""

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
State = Literal["waiting", "sending", "done", "rejected", "void"]


class GateRequest(NamedTuple):
    id: str  # the start of the digest, so whoever names a request names its content
    digest: str
    text: str  # the JSON that the digest is of
    subject: str
    needs: str | None
    made: float
    state: State
    note: str

    @property
    def is_intact(self) -> bool:
        return digest_of(self.text) == self.digest and self.digest[:ID_LENGTH] == self.id

    @property
    def content(self) -> Json:
        content: Json = json.loads(self.text)
        return content

    @property
    def summary(self) -> str:
        return self.content["summary"] if self.is_intact else "(its content was changed)"


class RunRecord(NamedTuple):
    id: str
    command: str
    pid: int
    began: float
    outcome: str | None
    is_paused: bool


class LogEvent(NamedTuple):
    at: float
    kind: str
    about: str  # a request or a run
    detail: str


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class RepoDatabase(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "repo.db", "record of `oarlock repo`", FORMAT, _SCHEMA)

    def add_request(self, content: Json, subject: str) -> GateRequest:
        digest = digest_of(text := to_json(content))
        about = (subject, content["needs"], time.time())
        request = GateRequest(digest[:ID_LENGTH], digest, text, *about, "waiting", "")
        self.insert("INSERT INTO requests", [request])
        return request

    def requests(self, states: Sequence[State] = ()) -> list[GateRequest]:
        where = f"WHERE state IN ({','.join('?' * len(states))})" if states else ""
        rows = self.query(f"SELECT * FROM requests {where} ORDER BY rowid", *states)
        return [GateRequest(*row) for row in rows]

    def request(self, reference: str) -> GateRequest:
        """By its id, or by more of its digest. Less would not bind a yes to the content."""
        id = reference[:ID_LENGTH] if reference.isascii() else ""
        for row in self.query("SELECT * FROM requests WHERE id = ?", id):
            if reference == id or GateRequest(*row).digest.startswith(reference):
                return GateRequest(*row)
        raise ConfigError(
            f"there is no request {reference!r:.70}. Give a whole id from `oarlock repo gate list`."
        )

    def move(self, request: GateRequest, state: State, event: str, detail: str = "") -> bool:
        """False, and nothing changes, if it is no longer in the state that `request` has."""
        with self.transaction():
            if self.request(request.id).state != request.state:
                return False
            note = "" if state == "sending" else detail
            self.query(
                "UPDATE requests SET state = ?, note = ? WHERE id = ?", state, note, request.id
            )
            self.log(event, request.id, detail)
            if state in ("rejected", "void"):
                for later in self.requests(["waiting"]):
                    if later.needs == request.id:
                        self.move(later, "void", "void", f"it needs {request.id}, which is {state}")
        return True

    def log(self, kind: str, about: str, detail: str = "") -> None:
        self.insert("INSERT INTO events", [LogEvent(time.time(), kind, about, detail)])

    def events(self, about: str | None = None) -> list[LogEvent]:
        where, values = ("WHERE about = ?", [about]) if about else ("", [])
        rows = self.query(f"SELECT * FROM events {where} ORDER BY rowid", *values)
        return [LogEvent(*row) for row in rows]

    def runs(self) -> list[RunRecord]:
        return [RunRecord(*row) for row in self.query("SELECT * FROM runs ORDER BY rowid")]

    def end_run(self, id: str, outcome: str) -> None:
        self.query("UPDATE runs SET outcome = ? WHERE id = ? AND outcome IS NULL", outcome, id)

    def set_paused(self, id: str, is_paused: bool) -> None:
        self.query("UPDATE runs SET is_paused = ? WHERE id = ?", is_paused, id)

    def is_paused(self, id: str) -> bool:
        return bool(self.query("SELECT 1 FROM runs WHERE id = ? AND is_paused", id))

    def note(self, key: str) -> Any:
        rows = self.query("SELECT value FROM notes WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def keep_note(self, key: str, value: object) -> None:
        self.query("INSERT OR REPLACE INTO notes VALUES (?, ?)", key, to_json(value))
