"""This module draws a text field, which is text that is being edited, with its cursor."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer
from rich.cells import cell_len, get_character_cell_size
from rich.text import Text

from ...base.text import visible
from .renderer import Cursor, Drawing
from .styles import ACCENT, DIM, POINTER, TAB_SIZE

# Only about this many characters on each side of the cursor are laid out, so that a huge paste
# does not slow down every key.
_WINDOW = 4000


class _Row(NamedTuple):
    """A row on the screen shows `text[start:end]`."""

    start: int
    end: int


def draw_field(
    buffer: Buffer,
    width: int,
    *,
    height: int = 1,
    placeholder: str = "",
    prompt: str = POINTER,
    is_secret: bool = False,
) -> Drawing:
    """Draw the rows of `buffer` that are around its cursor, after a `prompt` of two cells."""
    first_margin = Text(prompt, f"bold {ACCENT}")
    text = buffer.text
    if not text:
        return Drawing([Text.assemble(first_margin, (placeholder, DIM))], Cursor(0, len(prompt)))
    if is_secret:
        text = "•" * len(text)

    cursor = buffer.cursor_position
    rows = _rows_around(text, cursor, width - len(prompt))
    cursor_row = _row_at(rows, cursor)
    top = max(min(cursor_row - height // 2, len(rows) - height), 0)
    selection = (0, 0)
    if buffer.selection_state:
        selection = buffer.document.selection_range()

    lines = []
    for number, row in enumerate(rows[top : top + height]):
        has_more_above = number == 0 and row.start > 0
        has_more_below = number == height - 1 and row.end < len(text)
        if has_more_above or has_more_below:
            margin = Text("⋮ ", DIM)
        elif row.start == 0:
            margin = first_margin
        else:
            margin = Text("  ")
        lines.append(Text.assemble(margin, *_styled_parts(text, row, selection)))

    before_cursor = text[rows[cursor_row].start : cursor]
    column = len(prompt) + cell_len(_displayed(before_cursor))
    return Drawing(lines, Cursor(cursor_row - top, column))


def position_in_row(buffer: Buffer, width: int, step: int) -> int | None:
    """Return the position `step` wrapped rows below the cursor, or None if no row is there."""
    cursor = buffer.cursor_position
    rows = _rows_around(buffer.text, cursor, width - len(POINTER))
    cursor_row = _row_at(rows, cursor)
    if not 0 <= cursor_row + step < len(rows):
        return None

    target = rows[cursor_row + step]
    last_position = target.end
    is_wrapped = buffer.text[target.end : target.end + 1] not in ("\n", "")
    if is_wrapped:  # its end is already the start of the next row
        last_position -= 1
    column = cursor - rows[cursor_row].start
    return min(target.start + column, last_position)


def _rows_around(text: str, cursor: int, width: int) -> list[_Row]:
    """Wrap the text that is near the cursor, at spaces where possible."""
    start = _window_start(text, cursor)
    window_end = min(cursor + _WINDOW, len(text))
    rows = []
    used_cells = 0
    after_last_space = 0
    for position, character in enumerate(text[start:window_end], start):
        if character == "\n":
            rows.append(_Row(start, position))
            start = position + 1
            used_cells = 0
            continue

        cells = _cell_size(character)
        if used_cells + cells > width and position > start:
            end = after_last_space if after_last_space > start else position
            rows.append(_Row(start, end))
            start = end
            used_cells = cell_len(_displayed(text[end:position]))
        used_cells += cells
        if character == " ":
            after_last_space = position + 1
    rows.append(_Row(start, window_end))
    return rows


def _window_start(text: str, cursor: int) -> int:
    """Return where to begin the layout. It moves in big steps, so that rows do not shift."""
    boundary = max(cursor // _WINDOW - 1, 0) * _WINDOW
    newline = text.rfind("\n", max(boundary - _WINDOW, 0), boundary)
    if newline < 0:
        return boundary
    return newline + 1


def _row_at(rows: list[_Row], position: int) -> int:
    return bisect_right(rows, position, key=lambda row: row.start) - 1


def _styled_parts(text: str, row: _Row, selection: tuple[int, int]) -> list[tuple[str, str]]:
    """Return what is before the selection in this row, what is in it, and what is after it."""
    start, end = (min(max(position, row.start), row.end) for position in selection)
    return [
        (_displayed(text[row.start : start]), ""),
        (_displayed(text[start:end]), "reverse"),
        (_displayed(text[end : row.end]), ""),
    ]


def _cell_size(character: str) -> int:
    if character.isprintable():
        return get_character_cell_size(character)
    return cell_len(_displayed(character))


def _displayed(text: str) -> str:
    return visible(text).replace("\t", " " * TAB_SIZE)
