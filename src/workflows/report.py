"""The report of a fix or a new project, written however it ended."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..base.errors import OarlockError
from ..base.files import write_atomically
from .context import RepoRun
from .database import GateRequest
from .quoting import fenced


class RunOutcome(NamedTuple):
    blocked: str | None  # why, if it is
    commit: str | None
    report: str  # a path
    requests: list[str]


class RunReport:
    def __init__(self, work: RepoRun, title: str) -> None:
        self._work, self._title = work, title
        self._sections: list[str] = []

    @property
    def evidence(self) -> str:
        return "\n\n".join(self._sections)

    def add(self, heading: str, markdown: str) -> None:
        self._sections.append(f"## {heading}\n\n{markdown}")

    def blocked(self, why: str) -> RunOutcome:
        self._work.outcome = "blocked"
        path = self._write(f"**Blocked.** Nothing is proposed.\n\n{fenced(why)}")
        return RunOutcome(why, None, path, [])

    @contextlib.contextmanager
    def even_on_error(self) -> Iterator[None]:
        try:
            yield
        except OarlockError as error:
            ending = self.blocked(str(error))
            error.args = (f"{error}\nNothing is proposed. The report is {ending.report}.",)
            raise

    def passed(self, commit: str, requests: Sequence[GateRequest]) -> RunOutcome:
        listed = "".join(f"\n- {request.id}: {request.summary}" for request in requests)
        path = self._write(f"**Passed** the test gate, as commit {commit}.\n{listed}".strip())
        return RunOutcome(None, commit, path, [request.id for request in requests])

    def _write(self, verdict: str) -> str:
        text = f"# {self._title}\n\n{verdict}\n\n{self.evidence}\n"
        write_atomically(path := self._work.folder / "report.md", text.encode(errors="replace"))
        return str(path)
