"""The SQLite journal. Every method blocks; docs/journal.md describes the format."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base.errors import ConfigError
from ..base.text import well_formed
from ..core.messages import Json
from ..core.records import Entry
from . import codec
from .database import Database

FORMAT = 1
_SCHEMA = (
    """CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        workspace TEXT NOT NULL,
        created REAL NOT NULL,
        settings TEXT NOT NULL
    )""",
    """CREATE TABLE records (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        parent INTEGER NOT NULL,
        ts REAL NOT NULL,
        kind TEXT NOT NULL,
        version INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (session, seq)
    )""",
)


class StoredSession(NamedTuple):
    id: str
    name: str | None
    workspace: str
    created: float
    settings: Json  # the options that a resumed session keeps

    @classmethod
    def new(cls, name: str | None, workspace: str, settings: Json) -> StoredSession:
        return cls(os.urandom(6).hex(), name, workspace, time.time(), settings)


class Journal(Database):
    def __init__(self, state: Path) -> None:
        super().__init__(state / "journal.db", "journal", FORMAT, _SCHEMA)
        self._db.create_function("casefold", 1, str.casefold)  # SQLite's lower() knows only ASCII

    @property
    def state_folder(self) -> Path:
        return self.path.parent

    def append(self, entries: Sequence[tuple[str, Entry]]) -> None:
        """Commit all of `entries`, each with its session's id, or none."""
        rows = [(id, e.seq, e.parent, e.ts, *codec.encode(e.record)) for id, e in entries]
        self.insert("INSERT INTO records", rows)

    def entries(self, session: str, after: int = 0) -> list[Entry]:
        """Entries of every branch, in the order that they were written."""
        rows = self.query(
            "SELECT seq, parent, ts, kind, version, body FROM records "
            "WHERE session = ? AND seq > ? ORDER BY seq",
            session,
            after,
        )
        return [Entry(seq, parent, ts, codec.decode(*rest)) for seq, parent, ts, *rest in rows]

    def save(self, session: StoredSession) -> None:
        """Add a session, or change its name, workspace and settings."""
        with self.transaction():
            if session.name and self.query(
                "SELECT 1 FROM sessions WHERE name = ? AND id != ?", session.name, session.id
            ):
                raise ConfigError(
                    f"a session named {session.name!r} exists. Add a turn to it with "
                    "--resume, or choose another name."
                )
            self.query(
                "INSERT INTO sessions VALUES (?, ?, CAST(? AS TEXT), ?, ?) ON CONFLICT (id) "
                "DO UPDATE SET name = excluded.name, workspace = excluded.workspace, "
                "settings = excluded.settings",
                *(session.id, session.name, os.fsencode(session.workspace), session.created),
                json.dumps(session.settings),
            )

    def delete(self, session: str) -> None:
        self.query("DELETE FROM sessions WHERE id = ?", session)

    def sessions(self, where: str = "1", *values: object) -> list[StoredSession]:
        rows = self.query(
            "SELECT id, name, CAST(workspace AS BLOB), created, settings FROM sessions "
            f"WHERE {where} ORDER BY created",
            *values,
        )
        return [
            StoredSession(id, name, os.fsdecode(workspace), created, json.loads(settings))
            for id, name, workspace, created, settings in rows
        ]

    def find(self, reference: str) -> StoredSession:
        """By id, by name, or by the start of an id."""
        reference = well_formed(reference)
        found = (
            self.sessions("id = ?", reference)
            or self.sessions("name = ?", reference)
            or self.sessions("? != '' AND instr(id, ?) = 1", reference, reference)
        )
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(session.id for session in found[:5])
            raise ConfigError(f"{reference!r} starts several ids ({ids}). Give more of the id.")
        raise ConfigError(f"there is no session {reference!r}. See `oarlock sessions list --all`.")
