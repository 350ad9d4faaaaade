"""This module has the tools write, edit and delete, and the diffs that a person approves."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from typing import Annotated

from ...base.text import count, human_size, unified_diff
from ...sandbox.files import Files
from ..files.replace import replace
from ..files.textfile import Text, is_binary, with_line_ends_of
from ..files.versions import CHANGED_NOTE
from ..tool import ToolContext, ToolError, ToolKind, tool

_MAX_EDITED = 64 << 20


class _TooLargeError(ToolError):
    pass


def _whole(files: Files, path: str) -> bytes:
    with files.open(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > _MAX_EDITED:
            raise _TooLargeError(f"{path} has {human_size(size)}, which is too large. Use execute.")
        return file.read()


def _refuse_unread_changes(context: ToolContext, files: Files, path: str) -> None:
    if context.known.has_unread_changes(files, path):
        raise ToolError(
            f"{path} has changed since you last read or wrote it, and this call would lose that "
            "change. Read all of it again first, or change a part of it with edit."
        )


def _refuse_unapproved_changes(context: ToolContext, files: Files, path: str) -> None:
    if context.known.has_changed_since_preview(files, path, context.call_id):
        context.known.require_read(files, path, context.call_id)
        raise ToolError(
            f"{path} changed while this call waited for approval, so nothing was done. "
            "Read all of it again first."
        )


def _unknown_encoding_error(path: str, problem: str) -> ToolError:
    return ToolError(
        f"{path} is not UTF-8, so {problem}. Keep to ASCII, or use iconv with execute to convert "
        "it from its encoding, and back when you have changed it."
    )


def _refuse_second_encoding(path: str, old: str, new: str) -> None:
    """Allow only ASCII, and characters that `old` has just matched in the file."""
    for character in new:
        if not character.isascii() and character not in old:
            raise _unknown_encoding_error(path, f"writing {character!r} would mix two encodings")


def _refuse_half_a_character(path: str, text: str, old: str) -> None:
    """In Shift-JIS, GBK and Big5, a character's second byte can look like ASCII from `@` up."""
    first_line = old.partition("\n")[0]
    if first_line >= "@" and re.search(f"[^\\x00-\\x7f]{re.escape(first_line)}", text):
        raise ToolError(
            f"{path} is not UTF-8, and old_string may begin in the middle of a character there. "
            "Begin it at a space or at the start of a line."
        )


def _written(files: Files, path: str, content: str) -> bytes:
    """Return `content` in the form of the text file that it replaces, if there is one."""
    try:
        before = _whole(files, path)
    except (OSError, _TooLargeError):
        return content.encode()  # if the path is at fault, the write itself will say so
    if is_binary(before):
        return content.encode()
    source = Text.decode(before)
    if source.has_unknown_encoding:
        _refuse_second_encoding(path, "", content)
    if source.mark:
        content = content.removeprefix("\ufeff")
    return source.encode(with_line_ends_of(source.text, content))


def _edited(
    files: Files, path: str, old: str, new: str, everywhere: bool
) -> tuple[bytes, bytes, list[int]]:
    before = _whole(files, path)
    if is_binary(before):
        raise ToolError(f"{path} is a binary file, and edit changes only text.")
    source = Text.decode(before)
    if source.encode(source.text) != before:
        raise ToolError(f"{path} is not valid {source.encoding}. Change it with execute.")
    if source.has_unknown_encoding:
        if not old.isascii() and old.replace("\r", "") not in source.text.replace("\r", ""):
            raise _unknown_encoding_error(path, "only ASCII text can be matched in it")
        _refuse_second_encoding(path, old, new)
        _refuse_half_a_character(path, source.text, old)
    text, lines = replace(source.text, old, new, everywhere)
    return before, source.encode(text), lines


def _diff(files: Files, path: str, before: bytes | None, after: bytes) -> str:
    title = path
    with contextlib.suppress(OSError):
        real = files.real_path(path)
        if real != os.path.normpath(files.absolute(path)):
            title = f"{path} (a link to {real})"
    new = Text.decode(after).text
    if before is None:
        return unified_diff("", new, "/dev/null", title) or f"create the empty file {title}"
    return unified_diff(Text.decode(before).text, new, title, title) or f"no change to {title}"


