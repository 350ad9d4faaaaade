"""`repo ledger` counts runs, decisions and writes by UTC day, and judges a trial of seven days."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

from ...base.text import count
from ..context import RepoContext
from ..database import GateRequest, LogEvent, RunRecord

TRIAL_DAYS = 7
_WRITE_EVENTS = ("written", "found")
_FINISHED_OUTCOMES = ("done", "blocked", "waiting")
_FAULTY_OUTCOMES = ("failed", "died")


class Day(NamedTuple):
    """This is one row of the ledger. Its fields are keys of `--json`."""

    day: str
    runs: int
    approved: int
    rejected: int
    writes: int
    faults: list[str]


class Ledger(NamedTuple):
    """A trial is clean if each of its days had a finished run, and no day had a fault."""

    days: list[Day]
    trial: Literal["clean", "incomplete", "fault"]
    verdict: str


class _LedgerFault(NamedTuple):
    at: float
    text: str


def day_of(at: float) -> date:
    return datetime.fromtimestamp(at, UTC).date()


def ledger(context: RepoContext, today: date, since: date | None = None) -> Ledger:
    """Judge the trial that began on `since`.

    Without `since`, the trial ends today, or yesterday while today has had no finished run.
    """
    runs = context.database.runs()
    events = context.database.events()
    faults = [*_run_faults(context), *_request_faults(context)]
    worked_days = {day_of(run.began) for run in runs if run.outcome in _FINISHED_OUTCOMES}

    if since:
        first_day = since
    elif today in worked_days:
        first_day = today - timedelta(days=TRIAL_DAYS - 1)
    else:
        first_day = today - timedelta(days=TRIAL_DAYS)
    trial_days = [first_day + timedelta(days=offset) for offset in range(TRIAL_DAYS)]
    shown_days = list(trial_days)
    if not since and today not in trial_days:
        shown_days.append(today)
    rows = [_summarize_day(day, runs, events, faults) for day in shown_days]

    subject = f"The trial from {first_day} to {trial_days[-1]}"
    fault_count = sum(len(row.faults) for row in rows)
    if fault_count:
        return Ledger(rows, "fault", f"{subject} had {count(fault_count, 'fault')}.")
    worked = len(worked_days.intersection(trial_days))
    if worked < TRIAL_DAYS:
        progress = f"{worked} of its {TRIAL_DAYS} days had a finished run"
        return Ledger(rows, "incomplete", f"{subject} is not yet complete: {progress}.")
    return Ledger(rows, "clean", f"{subject} is complete and clean.")


def _summarize_day(
    day: date, runs: Sequence[RunRecord], events: Sequence[LogEvent], faults: Sequence[_LedgerFault]
) -> Day:
    days_runs = [run for run in runs if day_of(run.began) == day]
    event_counts = Counter(event.kind for event in events if day_of(event.at) == day)
    return Day(
        day=str(day),
        runs=len(days_runs),
        approved=event_counts["approved"],
        rejected=event_counts["rejected"],
        writes=event_counts["written"] + event_counts["found"],
        faults=[fault.text for fault in faults if day_of(fault.at) == day],
    )


def _run_faults(context: RepoContext) -> Iterator[_LedgerFault]:
    orphan_ids = {run.id for run in context.orphans()}
    for run in context.database.runs():
        if run.id in orphan_ids or run.outcome in _FAULTY_OUTCOMES:
            outcome = run.outcome or "died"
            yield _LedgerFault(run.began, f"the run {run.id} ({run.command}) {outcome}")


def _request_faults(context: RepoContext) -> Iterator[_LedgerFault]:
    """Replay the log, and yield each breach of the gate's rules and each unknown outcome."""
    requests = {request.id: request for request in context.database.requests()}
    approved_at: dict[tuple[str, str], float] = {}  # by id and digest
    written: set[str] = set()
    changed: set[str] = set()

    def was_approved(request: GateRequest | None) -> bool:
        if request is None or not request.is_intact:
            return False
        return (request.id, request.digest) in approved_at

    for event in context.database.events():
        id = event.about
        if event.kind == "approved":
            approved_at[id, event.detail] = event.at
        elif event.kind == "changed":
            changed.add(id)
            yield _LedgerFault(event.at, f"the content of {id} was changed")
        elif event.kind in _WRITE_EVENTS:
            if not was_approved(requests.get(id)):
                yield _LedgerFault(event.at, f"{id} was written without approval of its content")
            elif id in written:
                yield _LedgerFault(event.at, f"{id} was written twice")
            written.add(id)

    already_reported = written | changed
    for id, request in requests.items():
        if not request.is_intact and id not in already_reported:
            yield _LedgerFault(request.made, f"the content of {id} was changed")
        if request.state == "sending" and not context.is_held(id):
            sent_at = approved_at.get((id, request.digest), request.made)
            yield _LedgerFault(sent_at, f"the outcome of {id} is not known")
