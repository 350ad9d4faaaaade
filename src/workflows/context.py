"""What every command works with: the settings, the record, and the way to a forge."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..base.errors import ConfigError, RefusedError
from ..base.folders import Folders, private_folder
from ..base.text import well_formed
from ..store import locks
from ..workspace.fs import remove_tree
from .database import RepoDatabase, RunRecord, digest_of
from .forge.tokens import read_token
from .settings import RepoSettings, Site, load_repo_settings

if TYPE_CHECKING:
    from .forge.client import Forge
    from .git import BareRepository

_LOCK_DIGITS = 12


class RepoContext:
    def __init__(self, folders: Folders, tell: Callable[[str], None]) -> None:
        """`tell` hears of progress."""
        self.folders, self.tell = folders, tell
        self.root = folders.state / "repo"

    @cached_property
    def settings(self) -> RepoSettings:
        return load_repo_settings(self.folders)

    @cached_property
    def book(self) -> RepoDatabase:
        return RepoDatabase(self.root)

    def close(self) -> None:
        if "book" in vars(self):
            self.book.close()

    def reader(self, site: Site) -> contextlib.aclosing[Forge]:
        from .forge.client import Forge

        return contextlib.aclosing(Forge(site, read_token(self.folders, site), self.tell))

    def store(self, site: Site | None, repo: str) -> BareRepository:
        from .git import BareRepository

        name = digest_of(site.remote(repo) if site else repo)[:16]
        return BareRepository(self.root.absolute() / "git" / f"{name}.git")

    def folder_of(self, run: str) -> Path:
        return self.root / "runs" / run

    def hold(self, id: str) -> contextlib.AbstractContextManager[None]:
        """Marks a run or a request as being worked on, for as long as this process lives."""
        return locks.hold(private_folder(self.root), id[:_LOCK_DIGITS])

    def is_held(self, id: str) -> bool:
        return locks.is_held(private_folder(self.root), id[:_LOCK_DIGITS])

    def orphans(self) -> list[RunRecord]:
        unheld = {r.id for r in self.book.runs() if not r.outcome and not self.is_held(r.id)}
        # Read again: a run may have ended in good order since.
        return [run for run in self.book.runs() if run.id in unheld and not run.outcome]

    @contextlib.contextmanager
    def working(self, command: str) -> Iterator[RepoRun]:
        """A run, as the ledger counts them."""
        work = RepoRun(self, os.urandom(6).hex())
        with self.hold(work.id):
            run = RunRecord(work.id, well_formed(command), os.getpid(), time.time(), None, False)
            self.book.insert("INSERT INTO runs", [run])
            try:
                yield work
            except BaseException as error:
                work.outcome = "failed" if isinstance(error, Exception) else "cancelled"
                is_unknown_name = getattr(error, "status", 0) in (404, 410)
                if isinstance(error, ConfigError | RefusedError) or is_unknown_name:  # no fault
                    work.outcome = "refused"
                raise
            finally:
                remove_tree(self.folder_of(work.id) / "scratch")
                self.book.end_run(work.id, work.outcome)


class RepoRun:
    def __init__(self, desk: RepoContext, id: str) -> None:
        self.desk, self.id = desk, id
        self.outcome = "done"

    @property
    def folder(self) -> Path:
        return private_folder(self.desk.folder_of(self.id))

    @property
    def scratch(self) -> Path:
        return private_folder(self.folder / "scratch")

    async def heed_pause(self) -> None:
        import trio

        if self.desk.book.is_paused(self.id):
            self.desk.tell("Paused by `oarlock repo rescue`, which can also let it go on.")
        while self.desk.book.is_paused(self.id):  # noqa: ASYNC110  # another process lifts it
            await trio.sleep(0.2)
