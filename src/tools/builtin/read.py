"""This module has the tools `read`, which shows a file page by page, and `ls`."""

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
    DecodedFile,
    declared_encoding,
    has_undecoded_bytes,
    is_binary,
    is_wide,
)
from ..files.versions import version_of
from ..tool import ToolContext, ToolError, ToolKind, ToolOutput, tool

_PAGE_LINES = 2000
_MAX_LINE_BYTES = 4000
_LINE_NUMBER_BYTES = 8  # what its number, a tab and its end add to a line
_BLOCK_BYTES = 1 << 20
_MAX_ENTRIES = 1000
_NOT_UTF8_NOTE = (
    "[This file is not UTF-8. Each \ufffd stands for a byte of another encoding; iconv can show "
    "them. edit keeps those bytes, and adds only ASCII.]"
)


class _Page(NamedTuple):
    """This is what one call shows of a file. An image or an empty file has no lines."""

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
            page = _read_page(context, file, path, max(offset, 1), limit)
        context.known_files.record_read(files, path, version, page.lines, page.reached_end)
        return page.output

    return await context.on_path(path, work)


def _read_page(context: ToolContext, file: BinaryIO, path: str, offset: int, limit: int) -> _Page:
    head = file.read(SNIFF_BYTES)
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    if media_type(head):
        return _Page(_read_image(context, file, path))
    if is_binary(head) or (is_wide(head) and size > MAX_WIDE_BYTES):
        text = f"{path} is a binary file of {human_size(size)}; it is not shown."
        return _Page(ToolOutput(text, {}))
    encoding, mark = declared_encoding(head)
    if head == mark:
        return _Page(ToolOutput(f"{path} is empty.", {}))

    encoding_note = ""
    if is_wide(head):
        file = io.BytesIO(DecodedFile.decode(file.read()).text.encode())
        encoding_note = f"[This file is {encoding.upper()}. write and edit keep it so.]"
    else:
        file.seek(len(mark))
    return _read_text(file, path, offset, limit, room=context.limit, encoding_note=encoding_note)


def _read_image(context: ToolContext, file: BinaryIO, path: str) -> ToolOutput:
    try:
        image = context.images.store(file)
    except ValueError as error:
        raise ToolError(f"{path} {error}") from None
    return ToolOutput(f"{path} is an image.", {}, (image,))


def _read_text(
    file: BinaryIO, path: str, offset: int, limit: int, room: int, encoding_note: str
) -> _Page:
    """Return up to `limit` numbered lines, as many as fit in `room` bytes, but at least one."""
    skipped = _skip_lines(file, offset - 1)
    shown: list[str] = []
    has_cut_line = False
    reached_end = True
    for data, is_whole in _lines(file):
        room -= len(data) + _LINE_NUMBER_BYTES
        if shown and (len(shown) == limit or room < 0):
            reached_end = False
            break
        # Unless the line is whole, this leaves out a character that the cut has split.
        line, _ = codecs.utf_8_decode(data, "surrogateescape", is_whole)
        if has_undecoded_bytes(line):
            encoding_note = _NOT_UTF8_NOTE
        if not is_whole:
            line += " [line cut]"
            has_cut_line = True
        number = offset + len(shown)
        shown.append(f"{number:6}\t{well_formed(line)}")
    if not shown:
        raise ToolError(f"offset {offset} is past the end: {path} has {count(skipped, 'line')}.")

    lines = range(offset, offset + len(shown))
    if encoding_note:
        shown.append(encoding_note)
    if not reached_end:
        shown.append(f"[More follows. Go on with offset={lines.stop}.]")
    output = ToolOutput("\n".join(shown), {"truncated": has_cut_line or not reached_end})
    return _Page(output, lines, reached_end)


def _skip_lines(file: BinaryIO, wanted: int) -> int:
    """Move past `wanted` lines, and return how many there were."""
    skipped = 0
    rest = b""  # what follows the last line end that was counted
    while skipped < wanted:
        block = file.read(_BLOCK_BYTES)
        if not block:
            if rest:  # the last line has no line end
                skipped += 1
            return skipped
        trio.from_thread.check_cancelled()
        most_lines = min(wanted - skipped, _BLOCK_BYTES)  # `split` takes no huge number
        *lines, rest = block.split(b"\n", most_lines)
        skipped += len(lines)
    file.seek(-len(rest), os.SEEK_CUR)
    return skipped


def _lines(file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    """Yield each line without its end, and whether it is whole. A long one is cut."""
    while True:
        data = file.readline(_MAX_LINE_BYTES)
        if not data:
            return
        is_whole = data.endswith(b"\n") or len(data) < _MAX_LINE_BYTES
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
            lines = [_describe_entry(folder, name) for name in names[:_MAX_ENTRIES]]
        if not lines:
            return ToolOutput(f"{path} is empty.", {"truncated": False})
        left_out = len(names) - len(lines)
        if left_out:
            lines.append(f"[Partial: {left_out:,} more. Narrow it down with glob.]")
        return ToolOutput("\n".join(lines), {"truncated": left_out > 0})

    return await context.on_path(path, work)


def _describe_entry(folder: int, name: str) -> str:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            return f"{name} -> {os.readlink(name, dir_fd=folder)}"
    except OSError:
        return name
    if stat.S_ISDIR(status.st_mode):
        return f"{name}/"
    if stat.S_ISREG(status.st_mode):
        return f"{name} ({human_size(status.st_size)})"
    return name
