"""What a batch's results come to, and the same results in SWE-bench's format."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...base.text import to_json
from ...core.messages import Json
from .results import writing

# By `error_kind`. None of these says anything about the model.
_OUTAGES = {
    *("auth", "quota", "rate_limit", "not_found", "request", "server", "network", "timeout"),
    *("protocol", "local_model"),
}
_SET_UP = {"setup", "needs", "check", "config", "refused", "sandbox", "store", "crash", "internal"}
OUTCOMES = ("passed", "failed", "outage", "setup", "cancelled")
_Z = 1.959964  # 95%


def outcome_of(result: Json) -> str:
    kind = result["error_kind"]
    if result["status"] == "cancelled":
        return "cancelled"
    if kind in _OUTAGES or kind in _SET_UP:
        return "outage" if kind in _OUTAGES else "setup"
    passed = result["status"] == "completed" or (result["verified"] and kind != "output_schema")
    return "passed" if passed else "failed"


def wilson(rate: float, samples: int) -> tuple[float, float]:
    spread = _Z * math.sqrt(rate * (1 - rate) / samples + (_Z / samples / 2) ** 2)
    middle, scale = rate + _Z**2 / samples / 2, 1 + _Z**2 / samples
    return max((middle - spread) / scale, 0), min((middle + spread) / scale, 1)


class _Tally:
    def __init__(self) -> None:
        self._outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self._kinds = Counter[str]()
        self._passes, self._tries = Counter[str](), Counter[str]()  # by task
        self._tokens, self._seconds = 0, 0.0
        self._cost: float | None = 0

    def add(self, result: Json) -> None:
        self._outcomes[outcome := outcome_of(result)] += 1
        self._kinds.update(filter(None, [result["error_kind"]]))
        if outcome in ("passed", "failed"):
            self._tries[result["task"]] += 1
            self._passes[result["task"]] += outcome == "passed"
        usage = result["usage"]
        self._tokens += usage["total_tokens"]
        self._seconds += result["seconds"]
        if usage["total_tokens"] and self._cost is not None:
            self._cost = None if usage["cost_usd"] is None else self._cost + usage["cost_usd"]

    def summary(self) -> Json:
        """Repeats of a task are not independent, so the interval counts each task once."""
        rate, interval = None, None
        if tasks := len(self._tries):
            rate = sum(self._passes[task] / n for task, n in self._tries.items()) / tasks
            interval = [round(bound, 4) for bound in wilson(rate, tasks)]
        return {
            "runs": self._outcomes.total(),
            **self._outcomes,
            "pass_rate": rate and round(rate, 4),
            "interval": interval,
            "error_kinds": dict(self._kinds),
            "total_tokens": self._tokens,
            "cost_usd": round(self._cost, 6) if self._cost is not None and self._tokens else None,
            "seconds": round(self._seconds, 3),
        }


def by_model(results: Iterable[Json]) -> list[Json]:
    tallies = defaultdict[str, _Tally](_Tally)
    for result in results:
        tallies[result["model"]].add(result)
    return [{"model": model} | tally.summary() for model, tally in sorted(tallies.items())]


def write_predictions(results: Iterable[Json], out: Path, path: Path, suffix: str) -> None:
    """The harness keeps one prediction an instance, so each variant has a file of its own."""
    path = path.with_stem(path.stem + suffix)
    is_array, separator = path.suffix == ".json", ""  # the harness goes by the name
    with writing(path), path.open("w", encoding="utf-8") as file:
        file.write("[" * is_array)
        for result in (r for r in results if r["id"] == r["task"] + suffix):
            patch = ""
            with contextlib.suppress(FileNotFoundError):
                patch = (out / result["id"] / "patch.diff").read_bytes().decode(errors="replace")
            names = {"instance_id": result["task"], "model_name_or_path": result["model"]}
            file.write(f"{separator}{to_json(names | {'model_patch': patch})}\n")
            separator = "," * is_array
        file.write("]\n" * is_array)