async def _preview_write(context: ToolContext, path: str, content: str) -> str:
    def work(files: Files, path: str) -> str:
        context.known.record_preview(files, path, context.call_id)
        _refuse_unread_changes(context, files, path)
        try:
            before = _whole(files, path)
        except FileNotFoundError:
            before = None
        return _diff(files, path, before, _written(files, path, content))

    return await context.on_path(path, work)


@tool(ToolKind.CHANGES, _preview_write)
async def write(context: ToolContext, path: str, content: str) -> str:
    """Create a file with the given content, or replace all of one. Missing folders are created.
    An existing file's line ends and encoding are kept."""

    def work(files: Files, path: str) -> None:
        data = _written(files, path, content)
        _refuse_unapproved_changes(context, files, path)
        _refuse_unread_changes(context, files, path)
        files.write(path, data)
        context.known.record_write(files, path)

    await context.on_path(path, work, changing=True)
    lines = content.count("\n")
    if content and not content.endswith("\n"):
        lines += 1
    return f"Wrote {count(lines, 'line')} to {path}."


async def _preview_edit(
    context: ToolContext, path: str, old_string: str, new_string: str, replace_all: bool = False
) -> str:
    def work(files: Files, path: str) -> str:
        context.known.record_preview(files, path, context.call_id)
        before, after, _ = _edited(files, path, old_string, new_string, replace_all)
        return _diff(files, path, before, after)

    return await context.on_path(path, work)


@tool(ToolKind.CHANGES, _preview_edit)
async def edit(
    context: ToolContext,
    path: str,
    old_string: Annotated[str, "The exact text, without line numbers"],
    new_string: str,
    replace_all: Annotated[bool, "Replace every match"] = False,
) -> str:
    """Replace old_string with new_string in a file. old_string must match exactly one place,
    so include enough of the lines around it. The file's line ends and encoding are kept."""

    def work(files: Files, path: str) -> tuple[list[int], bool]:
        if replace_all:  # there may be matches by now that the approved diff did not show
            _refuse_unapproved_changes(context, files, path)
        # An edit keeps what others have saved, but it does not show that to the model.
        has_unread_changes = context.known.has_unread_changes(files, path)
        _, after, lines = _edited(files, path, old_string, new_string, replace_all)
        files.write(path, after)
        if not has_unread_changes:
            context.known.record_write(files, path)
        return lines, has_unread_changes

    lines, has_unread_changes = await context.on_path(path, work, changing=True)
    noun = "lines" if len(lines) > 1 else "line"
    more = " and beyond" if len(lines) == 10 else ""
    report = f"Edited {path} at {noun} {', '.join(map(str, lines))}{more}."
    if has_unread_changes:
        return f"{report}\n{CHANGED_NOTE}"
    return report


def _is_regular_file(files: Files, path: str) -> bool:
    """Deleting a symlink or an empty folder loses no text, whatever has changed."""
    try:
        with files.entry(path, follow=False) as (parent, name):
            return stat.S_ISREG(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
    except OSError:
        return False


async def _preview_delete(context: ToolContext, path: str) -> str:
    def work(files: Files, path: str) -> None:
        if _is_regular_file(files, path):
            context.known.record_preview(files, path, context.call_id)
            _refuse_unread_changes(context, files, path)

    await context.on_path(path, work)
    return f"delete {path}"


@tool(ToolKind.CHANGES, _preview_delete)
async def delete(context: ToolContext, path: str) -> str:
    """Delete one file, symlink or empty folder."""

    def work(files: Files, path: str) -> None:
        if _is_regular_file(files, path):
            _refuse_unapproved_changes(context, files, path)
            _refuse_unread_changes(context, files, path)
        files.delete(path)

    await context.on_path(path, work, changing=True)
    return f"Deleted {path}."
