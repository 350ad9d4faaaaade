"""What a task changed, as a patch that `git apply` takes. It blocks, and runs no git.

The copy is the agent's, and git would handle what it finds there.
"""

from __future__ import annotations

import base64
import difflib
import hashlib
import operator
import os
import re
import stat
import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import BinaryIO, NamedTuple

from ..sandbox.paths import ancestors
from .fs import MAX_FILE_BYTES, listing, pieces, status_of

_MAX_DIFFED_LINES = 20_000  # beyond these, matching takes too long and all of them are replaced
_CONTEXT = 3
_ABSENT = "0" * 40
_SIZE_LETTERS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')


class Blob(NamedTuple):
    mode: int
    data: bytes

    @property
    def id(self) -> str:
        header = b"blob %d\0" % len(self.data)
        return hashlib.sha1(header + self.data, usedforsecurity=False).hexdigest()


class Trees(NamedTuple):
    source: str  # what the patch is for
    base: str  # that, after setup
    copy: str  # that, after the agent
    copied_ns: int  # nothing in the copy has an earlier ctime unless it is untouched


def write_patch(file: BinaryIO, trees: Trees, outputs: Collection[str]) -> list[str]:
    """Returns the paths that changed but are too large, or cannot be read."""
    before, after = listing(trees.base), listing(trees.copy)
    paths = before.keys() | after.keys() | _tracked(trees.base)
    for output in outputs:  # these count even if git ignores them
        paths.add(output)
        if os.path.realpath(folder := f"{trees.copy}/{output}") == folder and os.path.isdir(folder):
            paths.update(f"{output}/{path}" for path in listing(folder))
    left_out, touched = [], _Touched(trees)
    for path in sorted(paths):
        was = before.get(path) or status_of(trees.base, path)
        now = after.get(path) or status_of(trees.copy, path)
        if was and now and not touched(path, now):
            continue
        try:
            old, new = _blob(trees.base, path, was), _blob(trees.copy, path, now)
            if now is None and _is_unreadable(f"{trees.copy}/{path}"):
                raise PermissionError
            if old == new:
                continue
            if trees.source != trees.base:  # the patch is for a tree that has had no setup
                old = _blob(trees.source, path, status_of(trees.source, path))
        except (OSError, OverflowError):
            left_out.append(path)
            continue
        if old != new:
            file.writelines(_change(os.fsencode(path), old, new))
    return left_out


class _Touched:
    """Renaming a folder changes its own ctime, and not that of the files in it."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._folders: dict[str, bool] = {}

    def __call__(self, path: str, status: os.stat_result) -> bool:
        folders = ancestors(os.path.dirname(path))
        return status.st_ctime_ns >= self._trees.copied_ns or any(map(self._folder, folders))

    def _folder(self, path: str) -> bool:
        if path not in self._folders:
            changed = os.lstat(f"{self._trees.copy}/{path}").st_ctime_ns
            self._folders[path] = changed >= self._trees.copied_ns
        return self._folders[path]


def _is_unreadable(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _blob(folder: str, path: str, status: os.stat_result | None) -> Blob | None:
    if status is None:
        return None
    if status.st_size > MAX_FILE_BYTES:
        raise OverflowError
    mode = 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
    data = b"".join(pieces(f"{folder}/{path}"))
    return Blob(0o120000 if stat.S_ISLNK(status.st_mode) else mode, data)


def _tracked(folder: str) -> set[str]:
    """The paths in git's index, which count though .gitignore may match them."""
    paths: set[str] = set()
    try:
        with open(f"{folder}/.git/index", "rb") as file:
            data = file.read()
        version, count = struct.unpack_from(">II", data, 4)
        at, name = 12, b""
        for _ in range(count):
            start, at = at, at + (64 if data[at + 60] & 0x40 else 62)
            kept = b""
            if version == 4:  # a number says how much of the last name to drop
                dropped = data[at] & 0x7F
                while data[at] & 0x80:
                    at += 1
                    dropped = (dropped + 1) << 7 | data[at] & 0x7F
                kept, at = name[: len(name) - dropped], at + 1
            end = data.index(0, at)
            name, at = kept + data[at:end], end + 1 if version == 4 else end + 8 - (end - start) % 8
            paths.add(os.fsdecode(name))
    except (OSError, ValueError, IndexError, struct.error):
        return set()
    return {path for path in paths if not {"", "..", ".git"} & set(path.split("/"))}


def _change(path: bytes, old: Blob | None, new: Blob | None) -> Iterator[bytes]:
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield from (*_change(path, old, None), *_change(path, None, new))
        return
    if not (old or new):
        return
    names = _quoted(b"a/" + path), _quoted(b"b/" + path)
    yield b"diff --git %b %b\n" % names
    if old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    elif only := (None if old and new else old or new):
        yield b"%b file mode %o\n" % (b"deleted" if old else b"new", only.mode)
    before, after = old.data if old else b"", new.data if new else b""
    if old and new and before == after:
        return
    same_mode = f" {old.mode:o}" if old and new and old.mode == new.mode else ""
    yield f"index {old.id if old else _ABSENT}..{new.id if new else _ABSENT}{same_mode}\n".encode()
    if not (_is_text(before) and _is_text(after)):
        yield from (b"GIT binary patch\n", *_literal(after), *_literal(before))
    elif before or after:
        tab = b"\t" * (b" " in path)
        yield b"--- %b\n" % (names[0] + tab if old else b"/dev/null")
        yield b"+++ %b\n" % (names[1] + tab if new else b"/dev/null")
        yield from _hunks(*(re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (before, after)))


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name else b'"%b"' % escaped


def _is_text(data: bytes) -> bool:
    """A patch is all UTF-8, so that it survives being put in JSON."""
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for line in (packed[start : start + 52] for start in range(0, len(packed), 52)):
        yield b"%c%b\n" % (_SIZE_LETTERS[len(line)], base64.b85encode(line, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    skipped, unseen = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[skipped : len(old) - unseen], new[skipped : len(new) - unseen]
    head, tail = head - skipped, tail - unseen
    # Only the middle is matched, so that each hunk has its context: git needs that to place it.
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    is_small = max(map(len, middles)) <= _MAX_DIFFED_LINES
    keys = [
        [*range(head), *(middle if is_small else [side] * len(middle)), *range(-tail, 0)]
        for middle, side in zip(middles, ("old", "new"), strict=True)
    ]
    for group in difflib.SequenceMatcher(None, keys[0], keys[1]).get_grouped_opcodes(_CONTEXT):
        spans = (group[0][1], group[-1][2]), (group[0][3], group[-1][4])
        numbers = (n for a, b in spans for n in (skipped + a + (b > a), b - a))
        yield b"@@ -%d,%d +%d,%d @@\n" % tuple(numbers)
        for tag, a, b, c, d in group:
            yield from _marked(b" " if tag == "equal" else b"-", old[a:b])
            yield from _marked(b"+", [] if tag == "equal" else new[c:d])


def _alike(old: list[bytes], new: list[bytes]) -> int:
    """How many lines both begin with."""
    return sum(takewhile(bool, map(operator.eq, old, new)))


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
