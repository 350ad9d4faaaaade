"""The checked tasks, in a temporary file. Memory holds only their ids."""

from __future__ import annotations

import graphlib
import pickle
import sqlite3
from collections.abc import Awaitable, Callable
from pathlib import Path

from ...base.errors import ConfigError, suggest
from .task import Task, TaskParser
from .taskfile import read_rows

_SHOWN_FAULTS = 10


class TaskStore:
    def __init__(self) -> None:
        self.ids: dict[str, int] = {}  # the line of each, in the file's order
        self.needs: dict[str, tuple[str, ...]] = {}  # of those that have any
        self.check_folders: set[str] = set()
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE tasks (id TEXT PRIMARY KEY, task BLOB)")

    def close(self) -> None:
        self._db.close()

    def __getitem__(self, id: str) -> Task:
        ((packed,),) = self._db.execute("SELECT task FROM tasks WHERE id = ?", [id])
        task: Task = pickle.loads(packed)
        return task

    async def fill(self, path: Path, check: Callable[[Task], Awaitable[None]]) -> set[str]:
        """Returns the fields that were ignored. Raises ConfigError with each bad row's line."""
        parser, faults = TaskParser(path.absolute().parent), []
        try:
            for row in read_rows(path):
                try:
                    task = parser.parse(row)
                    self._add(task, row.line)
                    await check(task)
                except (ValueError, ConfigError) as error:
                    faults.append(f"{path}:{row.line}: {error}")
                if len(faults) >= _SHOWN_FAULTS:
                    break
        except ConfigError as error:
            faults.append(str(error))
        if faults := faults or [f"{path}:{fault}" for fault in self._needs_faults()]:
            raise ConfigError("\n".join(faults[:_SHOWN_FAULTS]))
        if not self.ids:
            raise ConfigError(f"{path} has no tasks. Add a line with an id and a prompt.")
        return parser.unknown

    def _add(self, task: Task, line: int) -> None:
        if task.id in self.ids:
            first = self.ids[task.id]
            raise ValueError(f"the id {task.id!r} is a duplicate of line {first}'s; change one")
        self.ids[task.id] = line
        if task.needs:
            self.needs[task.id] = task.needs
        if isinstance(task.check_files, str):
            self.check_folders.add(task.check_files)
        self._db.execute("INSERT INTO tasks VALUES (?, ?)", [task.id, pickle.dumps(task)])

    def _needs_faults(self) -> list[str]:
        missing = [(id, n) for id, needs in self.needs.items() for n in needs if n not in self.ids]
        faults = [
            f"{self.ids[id]}: needs: there is no task {need!r}; {self._nearest(need)}"
            for id, need in missing[:_SHOWN_FAULTS]
        ]
        try:
            graphlib.TopologicalSorter(self.needs).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            faults.append(
                f"{self.ids[cycle[0]]}: needs: a cycle, {' → '.join(cycle[:20])}; break one link"
            )
        return faults

    def _nearest(self, id: str) -> str:
        remedy = suggest(id, self.ids)
        return remedy if remedy.startswith("did you") else "give the id of one"
