"""Markdown, drawn as it streams.

The unit is the line, not the document: a line's look depends only on what came before it. So
each is drawn for good once, and the cost is linear however the answer is shaped. A table waits
for its last row, and a very long line is taken in pieces.
"""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from rich.text import Text

from ...base.text import printable
from .highlighting import CodeStream
from .inline import inline, table
from .styles import ACCENT, QUIET, hang, wrap

_PIECE = 1200  # characters
_PATIENCE = 0.002
_CODE_LINES_AT_ONCE = 12
_TABLE_ROWS_AT_ONCE = 60
_FENCE = re.compile(r"( *)(?:(`{3,})([^`]*)|(~{3,})(.*))")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_LEAD = re.compile(
    r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?P<mark>(?:#{1,6}|[-*+]|\d{1,9}[.)]) +)?"
)


class _Open(NamedTuple):
    """A line of prose that goes on in the next piece."""

    first: Text
    rest: Text
    style: str
    text: Text


class _Code(NamedTuple):
    fence: str
    indent: int
    stream: CodeStream

    def is_end(self, line: str) -> bool:
        return line.strip().startswith(self.fence) and not line.strip().strip(self.fence[0])

    def dedent(self, line: str) -> str:
        return line[: self.indent].lstrip(" ") + line[self.indent :]


class Markdown:
    def __init__(self) -> None:
        self._pieces: deque[tuple[str, bool]] = deque()  # each with whether it ends its line
        self._partial = ""
        self._closed = False
        self._open: _Open | None = None
        self._code: _Code | None = None
        self._code_start = ""
        self._rows: list[str] = []
        self._has_text = self._owes_blank = False

    def feed(self, text: str) -> None:
        *lines, rest = (self._partial + text.replace("\r", "")).split("\n")
        for line in lines:
            self._pieces.append((self._cut(line), True))
        self._partial = self._cut(rest)

    def close(self) -> None:
        self.feed("\n")
        self._closed = True

    def take(self, width: int) -> list[Text] | None:
        """The next lines that will not change, for a small amount of work. None: no more yet."""
        if self._rows and self._is_table_whole():
            rows, self._rows = self._rows, []
            return self._spaced(table(rows, width))
        if not self._pieces:
            return None
        if self._code and not self._code.stream.is_ready(_PATIENCE):
            return []
        text, ends = self._pieces.popleft()
        text = printable(text)
        if self._code:
            return self._spaced(self._take_code(self._code, text, ends))
        if ends and not self._open:
            if not text.strip():
                self._owes_blank = self._has_text
                return []
            if fence := _FENCE.fullmatch(text):
                language = "".join((fence[3] or fence[5] or "").split()[:1])
                self._code = _Code(fence[2] or fence[4], len(fence[1]), CodeStream(language))
                return self._spaced([Text(f"```{language}", QUIET)])
            if _is_row(text):
                self._rows.append(text)
                return []
            if _RULE.fullmatch(text):
                return self._spaced([Text("─" * min(width, 40), QUIET)])
        line = self._prose(text)
        lines = wrap(line.text, width - line.first.cell_len)
        self._open = None
        if not ends:
            last = lines.pop()
            self._open = line._replace(first=line.rest if lines else line.first, text=last)
        marks = [line.first, *[line.rest] * len(lines)]
        return self._spaced([Text.assemble(*pair) for pair in zip(marks, lines, strict=False)])

    def peek(self, width: int) -> list[Text]:
        """What follows the lines that were taken, as it stands."""
        text, lines = "" if self._pieces else printable(self._partial), []
        if self._rows:
            lines = [Text(row, QUIET) for row in self._rows[-20:]] + [Text(text, QUIET)]
        elif self._code:
            lines = wrap(self._code.stream.peek(self._code.dedent(text)), width) if text else []
        elif text or self._open:
            line = self._prose(text)
            lines = hang(line.first, line.text, width, line.rest)
        return [Text()] * (self._owes_blank and bool(lines)) + lines

    def _cut(self, line: str) -> str:
        """Queue all of a long line but its end, if possible not from within a styled span."""
        start = 0
        while len(line) - start > _PIECE:
            piece = line[start : start + _PIECE]
            spaces = [match.start() for match in re.finditer(" ", piece) if match.start()][::-1]
            clear = (space for space in spaces if _is_balanced(piece[:space]))
            size = next(clear, spaces[0] if spaces else _PIECE)
            self._pieces.append((piece[:size], False))
            start += size
        return line[start:]

    def _is_table_whole(self) -> bool:
        if not self._pieces:
            return self._closed
        text, ends = self._pieces[0]
        return not (ends and _is_row(text)) or len(self._rows) >= _TABLE_ROWS_AT_ONCE

    def _take_code(self, code: _Code, text: str, ends: bool) -> list[Text]:
        """Code is left for the terminal to wrap, so that it can be copied as it is."""
        self._code_start += text
        if not ends:
            return []
        lines, self._code_start = [self._code_start], ""
        if code.is_end(lines[0]):
            self._code = None
            return [Text("```", QUIET)]
        while self._pieces and lines[-1].strip() and len(lines) < _CODE_LINES_AT_ONCE:
            text, ends = self._pieces[0]
            if not ends or code.is_end(text):
                break
            lines.append(printable(self._pieces.popleft()[0]))
        return code.stream.take([code.dedent(line) for line in lines])

    def _prose(self, text: str) -> _Open:
        if line := self._open:
            return line._replace(text=Text.assemble(line.text, inline(text, line.style)))
        text = text.expandtabs(4)
        lead = _LEAD.match(text)
        assert lead is not None
        mark, style = (lead["mark"] or "").strip(), ""
        if mark.startswith("#"):
            mark, style = "", f"bold {ACCENT}" if len(mark) < 3 else "bold"
        mark = "• " if mark in ("-", "*", "+") else f"{mark} " * bool(mark)
        margin = Text.assemble(
            ("│ " * min(lead["quote"].count(">"), 4), QUIET), lead["indent"][:16]
        )
        first = Text.assemble(margin, (mark, ACCENT))
        return _Open(first, margin + " " * len(mark), style, inline(text[lead.end() :], style))

    def _spaced(self, lines: list[Text]) -> list[Text]:
        """Blank lines are held back, so that a run is one and none ends the answer."""
        if not lines:
            return lines
        blank, self._owes_blank, self._has_text = self._owes_blank, False, True
        return [Text()] * blank + lines


def _is_row(line: str) -> bool:
    return line.lstrip().startswith("|")


def _is_balanced(text: str) -> bool:
    return not (text.count("`") % 2 or text.count("**") % 2 or text.count("[") > text.count("]"))
