"""This is the one patch writer. It writes git's format, which `git apply` takes.

It runs no git, because git obeys what it finds in a tree, and an agent has written the tree.
"""

from __future__ import annotations

import base64
import hashlib
import re
import stat
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_GIT_FILE = 0o100644
_GIT_EXECUTABLE = 0o100755
_GIT_SYMLINK = 0o120000
_NO_BLOB_ID = b"0" * 40
_NO_FILE = b"/dev/null"
_CONTEXT_LINES = 3
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPING = re.compile(rb'[^ -~]|["\\]')
# A line of a binary patch starts with a letter that says how many bytes it holds.
_LENGTH_LETTERS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_BYTES_PER_BINARY_LINE = 52


class PatchStyle(NamedTuple):
    """These are the choices that git's format leaves open."""

    # If so, all that is not UTF-8 text is encoded, so that the patch survives being put in JSON,
    # and each file has the `index` line that git needs for that. If not, a file with a NUL byte
    # is only named, and other bytes are left as they are.
    embeds_binaries: bool
    quotes_spaces: bool  # if not, a tab marks the end of a name that has a space
    omits_count_of_one: bool  # `@@ -7 +7 @@`, not `@@ -7,1 +7,1 @@`
    max_matched_lines: int | None  # a longer stretch is replaced whole, since matching is slow


FOR_READING = PatchStyle(
    embeds_binaries=False, quotes_spaces=True, omits_count_of_one=True, max_matched_lines=None
)
FOR_APPLYING = PatchStyle(
    embeds_binaries=True, quotes_spaces=False, omits_count_of_one=False, max_matched_lines=20_000
)


class Blob(NamedTuple):
    """This is a file or a symlink, with as much of its mode as git records."""

    mode: int
    data: bytes

    @classmethod
    def of(cls, st_mode: int, data: bytes) -> Blob:
        if stat.S_ISLNK(st_mode):
            return cls(_GIT_SYMLINK, data)
        if st_mode & stat.S_IXUSR:
            return cls(_GIT_EXECUTABLE, data)
        return cls(_GIT_FILE, data)


def file_patch(
    path: bytes, old: Blob | None, new: Blob | None, style: PatchStyle
) -> Iterator[bytes]:
    """Yield the lines that turn `old` into `new`. None means that the file does not exist."""
    if old == new:
        return
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        # Git cannot change a file into a symlink. It deletes the one and adds the other.
        yield from file_patch(path, old, None, style)
        yield from file_patch(path, None, new, style)
        return

    old_name = _quote(b"a/" + path, style)
    new_name = _quote(b"b/" + path, style)
    yield b"diff --git %b %b\n" % (old_name, new_name)
    yield from _mode_lines(old, new)
    if old and new and old.data == new.data:
        return
    if style.embeds_binaries:
        yield _index_line(old, new)

    before = old.data if old else b""
    after = new.data if new else b""
    if old is None:
        old_name = _NO_FILE
    if new is None:
        new_name = _NO_FILE
    if style.embeds_binaries and not (_is_utf8_text(before) and _is_utf8_text(after)):
        yield b"GIT binary patch\n"
        yield from _binary_literal(after)
        yield from _binary_literal(before)  # for `git apply --reverse`
    elif b"\0" in before or b"\0" in after:
        yield b"Binary files %b and %b differ\n" % (old_name, new_name)
    elif before or after:
        yield _name_line(b"---", old_name, style)
        yield _name_line(b"+++", new_name, style)
        yield from _hunks(_LINE.findall(before), _LINE.findall(after), style)


# Headers


def _quote(name: bytes, style: PatchStyle) -> bytes:
    escaped = _NEEDS_ESCAPING.sub(lambda match: b"\\%03o" % ord(match[0]), name)
    if escaped != name or (style.quotes_spaces and b" " in name):
        return b'"%b"' % escaped
    return name


def _name_line(marker: bytes, name: bytes, style: PatchStyle) -> bytes:
    if b" " in name and not style.quotes_spaces:
        name += b"\t"
    return b"%b %b\n" % (marker, name)


