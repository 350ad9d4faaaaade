"""A stored session's changes to its workspace: as patches, and undone a turn at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from ..base.errors import ConfigError, OarlockError, RefusedError
from ..base.text import count, visible
from ..core import records as r
from ..sandbox.files import Files, rooted_at
from ..store.offline import OfflineSession
from .snapshots import FOLDER, Snapshots, snapshots_path
from .undo import (
    Change,
    SnapshotDiff,
    TurnSnapshots,
    Undo,
    changing_turns,
    compare,
    named_paths,
    patch,
)

_NAMED_AT_MOST = 20

LeftOut = dict[str, str]  # by path, why no snapshot has it


class UndoResult(NamedTuple):
    turn: int
    restored: list[str]
    backup: str | None
    left_out: LeftOut

    def summary(self) -> str:
        kept = f"\nWhat was replaced is kept in {self.backup}" if self.backup else ""
        return f"Turn {self.turn} is undone: {_listed(self.restored) or 'no file differed'}{kept}"


class NothingToUndoError(RefusedError):
    def __init__(self, text: str, left_out: LeftOut) -> None:
        super().__init__(text)
        self.left_out = left_out


def not_covered(left_out: LeftOut) -> list[str]:
    return [
        f"not covered ({why}): {_listed([path for path in left_out if left_out[path] == why])}"
        for why in sorted(set(left_out.values()))
    ]


def patches(stored: OfflineSession, number: int | None) -> tuple[dict[Change, str], LeftOut]:
    """What the turn of that number changed, or else all that are not undone."""
    by_path: dict[str, list[Change]] = {}
    left_out: LeftOut = {}
    with _snapshots(stored) as snapshots:
        for turn in _turns(stored, number):
            if number is None and turn.undone:
                continue
            comparison = _changes(stored, snapshots, turn)
            left_out |= comparison.left_out
            for change in comparison.changes:
                steps = by_path.setdefault(change.path, [])
                # Not across an edit between turns, which is not the session's.
                if steps and steps[-1].after == change.before:
                    change = steps.pop()._replace(after=change.after)
                steps.append(change)
        changes = [change for _, steps in sorted(by_path.items()) for change in steps]
        return {change: text for change in changes if (text := patch(snapshots, change))}, left_out


def undo(stored: OfflineSession, number: int | None, confirm: Callable[[str], None]) -> UndoResult:
    """`confirm` is told why this might take something that is the user's, and raises to stop it."""
    if not os.path.isdir(workspace := stored.session.workspace):
        raise OarlockError(f"the workspace {workspace} is gone. Put it back, and undo again.")
    backup = stored.journal.path.parent / "logs" / stored.session.id / f"undo-{time.time_ns()}"
    with _snapshots(stored) as snapshots, rooted_at(workspace) as files:
        turn, comparison = _last_change(stored, snapshots, number)
        work = Undo(snapshots, files, comparison.changes)
        paths = [c.path for c in work.changes if {c.before, c.after} - {None, FOLDER}]
        if paths and (doubt := _doubt(turn, comparison, work, paths, workspace)):
            confirm(doubt)
        work.apply(backup)
    told = f"I undid your changes of turn {turn.number} to: {_listed(paths)}"
    stored.append([r.Undone(turn.number, told)])
    kept = str(backup) if backup.exists() else None
    return UndoResult(turn.number, paths, kept, comparison.left_out)


@contextmanager
def _snapshots(stored: OfflineSession) -> Iterator[Snapshots]:
    path = snapshots_path(stored.journal.path.parent, stored.session.workspace)
    with closing(Snapshots(path)) as snapshots:
        yield snapshots


def _turns(stored: OfflineSession, number: int | None) -> list[TurnSnapshots]:
    turns = changing_turns(stored.branch)
    total = sum(isinstance(entry.record, r.TurnStarted) for entry in stored.branch)
    if number is not None and not 1 <= number <= total:
        raise ConfigError(f"there is no turn {number}: the session has {count(total, 'turn')}")
    return [turn for turn in turns.values() if number in (None, turn.number)]


def _changes(stored: OfflineSession, snapshots: Snapshots, turn: TurnSnapshots) -> SnapshotDiff:
    before = snapshots.manifest(turn.before)
    after = snapshots.manifest(turn.after or _stand_in_for_after(stored, snapshots, turn))
    if not (before and after):
        raise OarlockError(f"turn {turn.number} has no snapshot for {stored.session.workspace}.")
    return compare(before, after)


def _stand_in_for_after(stored: OfflineSession, snapshots: Snapshots, turn: TurnSnapshots) -> str:
    """A turn that is live, or that crashed, has no closing snapshot. Take the next best."""
    if later := [t for t in changing_turns(stored.branch).values() if t.number > turn.number]:
        return later[0].before
    before, workspace = snapshots.manifest(turn.before), stored.session.workspace
    unseen = {f"{workspace}/{path}" for path in (before.left_out if before else ())}
    root = os.open("/", os.O_PATH)
    try:
        files = Files(root, workspace, lambda path, changing: path not in unseen)
        return snapshots.take(files, stored.session.id, lambda: None)
    finally:
        os.close(root)


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _NAMED_AT_MOST:,} more" * (len(paths) > _NAMED_AT_MOST)
    return ", ".join(visible(path).replace("\n", "\\n") for path in paths[:_NAMED_AT_MOST]) + more


def _last_change(
    stored: OfflineSession, snapshots: Snapshots, number: int | None
) -> tuple[TurnSnapshots, SnapshotDiff]:
    left_out: LeftOut = {}
    for turn in reversed(_turns(stored, number)):
        if not turn.undone:
            if (comparison := _changes(stored, snapshots, turn)).changes:
                return turn, comparison
            left_out |= comparison.left_out
    branches = len(stored.branch) < len(stored.entries)
    remedy = " Turns on other branches need `sessions tree --continue-from` first." * branches
    text = f"there is nothing to undo in the files that snapshots cover.{remedy}"
    raise NothingToUndoError(text, left_out)


def _doubt(
    turn: TurnSnapshots, comparison: SnapshotDiff, work: Undo, paths: list[str], workspace: str
) -> str:
    """Why undoing might take something that is the user's."""
    number = turn.number
    if not turn.after:
        return f"turn {number} did not end normally, so {_listed(paths)} may have changed since"
    if edited := work.edited_since():
        return f"{_listed(edited)} changed after turn {number}"
    named = named_paths(turn, workspace)
    if others := [path for path in paths if named is not None and path not in named]:
        return f"{_listed(others)} changed during turn {number}, but not by its tools"
    if comparison.vanished:
        return (
            f"turn {number} moved or deleted {_listed(comparison.vanished)}, which no snapshot has"
        )
    return ""
