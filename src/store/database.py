"""A SQLite file that many processes share, with a format number and errors for people."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base.errors import StoreError
from ..base.folders import private_folder

_BUSY_SECONDS = 60
_ROWS_A_STATEMENT = 500


class Database:
    """One connection. Use it from one thread at a time."""

    def __init__(self, path: Path, what: str, format: int, schema: Sequence[str]) -> None:
        self.path = private_folder(path.parent) / path.name
        self._what, self._format = what, format
        with self._errors():
            # mknod opens nothing: closing a descriptor would drop this process's SQLite locks.
            with contextlib.suppress(FileExistsError):
                os.mknod(path, 0o600)
            self._db = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self.query("PRAGMA foreign_keys = ON")
                self.query("PRAGMA synchronous = FULL")
                if self._stored_format() == 0:
                    self._create(schema)
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._errors():
            return self._db.execute(statement, values).fetchall()

    def insert(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Many rows a statement, as each statement has to win the GIL back. All or none."""
        with self.transaction():
            for start in range(0, len(rows), _ROWS_A_STATEMENT):
                some = rows[start : start + _ROWS_A_STATEMENT]
                places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
                self.query(f"{statement} VALUES {places}", *(v for row in some for v in row))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        self.query("BEGIN IMMEDIATE")  # a lock that is upgraded later is not waited for
        try:
            yield
            self.query("COMMIT")
        finally:
            if self._db.in_transaction:
                self.query("ROLLBACK")

    def _create(self, schema: Sequence[str]) -> None:
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:  # SQLite does not wait for this lock by itself
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
        with self.transaction():
            if self._stored_format() == 0:
                for statement in (*schema, f"PRAGMA user_version = {self._format}"):
                    self.query(statement)

    def _stored_format(self) -> int:
        ((found,),) = self.query("PRAGMA user_version")
        if found > self._format:
            raise StoreError(
                f"the {self._what} {self.path} has format {found}, and this Oarlock reads up to "
                f"{self._format}. Upgrade Oarlock."
            )
        return int(found)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            remedy = "Check that its disk has space and is writable, then resume."
            if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                remedy = "Move the file away to start a new one."
            elif name.startswith("SQLITE_BUSY"):
                remedy = "Close the program that holds it."
            raise StoreError(
                f"cannot use the {self._what} {self.path}: {error}. {remedy}"
            ) from error
