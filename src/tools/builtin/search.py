"""glob and grep."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import trio

from ...base.globs import compile_glob, is_glob
from ...base.text import count
from ...sandbox.files import Files
from ...sandbox.walk import Found, Walk
from ..files.names import composed
from ..files.textfile import (
    MAX_WIDE_BYTES,
    Text,
    declared_encoding,
    has_undecoded_bytes,
    is_binary,
    is_wide,
)
from ..tool import ToolContext, ToolError, ToolKind, ToolOutput, tool

if TYPE_CHECKING:
    import regex

SEARCH_SECONDS = 20
_MAX_PATHS = 1000
_MAX_MATCHES = 500
_LINE_WIDTH = 300
_BLOCK = 1 << 20


class _OutOfTimeError(Exception):
    pass


class _Search:
    """A walk with limits, which says so when it stops short."""

    def __init__(self, files: Files) -> None:
        self.walk = Walk(files, self.seconds_left)
        self.not_utf8: set[str] = set()  # the files where that may have affected the results
        self._workspace = files.start + "/"
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def seconds_left(self) -> float:
        trio.from_thread.check_cancelled()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise _OutOfTimeError
        return left

    def find(
        self, pattern: regex.Pattern[str], text: str, start: int, end: int
    ) -> regex.Match[str] | None:
        try:
            return pattern.search(text, start, end, concurrent=True, timeout=self.seconds_left())
        except TimeoutError:
            raise _OutOfTimeError from None

    def short(self, path: str) -> str:
        return path.removeprefix(self._workspace)

    def matching(self, top: str, glob: str) -> Iterator[Found]:
        try:
            pattern = compile_glob(composed(glob).removeprefix("!").removeprefix("./"))
        except ValueError as error:
            raise ToolError(f"{error}; split it up.", "bad_arguments") from None
        by_name, start = "/" not in glob, len(top.rstrip("/")) + 1
        for found in self.walk.under(top):
            name = found.entry.name if by_name else found.path[start:]
            match = pattern.fullmatch(composed(name))
            if bool(match) != glob.startswith("!"):
                yield found

    def report(self, results: Iterator[str], most: int, room: int) -> ToolOutput:
        lines: list[str] = []
        partial = ""
        try:
            for line in results:
                if len(lines) == most or (room := room - len(line) - 1) < 0:
                    partial = f"there are more than these {len(lines)}"
                    break
                lines.append(line)
        except _OutOfTimeError:
            partial = f"the search stopped after {SEARCH_SECONDS} s"
        if partial:
            lines.append(f"[Partial: {partial}. Narrow the pattern or the path.]")
        lines = lines or ["No matches. What .gitignore names is left out, unless path is in it."]
        if unreadable := self.walk.unreadable:
            first = self.short(unreadable[0])
            lines.append(
                f"[Partial: {count(len(unreadable), 'path')} could not be read, such as {first}.]"
            )
        if self.not_utf8:
            first = self.short(min(self.not_utf8))
            lines.append(
                f"[Not UTF-8: {count(len(self.not_utf8), 'file')}, such as {first}. "
                "Only ASCII text is matched and shown there.]"
            )
        return ToolOutput("\n".join(lines), {"truncated": bool(partial or unreadable)})


@tool(ToolKind.READS)
async def glob(
    context: ToolContext,
    pattern: Annotated[
        str, "Such as src/**/*.{c,h}. One without a slash matches names at any depth"
    ],
    path: Annotated[str, "The folder to search; the workspace by default"] = ".",
) -> ToolOutput:
    """Find files by name. What .gitignore names is left out."""
    if pattern.startswith(("/", "../")):  # the part that leads elsewhere is a path
        head = os.path.dirname(pattern)
        while is_glob(head):
            head = os.path.dirname(head)
        path, pattern = os.path.join(path, head), "./" + pattern[len(head) :].lstrip("/")

    def work(files: Files, path: str) -> ToolOutput:
        search = _Search(files)
        found = search.matching(files.real_path(path), pattern)
        return search.report((search.short(f.path) for f in found), _MAX_PATHS, context.limit)

    return await context.on_path(path, work)


@tool(ToolKind.READS)
async def grep(
    context: ToolContext,
    pattern: Annotated[str, "A regular expression, Perl style. Start it with (?i) to ignore case"],
    path: Annotated[str, "A file or folder; the workspace by default"] = ".",
    glob: Annotated[str, "Only files that match this, such as *.py or !*.lock"] = "*",
) -> ToolOutput:
    """Search the text of files. Gives path:line:text. What .gitignore names is left out."""

    def work(files: Files, path: str) -> ToolOutput:
        import regex  # unlike `re`, it has a time limit and lets other threads run

        try:
            compiled = regex.compile(pattern, regex.MULTILINE)
        except (regex.error, RecursionError, OverflowError) as error:
            text = f"The pattern is not a regular expression: {error}. Escape ( [ and the like."
            raise ToolError(text, "bad_arguments") from None
        search, top = _Search(files), files.real_path(path)
        if stat.S_ISDIR(files.stat(top).st_mode):
            results = _in_tree(search, compiled, top, glob or "*")
            return search.report(results, _MAX_MATCHES, context.limit)
        with files.open(top) as file:
            results = _in_file(search, compiled, top, file.fileno())
            return search.report(results, _MAX_MATCHES, context.limit)

    return await context.on_path(path, work)


def _in_tree(search: _Search, pattern: regex.Pattern[str], top: str, glob: str) -> Iterator[str]:
    for found in search.matching(top, glob):
        if not found.entry.is_file(follow_symlinks=False):
            continue
        try:
            descriptor = found.open()
            try:
                yield from _in_file(search, pattern, found.path, descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            search.walk.unreadable.append(found.path)


def _in_file(search: _Search, pattern: regex.Pattern[str], path: str, file: int) -> Iterator[str]:
    number = 1
    for text, is_last in _blocks(file):
        if not pattern.pattern.isascii() and has_undecoded_bytes(text):
            search.not_utf8.add(path)
        position = counted = 0
        while position < len(text):
            match = search.find(pattern, text, position, len(text))
            if not match or (match.start() == len(text) and text.endswith("\n")):
                break
            start = text.rfind("\n", 0, match.start()) + 1
            position = text.find("\n", match.start()) + 1 or len(text) + 1
            if match.end() >= position and not (
                match := search.find(pattern, text, start, position - 1)
            ):
                continue  # it only matched by running on into the next line
            number, counted = number + text.count("\n", counted, start), start
            left = (
                max(start, match.start() - _LINE_WIDTH // 2)
                if position - start > _LINE_WIDTH
                else start
            )
            right = min(position - 1, left + _LINE_WIDTH)
            line = "…" * (left > start) + text[left:right] + "…" * (right < position - 1)
            if has_undecoded_bytes(line):
                search.not_utf8.add(path)
            yield f"{search.short(path)}:{number}:{line}"
        number += 0 if is_last else text.count("\n", counted)


def _blocks(file: int) -> Iterator[tuple[str, bool]]:
    """Yield a text file in runs of whole lines, so that memory stays flat, and flag the last."""
    data = os.read(file, _BLOCK)
    if is_binary(data):
        return
    if is_wide(data):
        if os.fstat(file).st_size <= MAX_WIDE_BYTES:
            data += os.read(file, MAX_WIDE_BYTES)
            yield Text.decode(data).text.replace("\r\n", "\n"), True
        return
    _, mark = declared_encoding(data)
    start = len(mark)
    while data:
        is_last = len(data) < _BLOCK
        end = data.rfind(b"\n") + 1
        if end and not is_last:
            os.lseek(file, end - len(data), os.SEEK_CUR)
            data = data[:end]
        text = data[start:].decode(errors="surrogateescape")
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        yield text, is_last
        if is_last:
            return
        data = os.read(file, _BLOCK)
        start = 0
