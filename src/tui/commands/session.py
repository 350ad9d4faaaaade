"""Commands that move between sessions, or within one's history."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from attrs import evolve
from rich.text import Text

from ...base.errors import RefusedError
from ...base.text import count, visible
from ...config.options import Options, require_name
from ...control.lookup import Located
from ...store.export import export_to
from ...store.journal import Journal
from ...store.offline import OfflineSession, editing, reading
from ...workspace import history
from ..input.panels import Pager, Question
from ..render.blocks import ListingBlock
from ..render.highlighting import diff_lines
from ..render.styles import WARNING
from ..session.connections import in_background
from .model import may_allow
from .pickers import agreed, is_offered, pick_point, pick_session

if TYPE_CHECKING:
    from ..app import App

T = TypeVar("T")

_FOR_THE_NEXT_SESSION = (
    *("workspace", "permission", "policy"),
    *("model", "base_url", "api", "context_window", "thinking"),
)


async def _with_stored(app: App, work: Callable[[OfflineSession], T], edits: bool = False) -> T:
    def run() -> T:
        with (editing if edits else reading)(app.talk.journal, app.talk.id) as stored:
            return work(stored)

    _require_past(app)
    return await in_background(run)


def _require_past(app: App) -> None:
    if not app.talk.status.seq:
        raise RefusedError("this session has had no turn yet. Send a prompt first.")


async def session(app: App, _: str) -> None:
    talk, status = app.talk, app.talk.status
    rows = {
        "id": talk.id,
        "name": talk.facts.get("name") or "none; give it one with /name",
        "turns": str(status.turns),
        "tokens": f"{status.tokens:,}",
        "cost": "not known" if status.cost is None else f"${status.cost:.4f}",
        "stored in": str(talk.journal),
        "to steer": f"oarlock steer {talk.id} TEXT",
    }
    app.add(ListingBlock(list(rows.items())))


async def new(app: App, name: str) -> None:
    app.talk.require_idle()
    now = {option: getattr(app.talk.options, option) for option in _FOR_THE_NEXT_SESSION}
    await app.talk.open(evolve(app.flags, name=name or None, **now))


def names(app: App, typed: str) -> list[str]:
    with closing(Journal(app.folders.state)) as journal:
        here = [s for s in journal.sessions() if s.name or s.workspace == app.talk.workspace]
    return [s.name or s.id for s in reversed(here) if s.id != app.talk.id and is_offered(s)]


async def resume(app: App, reference: str) -> None:
    app.talk.require_idle()
    if reference := reference or await pick_session(app):
        await enter(app, reference, evolve(app.flags, workspace=None, name=None))


async def enter(app: App, reference: str, flags: Options) -> None:
    """Attach to the session if it is live, and else open it here."""
    place = await in_background(Located, reference)
    if place.live and place.id == app.talk.id:
        return app.tell("That is this session.")
    if place.live:
        return await app.talk.attach(place)

    def kept_permission() -> str:
        with closing(Journal(place.state)) as journal:
            return str(journal.find(place.id).settings.get("permission", "ask"))

    permission = flags.permission or await in_background(kept_permission)
    if permission == "allow" and not flags.permission and not await may_allow(app):
        permission = "ask"
    await app.talk.open(evolve(flags, resume=place.id, permission=permission))
    if app.talk.status.ending == "waiting" and not app.talk.status.is_running:
        await app.talk.carry_on()
    return None


async def name(app: App, text: str) -> None:
    old = app.talk.facts.get("name") or ""
    if text := text or await app.show(Question("The session's name:", old)) or "":
        await app.talk.send("rename", name=text)
        app.talk.facts["name"] = text
        app.tell(f"The session is named {text}.")


async def fork(app: App, name: str) -> None:
    talk = app.talk
    talk.require_idle()
    if talk.journal != app.folders.state:
        raise RefusedError("a task of a batch cannot be forked. Use /export to keep a copy.")
    if name:
        require_name(name)
    copy = await _with_stored(app, lambda stored: stored.fork(None, name or None))
    if talk.is_attached:
        return await enter(app, copy.id, evolve(app.flags, workspace=None, name=None))
    return await talk.open(evolve(talk.options, resume=copy.id))


async def tree(app: App, _: str) -> None:
    app.talk.require_own_and_idle()
    _require_past(app)
    stored = await app.talk.stored()
    point, labels = await pick_point(app, stored)
    if point is None and not labels:
        return

    def edit(stored: OfflineSession) -> None:
        for seq, text in labels.items():
            stored.label(seq, text)
        if point:
            stored.go_back(stored.before(point["seq"]) if is_prompt else point["seq"])

    is_prompt = bool(point and point["kind"] == "user")
    async with app.talk.at_rest(replay=point is not None):
        await _with_stored(app, edit, edits=True)
    if point:
        app.tell("The session goes on from here. Files are as the later turns left them.")
        if is_prompt:
            app.editor.give_back(point["text"])


def _turn(text: str) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) < 10):
        raise RefusedError(f"{text!r} is not a turn. Give its number, counting from 1.")
    return int(text) if text else None


class _DoubtError(RefusedError):
    pass


async def undo(app: App, turn: str) -> None:
    number, accepted = _turn(turn), ""

    def confirm(doubt: str) -> None:
        if doubt != accepted:
            raise _DoubtError(doubt)

    _require_past(app)
    async with app.talk.at_rest():
        while True:
            try:
                undone = await _with_stored(app, lambda s: history.undo(s, number, confirm), True)
                break
            except _DoubtError as doubt:
                if not await agreed(app, f"{(accepted := str(doubt))}. Undo all the same?"):
                    return app.tell("Nothing was undone.")
            except history.NothingToUndoError as nothing:
                lines = ["there is nothing to undo.", *history.not_covered(nothing.left_out)]
                raise RefusedError("\n".join(lines)) from None
        app.tell("\n".join([undone.summary(), *history.not_covered(undone.left_out)]))
    return app.check_git()


async def diff(app: App, turn: str) -> None:
    number = _turn(turn)

    def read(stored: OfflineSession) -> tuple[int, list[Text]]:
        patches, left_out = history.patches(stored, number)
        lines = diff_lines("".join(patches.values()), with_names=False) if patches else []
        lines += [Text(visible(line), WARNING) for line in history.not_covered(left_out)]
        return len({change.path for change in patches}), lines

    files, lines = await _with_stored(app, read) if app.talk.status.seq else (0, [])
    if files:
        await app.show(Pager(f"{count(files, 'file')} changed", lines))
    else:
        app.tell("\n".join(["No file was changed.", *(line.plain for line in lines)]))


async def export(app: App, typed: str) -> None:
    _require_past(app)
    suggested = f"~/oarlock-{app.talk.id}.html"  # not in the workspace, where git would see it
    if not (typed := typed or await app.show(Question("Export to:", suggested)) or ""):
        return
    path = Path(app.editor.path(typed))
    if not os.path.lexists(path) or await agreed(app, f"{path} exists. Overwrite it?"):
        await _with_stored(app, lambda stored: export_to(stored, path))
        app.tell(f"Exported to {path}")
