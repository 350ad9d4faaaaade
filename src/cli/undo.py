"""`sessions diff` and `sessions undo`."""

from __future__ import annotations

import os
import sys

from ..base.errors import RefusedError
from ..base.text import visible
from ..store.offline import OfflineSession
from ..workspace import history
from ..workspace.undo import Change
from .output.console import complain, say, say_json, write


def show_diff(stored: OfflineSession, number: int | None, as_json: bool) -> None:
    patches, left_out = history.patches(stored, number)
    if as_json:
        files = [{"path": c.path, "change": _kind(c), "patch": text} for c, text in patches.items()]
        return say_json({"files": files, "left_out": left_out})
    text = "".join(patches.values())
    write(1, (visible(text) if os.isatty(1) else text).encode(errors="surrogateescape"))
    return _name_left_out(left_out)


def undo(stored: OfflineSession, number: int | None, yes: bool, as_json: bool) -> None:
    try:
        undone = history.undo(stored, number, lambda doubt: _confirm(doubt, yes))
    except history.NothingToUndoError as nothing:
        _name_left_out(nothing.left_out)
        raise
    if as_json:
        return say_json(undone._asdict())
    say(undone.summary())
    return _name_left_out(undone.left_out)


def _name_left_out(left_out: history.LeftOut) -> None:
    for line in history.not_covered(left_out):
        complain(line)


def _kind(change: Change) -> str:
    return "added" if change.before is None else "deleted" if change.after is None else "modified"


def _confirm(doubt: str, yes: bool) -> None:
    if not yes and os.isatty(0):
        write(2, f"{doubt}. Undo all the same? [y/N] ".encode())
        yes = sys.stdin.readline().strip().lower() in ("y", "yes")
    if not yes:
        raise RefusedError(f"{doubt}. Nothing was undone; to go ahead, add --yes.")
