"""Drawing. Finished lines go into the terminal's own scrollback, and only the tail is redrawn.

prompt_toolkit reads keys and edits text. This takes the place of its renderer, which compares
cell by cell and has no way to print above itself within one frame.
"""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from prompt_toolkit.output import Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.styles import DummyStyle
from rich.text import Text

from .styles import ansi, clip

# Bracketed paste, and xterm's modifyOtherKeys, which tells Shift+Enter from Enter.
_MODES_ON, _MODES_OFF = "\x1b[?2004h\x1b[>4;1m\x1b[m", "\x1b[?2004l\x1b[>4;0m\x1b[m"
_BEGIN, _END = "\x1b[?2026h\x1b[?25l", "\x1b[?2026l"  # the terminal shows a frame all at once
_WRAP_OFF, _WRAP_ON, _SHOW_CURSOR = "\x1b[?7l", "\x1b[?7h", "\x1b[?25h"
_ALTERNATE_ON, _ALTERNATE_OFF = "\x1b[?1049h\x1b[H", "\x1b[?1049l"
_CLEAR_LINE = "\r\x1b[2K"
# Not from the first column: at the top of the screen, tmux would move it all into its history.
_CLEAR_DOWN = f"{_CLEAR_LINE}\x1b[C\x1b[J\r"


class Drawn(NamedTuple):
    lines: list[Text]
    cursor: tuple[int, int] | None = None  # row and column

    def between(self, above: Sequence[Text], below: Sequence[Text] = ()) -> Drawn:
        cursor = self.cursor and (self.cursor[0] + len(above), self.cursor[1])
        return Drawn([*above, *self.lines, *below], cursor)


class Frame(NamedTuple):
    tail: Drawn
    is_full_screen: bool = False


class TailRenderer(Renderer):
    def __init__(self, output: Output, draw: Callable[[int, int], Frame]) -> None:
        self._draw = draw
        self._colour = not os.environ.get("NO_COLOR")
        self._rewraps = not (os.environ.get("XTERM_VERSION") or os.environ.get("TERM") == "linux")
        self._finished: list[Text] = []
        self._shown: list[tuple[str, int]] = []  # each line of the tail, with its width
        self._cursor = (0, 0)
        self._size = output.get_size()
        self._has_modes = self._is_alternate = self._turns_page = False
        super().__init__(DummyStyle(), output)

    def size(self) -> tuple[int, int]:
        """Width and height. The last column is left free: terminals differ in what it does."""
        rows, columns = self.output.get_size()
        return max(columns - 1, 10), rows

    def print(self, lines: list[Text]) -> None:
        """With the next frame."""
        self._finished += lines

    def turn_page(self) -> None:
        """With the next frame, scroll what is on the screen away. It stays in the scrollback."""
        self._turns_page = True

    def render(self, app: Any = None, layout: Any = None, is_done: bool = False) -> None:
        width, height = self.size()
        (lines, cursor), is_full_screen = self._draw(width, height)
        is_resized = self._size != self.output.get_size()
        out = [_BEGIN, _MODES_ON * (not self._has_modes), self._to_top()]
        self._has_modes = True
        prints = bool(self._finished or self._turns_page) and not is_full_screen
        if prints or is_resized or is_full_screen != self._is_alternate:
            out += [self._cleared(is_full_screen), self._printed() if prints else ""]
        # Where too little fits, the cursor's line is the last to go.
        cut = max(min(len(lines) - height, cursor[0] if cursor else len(lines)), 0)
        lines = [clip(s, width) if s.cell_len > width else s for s in lines[cut : cut + height]]
        shown = [(ansi(line, self._colour), line.cell_len) for line in lines or [Text()]]
        out.append(_WRAP_OFF)
        for row, line in enumerate(shown):
            is_same = self._shown[row : row + 1] == [line]
            out += ["\r\n" * bool(row), "" if is_same else _CLEAR_LINE + line[0]]
        last = len(shown) - 1
        if len(self._shown) > len(shown):
            out.append(f"\n{_CLEAR_DOWN}\x1b[A")
        row, column = self._cursor = (cursor[0] - cut, cursor[1]) if cursor else (last, 0)
        out += [_WRAP_ON, "\r", _move(last - row, "A"), _move(column, "C")]
        self._shown = shown
        self.write("".join([*out, _SHOW_CURSOR * bool(cursor), _END]))

    def erase(self, leave_alternate_screen: bool = True) -> None:
        """Leave the terminal as we found it, for good or for another program."""
        if not leave_alternate_screen:  # a resize, which the next frame deals with
            return
        out = self._to_top() + self._cleared(False) + self._printed()
        self.write(out + _MODES_OFF * self._has_modes + _SHOW_CURSOR)
        self._has_modes = False

    def reset(self, _scroll: bool = False, leave_alternate_screen: bool = True) -> None:
        pass

    def request_absolute_cursor_position(self) -> None:
        pass

    def clear(self) -> None:
        self.turn_page()

    def write(self, text: str) -> None:
        data = memoryview(text.encode(self.output.encoding() or "utf-8", "replace"))
        with suppress(OSError):  # it has hung up, and reading it will tell
            while data:
                select.select([], [self.output.fileno()], [])
                with suppress(BlockingIOError):
                    data = data[os.write(self.output.fileno(), data) :]

    def _to_top(self) -> str:
        """A terminal that got narrower has wrapped the tail's lines, and moved the cursor down."""
        (row, column), before, self._size = self._cursor, self._size, self.output.get_size()
        self._cursor = (0, 0)
        if self._is_alternate:
            return "\x1b[H"
        if (columns := self._size.columns) < before.columns and self._rewraps:
            row = sum(max(-(-size // columns), 1) for _, size in self._shown[:row])
            row += column // columns
        return "\r" + _move(row, "A")

    def _cleared(self, is_alternate: bool) -> str:
        was_alternate, self._is_alternate, self._shown = self._is_alternate, is_alternate, []
        if was_alternate == is_alternate:
            return _CLEAR_DOWN
        return _CLEAR_DOWN + (_ALTERNATE_ON if is_alternate else _ALTERNATE_OFF) + _CLEAR_DOWN

    def _printed(self) -> str:
        page = "\n" * (self._size.rows - 1) + "\x1b[H" if self._turns_page else ""
        lines, self._finished, self._turns_page = self._finished, [], False
        return page + "".join(f"{ansi(line, self._colour)}\r\n" for line in lines)


def _move(distance: int, direction: str) -> str:
    return f"\x1b[{distance}{direction}" if distance > 0 else ""
