"""What `sessions show` and `sessions tree` print."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence

from ...base.text import one_line, to_json, visible
from ...core.events import Event
from ...core.messages import Json
from ...store import maintenance
from ...store.branches import outline
from ...store.offline import OfflineSession
from .console import say, write
from .render import TextOutput


def when(ts: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(ts))


def overview(stored: OfflineSession) -> Json:
    summary = maintenance.summary(stored.journal, stored.session)
    unknown = stored.unknown_outcomes(summary["status"] == "live")
    turns = [event for event in stored.events() if event.kind == "agent_end"]
    return {
        **summary,
        "turns": [
            {"text": e.text} | {k: e.data[k] for k in ("status", "usage", "messages")}
            for e in turns
        ],
        "unknown_outcomes": [{"id": c.id, "tool": c.name, "args": c.shown()} for c in unknown],
        **stored.state.describe_waiting(),
    }


def print_overview(facts: Json, events: Sequence[Event]) -> None:
    id, output, turn = facts["id"], TextOutput(progress=1), 0
    say(" · ".join(filter(None, (id, facts["name"], facts["status"], facts["workspace"]))))
    for event in events:
        if event.kind == "agent_start":
            say(f"\nTurn {(turn := turn + 1)}, {when(event.data['ts'])}")
        write(1, "".join(text for _, text in output.render(event)).encode())
    for call in facts["unknown_outcomes"]:
        say(f"\nOutcome unknown: {call['tool']} {visible(to_json(call['args']))}")
        say(f"  When you have checked: oarlock sessions note {id} {shlex.quote(call['id'])} TEXT")
    if request := facts["request"]:
        verb = "answer" if request["fields"] else "approve"
        say(f"\nWaiting for `oarlock {verb} {id}`:\n{visible(request['text'])}")
    for message in facts["queue"]:
        say(f"\nNot yet delivered ({message['id']}): {one_line(message['text'])}")


def print_tree(points: Sequence[Json]) -> None:
    for point, depth in outline(points):
        label = f"[{point['label']}] " if point["label"] else ""
        line = f"{'│ ' * depth}{label}{point['kind']} {one_line(point['text'], 70)}"
        say(f"{'*' if point['current'] else ' '}{point['seq']:5}  {line}".rstrip())
