"""One batch at the command line: signals, progress and the summary."""

from __future__ import annotations

import os
from contextlib import closing

import trio

from ..base.errors import ungrouped
from ..base.text import count, printable
from ..core.messages import Json
from ..fleet.batch import Batch
from ..fleet.output.summary import OUTCOMES
from ..fleet.request import BatchRequest
from .output.console import EXIT_INTERRUPTED, complain, say, say_json, table, write
from .output.progress import Progress
from .signals import heed_signals


def run_batch(request: BatchRequest, only_check: bool, as_json: bool) -> int:
    progress = Progress()
    with closing(Batch(request, progress)) as batch:
        tasks, runs = trio.run(batch.check)
        if only_check and as_json:
            say_json({"tasks": tasks, "runs": runs})
        elif only_check:
            text = f"{count(tasks, 'task')} and {count(runs, 'run')}: no fault found."
            complain(text) if request.events else say(text)
        return 0 if only_check else trio.run(_run, batch, request, progress, as_json)


async def _run(batch: Batch, request: BatchRequest, progress: Progress, as_json: bool) -> int:
    statuses: list[int] = []

    def stop(status: int) -> None:
        statuses.append(status)
        batch.stopping.set()

    progress.stop = stop
    with ungrouped(), closing(progress):
        async with trio.open_nursery() as nursery:
            await nursery.start(heed_signals, stop)
            nursery.start_soon(progress.keep_drawing)
            summary, is_done = await batch.run()
            nursery.cancel_scope.cancel()
    if as_json and not request.events:
        say_json(summary)
    else:
        write(2 if request.events else 1, printable(_words(summary, request)).encode())
    if summary["unfinished"]:
        return next(iter(statuses), EXIT_INTERRUPTED)
    return 0 if is_done else 1


def _words(summary: Json, request: BatchRequest) -> str:
    head = ("MODEL", "RUNS", *map(str.upper, OUTCOMES), "PASS RATE (95%)", "TOKENS", "COST", "TIME")
    rows, notes = [head], []
    for one in summary["models"]:
        rate = "-"
        if one["interval"]:
            rate = "{:.0%} ({:.0%} to {:.0%})".format(one["pass_rate"], *one["interval"])
        cost = "-" if one["cost_usd"] is None else f"${one['cost_usd']:.4f}"
        numbers = [f"{one[name]:,}" for name in ("runs", *OUTCOMES)]
        spent = (f"{one['total_tokens']:,}", cost, f"{one['seconds']:,.0f} s")
        rows.append((one["model"], *numbers, rate, *spent))
        if kinds := ", ".join(f"{kind} {n:,}" for kind, n in one["error_kinds"].items()):
            notes.append(f"{one['model']}, by error_kind: {kinds}")
    if left := summary["unfinished"]:
        notes.append(f"Stopped with {count(left, 'run')} left. The same command goes on.")
    results = os.path.join(request.out, "results.jsonl")
    notes.append(f"{summary['wall_seconds']:,.1f} s. The results are in {results}.")
    return "\n".join([*table(rows if summary["models"] else []), *notes, ""])
