"""A session's branches, as the points that one can go back to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core import records as r
from ..core.messages import Json
from .offline import OfflineSession


def points_of(stored: OfflineSession) -> list[Json]:
    """The entries worth going back to, each with the nearest such entry before it."""
    labels, current = stored.labels(), {entry.seq for entry in stored.branch}
    nearest, found = {0: 0}, []
    for entry in stored.entries:
        kind, text = _describe(entry.record)
        nearest[entry.seq] = parent = nearest.get(entry.parent, 0)
        if kind or entry.seq in labels:
            nearest[entry.seq] = entry.seq
            place = {"seq": entry.seq, "parent": parent, "current": entry.seq in current}
            found.append(place | {"kind": kind, "text": text, "label": labels.get(entry.seq)})
    return found


def _describe(record: r.Record) -> tuple[str, str]:
    match record:
        case r.Prompted(text) | r.SteerApplied(r.SteerQueued(text=text)):
            return "user", text
        case r.Replied(message):
            return "assistant", message.text or ", ".join(call.name for call in message.calls)
        case r.CallEnded(result):
            return "result", f"{result.name}: {result.text}"
        case r.Compacted():
            return "summary", ""
        case r.Branched():
            return "branch", ""
        case r.TurnEnded(status):
            return "end", status
    return "", ""


def outline(points: Sequence[Json]) -> Iterator[tuple[Json, int]]:
    """The points in reading order, each with how far it is indented."""
    children = defaultdict(list)
    for point in points:
        children[point["parent"]].append(point)
    waiting = [(point, 0) for point in reversed(children[0])]
    while waiting:
        point, depth = waiting.pop()
        yield point, depth
        # The current branch, or else the newest, keeps the margin. The others are indented.
        below = sorted(children[point["seq"]], key=lambda p: (p["current"], p["seq"]), reverse=True)
        waiting += [(child, depth + bool(index)) for index, child in enumerate(below)]
