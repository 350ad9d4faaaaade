"""Picking a session, and a point in one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from ...base.errors import OarlockError, RefusedError
from ...base.text import one_line, printable
from ...config.options import require_name
from ...control.lookup import Located
from ...core.messages import Json
from ...store import maintenance
from ...store.branches import outline, points_of
from ...store.journal import Journal, StoredSession
from ...store.offline import OfflineSession, editing, require_label
from ...workspace.cleanup import delete_sessions
from ..input.panels import Picker, PickerItem, Question
from ..render.styles import ACCENT, GOOD, QUIET, WARNING
from ..session.connections import RemoteConnection, in_background

if TYPE_CHECKING:
    from ..app import App

_ORDERS: dict[str, Callable[[Json], Any]] = {
    "last used": lambda s: -s["updated"],
    "newest": lambda s: -s["created"],
    "name": lambda s: (not s["name"], (s["name"] or s["prompt"]).casefold()),
}
_KINDS: dict[str, Callable[[Json], object]] = {
    "messages": lambda p: p["kind"] in ("user", "assistant", "summary") or p["label"],
    "user": lambda p: p["kind"] == "user",
    "assistant": lambda p: p["kind"] == "assistant",
    "tool results": lambda p: p["kind"] == "result",
    "labelled": lambda p: p["label"],
    "all": lambda p: True,
}


async def agreed(app: App, question: str) -> bool:
    return (await app.show(Question(f"{question} [y/N]")) or "").lower() in ("y", "yes")


def is_offered(session: StoredSession) -> bool:
    """One turn can make fifty subagents, which would bury the user's own sessions."""
    return bool(session.name) or not session.settings.get("parent")


def _summaries(state: Path) -> list[Json]:
    with closing(Journal(state)) as journal:
        return [
            maintenance.summary(journal, session)
            for session in journal.sessions()
            if is_offered(session)
        ]


def _age(then: float) -> str:
    seconds = max(time.time() - then, 0)
    units = (("y", 31_536_000), ("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size:.0f}{unit}" for unit, size in units if seconds >= size), "now")


def _session_item(s: Json, with_folder: bool) -> PickerItem[str]:
    row = Text(f"{_age(s['updated']):>4} ", QUIET)
    row = Text.assemble(row, ("live " * (s["status"] == "live"), GOOD))
    row.append(f"{s['name']} " if s["name"] else "", WARNING)
    row.append(one_line(printable(f"{os.path.basename(s['workspace'])}: ")) * with_folder, QUIET)
    row.append(" " * with_folder + one_line(printable(s["prompt"])))
    words = (s["name"] or "", s["prompt"], s["id"], s["workspace"] * with_folder)
    return PickerItem(s["id"], row, "\n".join(words))


async def pick_session(app: App) -> str:
    """Its id, or nothing."""
    actions = {"tab": "Tab folder/all", "ctrl+n": "Ctrl+N named", "ctrl+s": "Ctrl+S sort"}
    picker = Picker[str]("", actions | {"ctrl+r": "Ctrl+R rename", "ctrl+d": "Ctrl+D delete"})
    orders, everywhere, named, state = cycle(_ORDERS), False, False, app.folders.state
    order, summaries = next(orders), await in_background(_summaries, state)
    while True:
        listed = [s for s in summaries if s["id"] != app.talk.id and (s["name"] or not named)]
        listed = [s for s in listed if everywhere or s["workspace"] == app.talk.workspace]
        items = [_session_item(s, everywhere) for s in sorted(listed, key=_ORDERS[order])]
        where = "all folders" if everywhere else "this folder"
        picker.title = f"Sessions · {where}{' · named' * named} · by {order}"
        key, id = await app.show(picker.offer(items, picker.chosen)), picker.chosen
        if key in (None, "enter"):
            return id or "" if key else ""
        everywhere, named = everywhere ^ (key == "tab"), named ^ (key == "ctrl+n")
        order = next(orders) if key == "ctrl+s" else order
        if id and key in ("ctrl+r", "ctrl+d"):
            summary = next(s for s in summaries if s["id"] == id)
            try:
                await (_rename if key == "ctrl+r" else _delete)(app, summary)
            except OarlockError as error:
                app.warn(str(error))
            summaries = await in_background(_summaries, state)


async def _rename(app: App, summary: Json) -> None:
    def rename(name: str) -> None:
        require_name(name)
        with editing(app.folders.state, summary["id"]) as stored:
            stored.journal.save(stored.session._replace(name=name))

    if name := await app.show(Question("Its new name:", summary["name"] or "")):
        if (place := await in_background(Located, summary["id"])).live:
            await RemoteConnection(place).send("rename", name=name)
        else:
            await in_background(rename, name)


async def _delete(app: App, summary: Json) -> None:
    def delete() -> None:
        with closing(Journal(app.folders.state)) as journal:
            delete_sessions(journal, [journal.find(summary["id"])], skip_live=False)

    title = summary["name"] or one_line(summary["prompt"], 40) or summary["id"]
    if summary["status"] == "live":
        raise RefusedError(f"“{title}” is live in another process. End it there first.")
    if await agreed(app, f"Delete “{title}” for good, with its logs and snapshots?"):
        await in_background(delete)


def _point_item(point: Json, depth: int) -> PickerItem[int]:
    row = Text.assemble(("│ " * depth, QUIET), ("• " if point["current"] else "  ", GOOD))
    row.append(f"[{one_line(printable(point['label']))}] " if point["label"] else "", WARNING)
    row.append(f"{point['kind']}: ", ACCENT if point["kind"] == "user" else QUIET)
    row.append(one_line(printable(point["text"])))
    return PickerItem(point["seq"], row, f"{point['label'] or ''}\n{point['text']}")


async def pick_point(app: App, stored: OfflineSession) -> tuple[Json | None, dict[int, str]]:
    """Where to go on from, if anywhere, and the labels that were edited, by `seq`."""
    points, labels, kinds = points_of(stored), dict[int, str](), cycle(_KINDS)
    by_seq, kind = {point["seq"]: point for point in points}, next(kinds)
    actions = {"enter": "Enter goes on from there", "tab": "Tab kind", "ctrl+l": "Ctrl+L label"}
    picker, place = Picker[int]("", actions), stored.entries[-1].seq
    while True:
        listed = [(point, depth) for point, depth in outline(points) if _KINDS[kind](point)]
        earlier = (p["seq"] for p, _ in listed if p["seq"] <= place and p["current"])
        near = place if any(p["seq"] == place for p, _ in listed) else max(earlier, default=None)
        picker.title = f"Tree · {kind}"
        picker.offer([_point_item(*pair) for pair in listed], near)
        key, point = await app.show(picker), by_seq.get(picker.chosen)
        if key in (None, "enter"):
            return point if key else None, labels
        place = picker.chosen or place
        if key == "tab":
            kind = next(kinds)
        elif point:
            text = await app.show(Question("Its label; none removes it:", point["label"] or ""))
            try:
                if text is not None:
                    require_label(text)
                    labels[point["seq"]] = point["label"] = text
            except OarlockError as error:
                app.warn(str(error))
