"""This module lays out Markdown tables."""

from __future__ import annotations

import re
from itertools import zip_longest

from rich.text import Text

from .inline import render_inline
from .styles import DIM, wrap, wrap_all

_CELL_END = re.compile(r"(?<!\\)\|")
_DIVIDER = re.compile(r"[\s|:]*-[\s|:-]*")
_GAP = "  "
_MIN_COLUMN_WIDTH = 6


def is_table_row(line: str) -> bool:
    return line.lstrip().startswith("|")


def render_table(source: list[str], width: int) -> list[Text]:
    """Return the table in columns, or as plain wrapped rows if it has too many to fit."""
    has_header = len(source) > 1 and bool(_DIVIDER.fullmatch(source[1]))
    if has_header:
        rows = [_cells(source[0], "bold")] + [_cells(line) for line in source[2:]]
    else:
        rows = [_cells(line) for line in source]

    widths = _column_widths(rows, width)
    if widths is None:
        return wrap_all((Text(" | ").join(row) for row in rows), width)

    lines = _render_row(rows[0], widths)
    if has_header:
        lines.append(Text(_GAP.join("─" * size for size in widths), DIM))
    for row in rows[1:]:
        lines += _render_row(row, widths)
    return lines


def _cells(line: str, style: str = "") -> list[Text]:
    after_each_bar = _CELL_END.split(line.strip())[1:]
    cells = [cell.strip().replace("\\|", "|") for cell in after_each_bar]
    if len(cells) > 1 and not cells[-1]:  # the line ends with a bar
        cells.pop()
    return [render_inline(cell, style) for cell in cells]


def _column_widths(rows: list[list[Text]], width: int) -> list[int] | None:
    """Narrow the widest columns until the table fits. Return None if it cannot."""
    widths = []
    for column in zip_longest(*rows, fillvalue=Text()):
        widest_cell = max(cell.cell_len for cell in column)
        widths.append(min(widest_cell, width))

    room = width - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room:
        widest = max(widths)
        if widest <= _MIN_COLUMN_WIDTH:
            return None
        widths[widths.index(widest)] -= 1
    return widths


def _render_row(cells: list[Text], widths: list[int]) -> list[Text]:
    wrapped_cells = map(wrap, cells, widths)
    lines = []
    for pieces in zip_longest(*wrapped_cells, fillvalue=Text()):
        line = Text(_GAP).join(map(_pad, pieces, widths))
        line.rstrip()
        lines.append(line)
    return lines


def _pad(text: Text, width: int) -> Text:
    return text + " " * (width - text.cell_len)
