"""Styled lines, and the last step before they reach the terminal.

Only the terminal's own palette is used, without black, white or any background. Its theme then
keeps everything readable on dark and on light.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from ...base.text import count, visible

ACCENT, GOOD, BAD, WARNING, QUIET = "cyan", "green", "red", "magenta", "dim"
POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "

_CONSOLE = Console(file=io.StringIO(), color_system="standard", force_terminal=True)
_TAB = 4


class Viewport(NamedTuple):
    width: int
    detail: bool = False
    thinking: bool = True


def ansi(line: Text, colour: bool = True) -> str:
    """Whatever slipped into `line`, the only control codes in the result are its styles."""
    pieces = []
    for text, style, _ in line.render(_CONSOLE) if line.spans else [(line.plain, None, None)]:
        style = style or _CONSOLE.get_style(line.style)
        text = visible(text).replace("\n", " ").replace("\t", " ")
        pieces.append(
            (style if colour else style.without_color).render(
                text, color_system=ColorSystem.STANDARD
            )
        )
    return "".join(pieces)


def wrap(text: Text, width: int) -> list[Text]:
    width = max(width, 2)
    if "\n" not in text.plain and "\t" not in text.plain and text.cell_len <= width:
        return [text]
    return list(text.wrap(_CONSOLE, width, overflow="fold", tab_size=_TAB))


def hang(mark: Text | str, text: Text, width: int, rest: Text | str | None = None) -> list[Text]:
    """`text` wrapped, with `mark` before its first line and the others lined up below."""
    indent = cell_len(str(mark))
    rest = " " * indent if rest is None else rest
    lines = wrap(text, width - indent)
    return [Text.assemble(rest if number else mark, line) for number, line in enumerate(lines)]


def clip(text: Text, width: int) -> Text:
    text = text.copy()
    text.expand_tabs(_TAB)
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def wrap_all(lines: Iterable[Text], width: int) -> list[Text]:
    return [piece for line in lines for piece in wrap(line, width)]


def left_out(number: int) -> Text:
    return Text(f"… {count(number, 'more line')}", QUIET)


def last_rows(lines: Sequence[Text], rows: int) -> list[Text]:
    return list(lines[-rows:]) if rows > 0 else []


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
