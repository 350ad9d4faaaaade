"""What a turn changed in the workspace, and putting that back."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..base.errors import OarlockError
from ..base.text import unified_diff
from ..core import records as r
from ..core.messages import ToolCall
from ..sandbox.files import Files
from ..sandbox.paths import ancestors, in_workspace
from .snapshots import FOLDER, Manifest, SnapshotEntry, Snapshots, digest_of

_SPECIAL = SnapshotEntry(stat.S_IFIFO, "")


class TurnSnapshots(NamedTuple):
    number: int
    before: str
    after: str  # none if a crash came first
    undone: bool = False
    calls: tuple[ToolCall, ...] = ()


class Change(NamedTuple):
    path: str
    before: SnapshotEntry | None
    after: SnapshotEntry | None


def changing_turns(branch: Sequence[r.Entry]) -> dict[int, TurnSnapshots]:
    """The turns that have a snapshot, by number."""
    turns: dict[int, TurnSnapshots] = {}
    number = 0
    for entry in branch:
        match entry.record:
            case r.TurnStarted():
                number += 1
            case r.Snapshotted(id, after=False) if id:
                turns[number] = TurnSnapshots(number, id, "")
            case r.Snapshotted(id) if number in turns:
                turns[number] = turns[number]._replace(after=id)
            case r.CallStarted(call) if number in turns:  # any closing snapshot is now too early
                turns[number] = turns[number]._replace(after="", calls=(*turns[number].calls, call))
            case r.Undone(turn) if turn in turns:
                turns[turn] = turns[turn]._replace(undone=True)
    return turns


class SnapshotDiff(NamedTuple):
    changes: list[Change]
    left_out: dict[str, str]
    vanished: list[str]  # left out before, and gone after: a change may be its only copy


def compare(before: Manifest, after: Manifest) -> SnapshotDiff:
    """A file that either side left out is no change."""
    left_out = before.left_out | after.left_out
    changes = [
        Change(path, before.items.get(path), after.items.get(path))
        for path in sorted(before.items.keys() | after.items.keys())
        if before.items.get(path) != after.items.get(path)
        and not any(folder[1:] in left_out for folder in ancestors(f"/{path}"))
    ]
    vanished = sorted(before.left_out.keys() - after.left_out.keys() - after.items.keys())
    return SnapshotDiff(changes, left_out, vanished)


def named_paths(turn: TurnSnapshots, workspace: str) -> set[str] | None:
    """All that the turn's file tools changed, or None if a command may have changed anything."""
    if any(call.name == "execute" for call in turn.calls):
        return None
    paths = (str(call.shown().get("path")) for call in turn.calls)
    real = (os.path.realpath(in_workspace(path.replace("\0", ""), workspace)) for path in paths)
    return {os.path.relpath(path, workspace) for path in real}


def patch(snapshots: Snapshots, change: Change) -> str:
    """As git prints it, so that `git apply` takes it. Bytes that are not UTF-8 are escaped."""
    before, after = (None if item == FOLDER else item for item in change[1:])
    if before and after and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
        halves = (Change(change.path, before, None), Change(change.path, None, after))
        return "".join(patch(snapshots, half) for half in halves)
    if not (before or after):
        return ""
    old_name, new_name = (_quoted(f"{side}/{change.path}") for side in "ab")
    head = f"diff --git {old_name} {new_name}\n"
    if not (before and after):
        head += f"{'new' if after else 'deleted'} file mode {_git_mode(before or after)}\n"
    elif _git_mode(before) != _git_mode(after):
        head += f"old mode {_git_mode(before)}\nnew mode {_git_mode(after)}\n"
    elif before.digest == after.digest:
        return ""
    old, new = (snapshots.content(item) if item else b"" for item in (before, after))
    names = (old_name if before else os.devnull, new_name if after else os.devnull)
    if old != new and b"\0" in old + new:
        return f"{head}Binary files {names[0]} and {names[1]} differ\n"
    old_text, new_text = (data.decode(errors="surrogateescape") for data in (old, new))
    return head + unified_diff(old_text, new_text, *names)


