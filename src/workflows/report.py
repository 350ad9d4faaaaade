"""This module writes the report of a fix or a new project, however the run ended."""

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
    """This is how a fix or a new project ended. Its fields are the keys of `--json`."""

    blocked: str | None  # the reason, if it is blocked
    commit: str | None
    report: str  # the path of report.md
    requests: list[str]


class RunReport:
    """A report collects sections of Markdown during a run, and is written when the run ends."""

    def __init__(self, run: RepoRun, title: str) -> None:
        self._run = run
        self._title = title
        self._sections: list[str] = []

    @property
    def evidence(self) -> str:
        """Return the sections that have been added so far."""
        return "\n\n".join(self._sections)

    def add(self, heading: str, markdown: str) -> None:
        self._sections.append(f"## {heading}\n\n{markdown}")

    def finish_blocked(self, reason: str) -> RunOutcome:
        self._run.outcome = "blocked"
        path = self._write(f"**Blocked.** Nothing is proposed.\n\n{fenced(reason)}")
        return RunOutcome(blocked=reason, commit=None, report=path, requests=[])

    def finish_passed(self, commit: str, requests: Sequence[GateRequest]) -> RunOutcome:
        listed = "".join(f"\n- {request.id}: {request.summary}" for request in requests)
        path = self._write(f"**Passed** the test gate, as commit {commit}.\n{listed}".strip())
        ids = [request.id for request in requests]
        return RunOutcome(blocked=None, commit=commit, report=path, requests=ids)

    @contextlib.contextmanager
    def written_on_error(self) -> Iterator[None]:
        """If the block raises an OarlockError, write the report and name it in the error."""
        try:
            yield
        except OarlockError as error:
            outcome = self.finish_blocked(str(error))
            error.args = (f"{error}\nNothing is proposed. The report is {outcome.report}.",)
            raise

    def _write(self, verdict: str) -> str:
        path = self._run.folder / "report.md"
        text = f"# {self._title}\n\n{verdict}\n\n{self.evidence}\n"
        write_atomically(path, text.encode(errors="replace"))
        return str(path)
