"""The record by day, in UTC, and the verdict on a trial of seven days."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

from ...base.text import count
from ..context import RepoContext

TRIAL_DAYS = 7
_COUNTED = {"approved": "approved", "rejected": "rejected", "written": "writes", "found": "writes"}
_SEEN_THROUGH = ("done", "blocked", "waiting")


class Day(NamedTuple):
    day: str
    runs: int
    approved: int
    rejected: int
    writes: int
    faults: list[str]


class Ledger(NamedTuple):
    days: list[Day]
    trial: Literal["clean", "incomplete", "fault"]
    verdict: str


def day_of(at: float) -> date:
    return datetime.fromtimestamp(at, UTC).date()


def ledger(desk: RepoContext, today: date, since: date | None = None) -> Ledger:
    """Without `since`, the trial ends today, or yesterday while today has had no run."""
    counts, faults = defaultdict[date, Counter[str]](Counter), defaultdict[date, list[str]](list)
    worked = set()
    for run in desk.book.runs():
        counts[day_of(run.began)]["runs"] += 1
        if run.outcome in _SEEN_THROUGH:
            worked.add(day_of(run.began))
    for event in desk.book.events():
        counts[day_of(event.at)][_COUNTED.get(event.kind, "")] += 1
    for at, fault in _faults(desk):
        faults[day_of(at)].append(fault)

    first = since or today - timedelta(TRIAL_DAYS - (today in worked))
    trial = [first + timedelta(offset) for offset in range(TRIAL_DAYS)]
    shown = trial if since or today in trial else [*trial, today]
    names = ("runs", "approved", "rejected", "writes")
    days = [
        Day._make((str(day), *(counts[day][name] for name in names), faults[day])) for day in shown
    ]
    span = f"The trial from {first} to {trial[-1]}"
    if found := sum(len(day.faults) for day in days):
        return Ledger(days, "fault", f"{span} had {count(found, 'fault')}.")
    if (have := len(worked.intersection(trial))) < TRIAL_DAYS:
        text = f"{span} is not yet complete: {have} of its {TRIAL_DAYS} days had a finished run."
        return Ledger(days, "incomplete", text)
    return Ledger(days, "clean", f"{span} is complete and clean.")


def _faults(desk: RepoContext) -> Iterator[tuple[float, str]]:
    orphans = {run.id for run in desk.orphans()}
    for run in desk.book.runs():
        if run.id in orphans or run.outcome in ("failed", "died"):
            yield run.began, f"the run {run.id} ({run.command}) {run.outcome or 'died'}"
    requests = {request.id: request for request in desk.book.requests()}
    approved: dict[tuple[str, str], float] = {}  # by id and digest
    written, changed = set(), set()
    for event in desk.book.events():
        request = requests.get(event.about)
        if event.kind == "approved":
            approved[event.about, event.detail] = event.at
        elif event.kind == "changed":
            changed.add(event.about)
            yield event.at, f"the content of {event.about} was changed"
        elif _COUNTED.get(event.kind) == "writes":
            if not (request and request.is_intact and (request.id, request.digest) in approved):
                yield event.at, f"{event.about} was written without a yes to its content"
            elif request.id in written:
                yield event.at, f"{event.about} was written twice"
            written.add(event.about)
    for request in requests.values():
        if not (request.is_intact or request.id in written or request.id in changed):
            yield request.made, f"the content of {request.id} was changed"
        if request.state == "sending" and not desk.is_held(request.id):
            at = approved.get((request.id, request.digest), request.made)
            yield at, f"the outcome of {request.id} is not known"