def _git_mode(item: SnapshotEntry | None) -> str:
    assert item is not None
    return "120000" if stat.S_ISLNK(item.mode) else "100755" if item.mode & 0o100 else "100644"


def _quoted(name: str) -> str:
    if name.isascii() and name.isprintable() and not set(name) & set(' "\\'):
        return name
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'


class Undo:
    """`files` has the workspace as its root, so no link that the turn made leads out of it."""

    def __init__(self, snapshots: Snapshots, files: Files, changes: Sequence[Change]) -> None:
        self._snapshots = snapshots
        self._files = files
        self._now = {change.path: self._look(change.path) for change in changes}
        self.changes = [change for change in changes if self._now[change.path][0] != change.before]

    def edited_since(self) -> list[str]:
        return [change.path for change in self.changes if self._now[change.path][0] != change.after]

    def apply(self, backup: Path) -> None:
        """Whatever is overwritten or deleted is first copied into `backup`."""
        restored = [c for c in self.changes if c.before and c.before.digest]
        contents = {c.path: self._snapshots.content(c.before) for c in restored if c.before}
        for path, _, _ in self.changes:
            if (item := self._now[path][0]) and item.digest:
                with _explained(path):
                    (backup / path).parent.mkdir(parents=True, exist_ok=True)
                    (backup / path).write_bytes(self._now[path][1])
        for path, before, _ in reversed(self.changes):
            now = self._now[path][0]
            if now and not (before and stat.S_ISREG(before.mode) and stat.S_ISREG(now.mode)):
                with _explained(path):
                    self._remove(path, backup if before else None)
        for path, before, _ in self.changes:
            if before:
                with _explained(path):
                    self._restore(f"/{path}", before, contents.get(path, b""))

    def _remove(self, path: str, backup: Path | None) -> None:
        """A folder that still holds other files stays, unless its place is needed."""
        try:
            self._files.delete(f"/{path}")
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if backup:
                with self._files.entry(f"/{path}", follow=False) as (parent, name):
                    folder = f"/proc/self/fd/{parent}/{name}"
                    shutil.copytree(folder, backup / path, symlinks=True, dirs_exist_ok=True)
                    shutil.rmtree(name, dir_fd=parent)

    def _restore(self, path: str, item: SnapshotEntry, data: bytes) -> None:
        self._files.make_folder(path if item == FOLDER else os.path.dirname(path))
        if stat.S_ISLNK(item.mode):
            with self._files.entry(path, follow=False) as (parent, name):
                os.symlink(data, name, dir_fd=parent)
        elif item != FOLDER:
            with contextlib.suppress(FileNotFoundError), self._files.open(path) as old:
                os.fchmod(old.fileno(), 0o600)  # the turn may have made it read-only
            self._files.write(path, data)
            with self._files.open(path) as file:
                os.fchmod(file.fileno(), stat.S_IMODE(item.mode))

    def _look(self, path: str) -> tuple[SnapshotEntry | None, bytes]:
        with _explained(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for step in reversed(list(ancestors(f"/{path}"))):
                with self._files.entry(step, follow=False) as (parent, name):
                    mode = os.lstat(name, dir_fd=parent).st_mode
                    data = (
                        os.fsencode(os.readlink(name, dir_fd=parent))
                        if stat.S_ISLNK(mode)
                        else None
                    )
                if step != f"/{path}" and not stat.S_ISDIR(mode):
                    return None, b""  # what lies behind a link is another path's
            data = self._files.read(step) if stat.S_ISREG(mode) else data
            if data is None:
                return FOLDER if stat.S_ISDIR(mode) else _SPECIAL, b""
            return SnapshotEntry(mode, digest_of(data)), data
        return None, b""


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise OarlockError(f"cannot restore {path}: {cause}. Mend that, and undo again.") from error
