"""This module prints the findings of `oarlock doctor`, `repo check` and `repo rescue`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...core.messages import Json
from ...doctor.findings import NamedFinding
from .console import print_line

_STATUS_WIDTH = 9
_NAME_WIDTH = 15


def collect_findings(findings: Iterable[NamedFinding], quiet: bool) -> list[Json]:
    """Return the findings as JSON. Unless `quiet`, print each one as soon as it is found."""
    collected = []
    for check, finding in findings:
        collected.append({"check": check} | finding._asdict())
        if quiet:
            continue
        lines = finding.text.split("\n")
        status: str = finding.status
        if finding.fix:
            lines += [f"fault: {finding.fault}", f"fix:   {finding.fix}"]
            status = status.upper()
        print_entry(status, check, lines)
    return collected


def count_findings(findings: Sequence[Json], status: str) -> int:
    return [finding["status"] for finding in findings].count(status)


def print_entry(status: str, name: str, lines: Sequence[str]) -> None:
    """Print a status, a name and some text, in three columns."""
    first, *rest = lines
    print_line(f"{status:{_STATUS_WIDTH}}{name:{_NAME_WIDTH}}{first}")
    for line in rest:
        print_line(" " * (_STATUS_WIDTH + _NAME_WIDTH) + line)
