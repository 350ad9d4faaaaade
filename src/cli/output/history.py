"""This module prints stored sessions, for `sessions list`, `show` and `tree`."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence

from ...base.text import one_line, to_json, visible
from ...core.events import Event
from ...core.messages import Json
from ...store.branches import outline
from .console import STDOUT, print_line, print_table, write
from .render import TextRenderer, render_to_bytes


def print_list(summaries: Sequence[Json], with_workspace: bool) -> None:
    header = ["ID", "NAME", "STATUS", "UPDATED"]
    if with_workspace:
        header.append("WORKSPACE")
    rows = [[*header, "PROMPT"]]
    for summary in summaries:
        row = [summary["id"], _name(summary), summary["status"], _local_time(summary["updated"])]
        if with_workspace:
            row.append(summary["workspace"])
        rows.append([*row, one_line(summary["prompt"], 50)])
    print_table(rows)


def print_overview(overview: Json, events: Sequence[Event]) -> None:
    """Print a session's conversation, and then all in it that needs a person."""
    session_id = overview["id"]
    facts = [session_id, overview["name"], overview["status"], overview["workspace"]]
    print_line(" · ".join(fact for fact in facts if fact))
    _print_conversation(events)

    for call in overview["unknown_outcomes"]:
        command = f"oarlock sessions note {session_id} {shlex.quote(call['id'])} TEXT"
        print_line(f"\nOutcome unknown: {call['tool']} {visible(to_json(call['args']))}")
        print_line(f"  When you have checked: {command}")
    request = overview["request"]
    if request:
        verb = "answer" if request["fields"] else "approve"
        print_line(f"\nWaiting for `oarlock {verb} {session_id}`:\n{visible(request['text'])}")
    for message in overview["queue"]:
        print_line(f"\nNot yet delivered ({message['id']}): {one_line(message['text'])}")


def print_tree(points: Sequence[Json]) -> None:
    """Print the points of every branch. A star marks those of the current one."""
    for point, depth in outline(points):
        marker = "*" if point["current"] else " "
        line = "│ " * depth
        if point["label"]:
            line += f"[{point['label']}] "
        line += f"{point['kind']} {one_line(point['text'], 70)}"
        print_line(f"{marker}{point['seq']:5}  {line}".rstrip())


def _print_conversation(events: Sequence[Event]) -> None:
    renderer = TextRenderer(progress=STDOUT)
    turn = 0
    for event in events:
        if event.kind == "agent_start":
            turn += 1
            print_line(f"\nTurn {turn}, {_local_time(event.data['ts'])}")
        write(STDOUT, render_to_bytes(event, renderer))


def _name(summary: Json) -> str:
    if summary["name"]:
        return str(summary["name"])
    if summary["parent"]:
        return "(subagent)"
    return "-"


def _local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))
