"""read and ls."""

from __future__ import annotations

import codecs
import io
import os
import stat
from collections.abc import Iterator
from typing import Annotated, BinaryIO, NamedTuple

import trio

from ...base.text import count, human_size, well_formed
from ...sandbox.files import Files
from ...store.images import media_type
from ..files.textfile import (
    MAX_WIDE_BYTES,
    SNIFF_BYTES,
    Text,
    declared_encoding,
    has_undecoded_bytes,
    is_binary,
    is_wide,
)
from ..files.versions import version_of
from ..tool import ToolContext, ToolError, ToolKind, ToolOutput, tool

_PAGE_LINES = 2000
_LINE_BYTES = 4000
_BLOCK = 1 << 20
_MAX_ENTRIES = 1000
_NOT_UTF8 = (
    "[This file is not UTF-8. Each \ufffd stands for a byte of another encoding; iconv can show "
    "them. edit keeps those bytes, and adds only ASCII.]"
)


class _Page(NamedTuple):
    output: ToolOutput
    lines: range = range(1, 1)
    reached_end: bool = True


@tool(ToolKind.READS)
async def read(
    context: ToolContext,
    path: str,
    offset: Annotated[int, "The first line to show, counting from 1"] = 1,
    limit: Annotated[int, f"How many lines; {_PAGE_LINES} by default"] = _PAGE_LINES,
) -> ToolOutput:
    """Read a file. Each line of text is shown after its number and a tab; an image is shown."""
    if offset < 0 or limit < 1:
        raise ToolError(
            "offset counts lines from 1, and limit must be at least 1.", "bad_arguments"
        )

    def work(files: Files, path: str) -> ToolOutput:
        with files.open(path) as file:
            version = version_of(file)  # first, so that a save during the read counts as unread
            page = _show(context, file, path, max(offset, 1), limit)
        context.known.record_read(files, path, version, page.lines, page.reached_end)
        return page.output

    return await context.on_path(path, work)


def _show(context: ToolContext, file: BinaryIO, path: str, offset: int, limit: int) -> _Page:
    head = file.read(SNIFF_BYTES)
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    if media_type(head):
        return _Page(_picture(context, file, path))
    if is_binary(head) or (is_wide(head) and size > MAX_WIDE_BYTES):
        return _Page(
            ToolOutput(f"{path} is a binary file of {human_size(size)}; it is not shown.", {})
        )
    encoding, mark = declared_encoding(head)
    if head == mark:
        return _Page(ToolOutput(f"{path} is empty.", {}))
    if is_wide(head):
        as_utf8 = io.BytesIO(Text.decode(file.read()).text.encode())
        note = f"[This file is {encoding.upper()}. write and edit keep it so.]"
        return _page(as_utf8, path, offset, limit, context.limit, note)
    file.seek(len(mark))
    return _page(file, path, offset, limit, context.limit)


def _picture(context: ToolContext, file: BinaryIO, path: str) -> ToolOutput:
    try:
        return ToolOutput(f"{path} is an image.", {}, (context.images.keep(file),))
    except ValueError as error:
        raise ToolError(f"{path} {error}") from None


def _page(file: BinaryIO, path: str, offset: int, limit: int, room: int, note: str = "") -> _Page:
    shown: list[str] = []
    skipped = _skip_lines(file, offset - 1)
    has_cut_line = False
    reached_end = True
    for data, is_whole in _lines(file):
        room -= len(data) + 8
        if shown and (len(shown) == limit or room < 0):
            reached_end = False
            break
        # Unless the input is final, this leaves out a character that the cut has split.
        line, _ = codecs.utf_8_decode(data, "surrogateescape", is_whole)
        if has_undecoded_bytes(line):
            note = _NOT_UTF8
        if not is_whole:
            line += " [line cut]"
            has_cut_line = True
        shown.append(f"{offset + len(shown):6}\t{well_formed(line)}")
    if not shown:
        raise ToolError(f"offset {offset} is past the end: {path} has {count(skipped, 'line')}.")
    lines = range(offset, offset + len(shown))
    if note:
        shown.append(note)
    if not reached_end:
        shown.append(f"[More follows. Go on with offset={lines.stop}.]")
    output = ToolOutput("\n".join(shown), {"truncated": has_cut_line or not reached_end})
    return _Page(output, lines, reached_end)


def _skip_lines(file: BinaryIO, wanted: int) -> int:
    """Move past `wanted` lines, and return how many there were."""
    skipped, open_ended = 0, False
    while skipped < wanted and (block := file.read(_BLOCK)):
        trio.from_thread.check_cancelled()
        *lines, rest = block.split(b"\n", min(wanted - skipped, _BLOCK))
        skipped, open_ended = skipped + len(lines), bool(rest)
        if skipped == wanted:
            file.seek(-len(rest), os.SEEK_CUR)
    return skipped + (open_ended and skipped < wanted)


def _lines(file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    while data := file.readline(_LINE_BYTES):
        is_whole = data.endswith(b"\n") or len(data) < _LINE_BYTES
        yield data.removesuffix(b"\n").removesuffix(b"\r"), is_whole
        if not is_whole:
            _skip_lines(file, 1)


@tool(ToolKind.READS)
async def ls(
    context: ToolContext, path: Annotated[str, "The workspace by default"] = "."
) -> ToolOutput:
    """List one folder, hidden files included. Folders end in a slash."""

    def work(files: Files, path: str) -> ToolOutput:
        with files.folder(path) as folder:
            names = sorted(os.listdir(folder))
            lines = [_describe(folder, name) for name in names[:_MAX_ENTRIES]]
        if more := len(names) - len(lines):
            lines.append(f"[Partial: {more:,} more. Narrow it down with glob.]")
        return ToolOutput("\n".join(lines) or f"{path} is empty.", {"truncated": bool(more)})

    return await context.on_path(path, work)


def _describe(folder: int, name: str) -> str:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            return f"{name} -> {os.readlink(name, dir_fd=folder)}"
    except OSError:
        return name
    if stat.S_ISDIR(status.st_mode):
        return f"{name}/"
    return f"{name} ({human_size(status.st_size)})" if stat.S_ISREG(status.st_mode) else name
