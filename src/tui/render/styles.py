"""This module lays out styled lines, and turns them into text for the terminal.

It uses only the terminal's own palette, without black, white or any background. The terminal's
theme then keeps everything readable, whether it is dark or light.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from ...base.text import count, visible

ACCENT = "cyan"
GOOD = "green"
BAD = "red"
WARNING = "magenta"
DIM = "dim"

POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
SEPARATOR = " · "
TAB_SIZE = 4

_CONSOLE = Console(file=io.StringIO(), color_system="standard", force_terminal=True)
_MIN_WIDTH = 2  # the widest character takes two cells


class Viewport(NamedTuple):
    """A viewport says how wide the transcript is drawn, and how much of it is shown."""

    width: int
    shows_detail: bool = False
    shows_thinking: bool = True


def to_ansi(line: Text, colour: bool = True) -> str:
    """Return `line` as terminal output, in which the only control codes are its styles."""
    segments: Iterable[tuple[str, Style | None, object]] = [(line.plain, None, None)]
    if line.spans:
        segments = line.render(_CONSOLE)

    pieces = []
    for text, own_style, _ in segments:
        style = own_style or _CONSOLE.get_style(line.style)
        if not colour:
            style = style.without_color
        harmless = visible(text).replace("\n", " ").replace("\t", " ")
        pieces.append(style.render(harmless, color_system=ColorSystem.STANDARD))
    return "".join(pieces)


def wrap(text: Text, width: int) -> list[Text]:
    width = max(width, _MIN_WIDTH)
    is_simple = "\n" not in text.plain and "\t" not in text.plain
    if is_simple and text.cell_len <= width:
        return [text]
    return list(text.wrap(_CONSOLE, width, overflow="fold", tab_size=TAB_SIZE))


def wrap_all(lines: Iterable[Text], width: int) -> list[Text]:
    return [row for line in lines for row in wrap(line, width)]


def wrap_after(
    prefix: Text | str, text: Text, width: int, later_prefix: Text | str | None = None
) -> list[Text]:
    """Wrap `text` with a hanging indent.

    `prefix` comes before the first row. The other rows get `later_prefix`, which by default is
    blank and just as wide.
    """
    indent = cell_len(str(prefix))
    if later_prefix is None:
        later_prefix = " " * indent
    return add_prefixes(wrap(text, width - indent), prefix, later_prefix)


def add_prefixes(rows: Sequence[Text], first: Text | str, later: Text | str) -> list[Text]:
    """Put `first` before the first row, and `later` before each of the others."""
    prefixed = []
    prefix = first
    for row in rows:
        prefixed.append(Text.assemble(prefix, row))
        prefix = later
    return prefixed


def clip(text: Text, width: int) -> Text:
    """Return a copy of `text` that is cut to `width`, with an ellipsis where it was cut."""
    clipped = text.copy()
    clipped.expand_tabs(TAB_SIZE)
    clipped.truncate(max(width, 1), overflow="ellipsis")
    return clipped


def omitted_lines(number: int) -> Text:
    """Return the line that stands in for `number` lines that are not shown."""
    return Text(f"… {count(number, 'more line')}", DIM)


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    if minutes:
        return f"{minutes}m {seconds:02}s"
    return f"{seconds}s"