def _mode_lines(old: Blob | None, new: Blob | None) -> Iterator[bytes]:
    if old and new:
        if old.mode != new.mode:
            yield b"old mode %o\n" % old.mode
            yield b"new mode %o\n" % new.mode
    elif old:
        yield b"deleted file mode %o\n" % old.mode
    elif new:
        yield b"new file mode %o\n" % new.mode


def _index_line(old: Blob | None, new: Blob | None) -> bytes:
    line = b"index %b..%b" % (_blob_id(old), _blob_id(new))
    if old and new and old.mode == new.mode:
        line += b" %o" % old.mode
    return line + b"\n"


def _blob_id(blob: Blob | None) -> bytes:
    if blob is None:
        return _NO_BLOB_ID
    header = b"blob %d\0" % len(blob.data)
    return hashlib.sha1(header + blob.data, usedforsecurity=False).hexdigest().encode()


# Binary content


def _is_utf8_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data


def _binary_literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    compressed = zlib.compress(data)
    for start in range(0, len(compressed), _BYTES_PER_BINARY_LINE):
        line = compressed[start : start + _BYTES_PER_BINARY_LINE]
        yield b"%c%b\n" % (_LENGTH_LETTERS[len(line)], base64.b85encode(line, pad=True))
    yield b"\n"


# Text content


def _hunks(old: list[bytes], new: list[bytes], style: PatchStyle) -> Iterator[bytes]:
    import difflib

    # Of the lines that both begin and end with, only the context is kept.
    head = _count_equal_at_start(old, new)
    tail = _count_equal_at_start(old[head:][::-1], new[head:][::-1])
    cut_from_start = max(head - _CONTEXT_LINES, 0)
    cut_from_end = max(tail - _CONTEXT_LINES, 0)
    old = old[cut_from_start : len(old) - cut_from_end]
    new = new[cut_from_start : len(new) - cut_from_end]

    old_keys, new_keys = _matching_keys(old, new, head - cut_from_start, tail - cut_from_end, style)
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys)
    for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        _, first_old, _, first_new, _ = hunk[0]
        _, _, last_old, _, last_new = hunk[-1]
        old_range = _line_range(cut_from_start + first_old, last_old - first_old, style)
        new_range = _line_range(cut_from_start + first_new, last_new - first_new, style)
        yield b"@@ -%b +%b @@\n" % (old_range, new_range)
        for operation, old_start, old_end, new_start, new_end in hunk:
            if operation == "equal":
                yield from _marked(b" ", old[old_start:old_end])
            else:
                yield from _marked(b"-", old[old_start:old_end])
                yield from _marked(b"+", new[new_start:new_end])


def _matching_keys(
    old: list[bytes], new: list[bytes], head: int, tail: int, style: PatchStyle
) -> tuple[list[object], list[object]]:
    """Return what difflib is to match in place of each side's lines.

    The first `head` and last `tail` lines become numbers, so each can match only its counterpart.
    Otherwise a hunk might be left without its context, which git needs to place it.
    """
    old_middle: Sequence[object] = old[head : len(old) - tail]
    new_middle: Sequence[object] = new[head : len(new) - tail]
    limit = style.max_matched_lines
    if limit is not None and max(len(old_middle), len(new_middle)) > limit:
        old_middle = ["old"] * len(old_middle)
        new_middle = ["new"] * len(new_middle)
    head_keys = range(head)
    tail_keys = range(-tail, 0)
    return [*head_keys, *old_middle, *tail_keys], [*head_keys, *new_middle, *tail_keys]


def _count_equal_at_start(old: list[bytes], new: list[bytes]) -> int:
    for index, (old_line, new_line) in enumerate(zip(old, new, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old), len(new))


def _line_range(lines_before: int, length: int, style: PatchStyle) -> bytes:
    if length == 0:  # an empty range is named by the line before it
        return b"%d,0" % lines_before
    if length == 1 and style.omits_count_of_one:
        return b"%d" % (lines_before + 1)
    return b"%d,%d" % (lines_before + 1, length)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield mark + line + b"\n\\ No newline at end of file\n"
