"""This module draws Markdown as it streams.

It works line by line, and how a line looks depends only on the lines before it. So each line is
drawn for good once, and the cost is linear whatever the shape of the answer. A table waits for
its last row, and a very long line is drawn in pieces.
"""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from rich.text import Text

from ...base.text import printable
from .highlighting import StreamHighlighter
from .inline import render_inline
from .styles import ACCENT, DIM, TAB_SIZE, add_prefixes, wrap, wrap_after
from .tables import is_table_row, render_table

# These limits keep each step short, so that keys are handled between steps.
_MAX_PIECE_CHARACTERS = 1200
_CODE_LINES_AT_ONCE = 12
_TABLE_ROWS_AT_ONCE = 60
_LEXER_WAIT_SECONDS = 0.002

_PREVIEWED_TABLE_ROWS = 20
_MAX_RULE_WIDTH = 40
_MAX_QUOTE_DEPTH = 4
_MAX_INDENT = 16

_FENCE = re.compile(r"(?P<indent> *)(?P<fence>`{3,}(?=[^`]*$)|~{3,})(?P<info>.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_LINE_START = re.compile(
    r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?P<marker>(?:#{1,6}|[-*+]|\d{1,9}[.)]) +)?"
)


class _Piece(NamedTuple):
    """A piece is a whole line of the source, or a part of a very long one."""

    text: str
    ends_line: bool


class _Prose(NamedTuple):
    """This is a line of prose, with what goes before its first row and before its later rows."""

    prefix: Text
    later_prefix: Text
    style: str
    text: Text


class _CodeFence(NamedTuple):
    """This is a fenced block of code that has not ended yet."""

    fence: str
    indent: int
    highlighter: StreamHighlighter

    def is_closed_by(self, line: str) -> bool:
        stripped = line.strip()
        return stripped.startswith(self.fence) and not stripped.strip(self.fence[0])

    def dedent(self, line: str) -> str:
        return line[: self.indent].lstrip(" ") + line[self.indent :]


class MarkdownStream:
    """This renderer is fed Markdown in any portions, and gives out each finished row once."""

    def __init__(self) -> None:
        self._pieces: deque[_Piece] = deque()
        self._unfinished_line = ""  # the text after the last piece
        self._is_closed = False

        self._open_prose: _Prose | None = None  # the last row of a line that has more pieces
        self._code: _CodeFence | None = None
        self._code_line = ""  # the pieces so far of a long line of code
        self._table_rows: list[str] = []

        self._has_output = False
        self._owes_blank_line = False

    def feed(self, text: str) -> None:
        *lines, rest = (self._unfinished_line + text.replace("\r", "")).split("\n")
        for line in lines:
            line_end = self._queue_long_start(line)
            self._pieces.append(_Piece(line_end, ends_line=True))
        self._unfinished_line = self._queue_long_start(rest)

    def close(self) -> None:
        """Mark the end of the text."""
        self.feed("\n")
        self._is_closed = True

    def take(self, width: int) -> list[Text] | None:
        """Do a small amount of work, and return the rows that it finished, which may be none.

        Return None if there is nothing to do until more is fed.
        """
        if self._table_rows and self._is_table_complete():
            rows = render_table(self._table_rows, width)
            self._table_rows = []
            return self._emit(rows)
        if not self._pieces:
            return None
        if self._code:
            return self._emit(self._take_code(self._code))
        return self._emit(self._take_text(width))

    def peek(self, width: int) -> list[Text]:
        """Return a preview of what follows the rows that were taken."""
        rows = self._preview(width)
        if rows and self._owes_blank_line:
            return [Text(), *rows]
        return rows

    def _preview(self, width: int) -> list[Text]:
        text = ""
        if not self._pieces:
            text = printable(self._unfinished_line)

        if self._table_rows:
            latest_rows = self._table_rows[-_PREVIEWED_TABLE_ROWS:]
            return [Text(row, DIM) for row in [*latest_rows, text]]
        if self._code and text:
            return wrap(self._code.highlighter.peek(self._code.dedent(text)), width)
        if text or self._open_prose:
            prose = self._prose_with(text)
            return wrap_after(prose.prefix, prose.text, width, prose.later_prefix)
        return []

    def _queue_long_start(self, line: str) -> str:
        """Queue pieces from the start of `line` until the rest is short, and return that rest."""
        start = 0
        while len(line) - start > _MAX_PIECE_CHARACTERS:
            end = start + _cut_position(line[start : start + _MAX_PIECE_CHARACTERS])
            self._pieces.append(_Piece(line[start:end], ends_line=False))
            start = end
        return line[start:]

    def _next_piece(self) -> _Piece:
        text, ends_line = self._pieces.popleft()
        return _Piece(printable(text), ends_line)

    def _is_table_complete(self) -> bool:
        if not self._pieces:
            return self._is_closed
        following = self._pieces[0]
        continues = following.ends_line and is_table_row(following.text)
        return not continues or len(self._table_rows) >= _TABLE_ROWS_AT_ONCE

    def _take_text(self, width: int) -> list[Text]:
        """Take the next piece, which is outside any block of code."""
        piece = self._next_piece()
        is_whole_line = piece.ends_line and not self._open_prose
        if not is_whole_line:
            return self._take_prose(piece, width)

        if not piece.text.strip():
            self._owes_blank_line = self._has_output
            return []
        fence = _FENCE.fullmatch(piece.text)
        if fence:
            return self._open_code(fence)
        if is_table_row(piece.text):
            self._table_rows.append(piece.text)
            return []
        if _RULE.fullmatch(piece.text):
            return [Text("─" * min(width, _MAX_RULE_WIDTH), DIM)]
        return self._take_prose(piece, width)

    def _take_prose(self, piece: _Piece, width: int) -> list[Text]:
        prose = self._prose_with(piece.text)
        rows = wrap(prose.text, width - prose.prefix.cell_len)
        self._open_prose = None
        if not piece.ends_line:  # the next piece continues the last row
            last_row = rows.pop()
            prefix = prose.later_prefix if rows else prose.prefix
            self._open_prose = prose._replace(prefix=prefix, text=last_row)
        return add_prefixes(rows, prose.prefix, prose.later_prefix)

    def _prose_with(self, text: str) -> _Prose:
        """Return the open line of prose with `text` added, or else the line that `text` starts."""
        prose = self._open_prose
        if prose is None:
            return _start_prose(text)
        return prose._replace(text=Text.assemble(prose.text, render_inline(text, prose.style)))

    def _open_code(self, fence: re.Match[str]) -> list[Text]:
        info_words = fence["info"].split()
        language = info_words[0] if info_words else ""
        self._code = _CodeFence(fence["fence"], len(fence["indent"]), StreamHighlighter(language))
        return [Text(f"```{language}", DIM)]

    def _take_code(self, code: _CodeFence) -> list[Text]:
        """Take some lines of code. The terminal wraps them, so they can be copied as they are."""
        if not code.highlighter.is_ready(_LEXER_WAIT_SECONDS):
            return []
        piece = self._next_piece()
        self._code_line += piece.text
        if not piece.ends_line:
            return []

        lines = [self._code_line]
        self._code_line = ""
        if code.is_closed_by(lines[0]):
            self._code = None
            return [Text("```", DIM)]
        while self._pieces and lines[-1].strip() and len(lines) < _CODE_LINES_AT_ONCE:
            following = self._pieces[0]
            if not following.ends_line or code.is_closed_by(following.text):
                break
            lines.append(self._next_piece().text)
        return code.highlighter.take([code.dedent(line) for line in lines])

    def _emit(self, rows: list[Text]) -> list[Text]:
        """Return `rows`, after the blank line that is owed, if one is.

        Blank lines are held back so that a run of them becomes one, and none ends the answer.
        """
        if not rows:
            return rows
        if self._owes_blank_line:
            rows = [Text(), *rows]
        self._owes_blank_line = False
        self._has_output = True
        return rows


def _start_prose(line: str) -> _Prose:
    """Parse the quote marks, indent, and heading or list marker that `line` starts with."""
    line = line.expandtabs(TAB_SIZE)
    start = _LINE_START.match(line)
    assert start is not None  # every part of the pattern is optional

    marker = (start["marker"] or "").strip()
    style = ""
    bullet = ""
    if marker in ("#", "##"):
        style = f"bold {ACCENT}"
    elif marker.startswith("#"):
        style = "bold"
    elif marker in ("-", "*", "+"):
        bullet = "• "
    elif marker:
        bullet = f"{marker} "

    quote_depth = min(start["quote"].count(">"), _MAX_QUOTE_DEPTH)
    margin = Text.assemble(("│ " * quote_depth, DIM), start["indent"][:_MAX_INDENT])
    return _Prose(
        prefix=Text.assemble(margin, (bullet, ACCENT)),
        later_prefix=margin + " " * len(bullet),
        style=style,
        text=render_inline(line[start.end() :], style),
    )


def _cut_position(text: str) -> int:
    """Return where to cut `text`: if possible at its last space that is in no styled span."""
    spaces = [space.start() for space in re.finditer(" ", text) if space.start() > 0]
    for position in reversed(spaces):
        if not _has_open_span(text[:position]):
            return position
    if spaces:
        return spaces[-1]
    return len(text)


def _has_open_span(text: str) -> bool:
    return (
        text.count("`") % 2 == 1 or text.count("**") % 2 == 1 or text.count("[") > text.count("]")
    )
