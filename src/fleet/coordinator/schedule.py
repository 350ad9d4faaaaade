"""The matrix of runs, and which of them may start."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Container, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ...base.errors import ConfigError
from ..tasks.store import TaskStore


class Variant(NamedTuple):
    model: str | None
    repeat: int
    suffix: str  # of a run's id


class TaskRun(NamedTuple):
    task: str
    variant: Variant

    @property
    def id(self) -> str:
        return self.task + self.variant.suffix


def variants(models: Sequence[str], repeats: int) -> list[Variant]:
    """The first repeat has no number, so that more can be added to a finished batch."""
    slugs = {"@" + re.sub(r"[^\w.-]", "_", model, flags=re.ASCII)[-80:]: model for model in models}
    if len(slugs) < len(models):
        raise ConfigError("two --model values are the same, or nearly. Give each once.")
    named = slugs if len(models) > 1 else {"": next(iter(models), None)}
    return [
        Variant(model, repeat, slug + f"~{repeat}" * (repeat > 1))
        for repeat, (slug, model) in product(range(1, repeats + 1), named.items())
    ]


class Schedule:
    """A task's runs are kept together, so that they share its source while that is there."""

    def __init__(
        self, spool: TaskStore, matrix: Sequence[Variant], finished: Container[str]
    ) -> None:
        self._spool, self._matrix, self._finished = spool, matrix, finished
        self._unseen = self._runs()
        self._released: deque[TaskRun] = deque()
        self._waiting: dict[str, list[TaskRun]] = {}  # by the id of a run that they need
        self.total = len(spool.ids) * len(matrix)
        self.left = sum(run.id not in finished for run in self._runs())

    def _runs(self) -> Iterator[TaskRun]:
        return (TaskRun(task, variant) for task in self._spool.ids for variant in self._matrix)

    def require_unique_ids(self) -> None:
        for run in self._runs():
            if run.variant.suffix and run.id in self._spool.ids:
                raise ConfigError(f"the id {run.id!r} is also a run of {run.task!r}. Change it.")

    def needs(self, run: TaskRun) -> list[TaskRun]:
        return [TaskRun(task, run.variant) for task in self._spool.needs.get(run.task, ())]

    def take(self) -> TaskRun | None:
        """None until another has ended, or for good."""
        while run := self._released.popleft() if self._released else next(self._unseen, None):
            if run.id in self._finished:
                continue
            if not (need := next((n for n in self.needs(run) if n.id not in self._finished), None)):
                return run
            self._waiting.setdefault(need.id, []).append(run)
        return None

    def ended(self, run: TaskRun) -> None:
        self.left -= 1
        self._released += self._waiting.pop(run.id, ())
