"""Drawing text that is being edited."""

from __future__ import annotations

from bisect import bisect_right

from prompt_toolkit.buffer import Buffer
from rich.cells import cell_len, get_character_cell_size
from rich.text import Text

from ...base.text import visible
from .renderer import Drawn
from .styles import ACCENT, POINTER, QUIET

_NEAR = 4000  # characters on each side of the cursor. A huge paste is not laid out as a whole
_TAB = "    "


def _shown(text: str) -> str:
    return visible(text).replace("\t", _TAB)


def rows_of(text: str, cursor: int, width: int) -> tuple[list[tuple[int, int]], int]:
    """Where each row near the cursor starts and ends, and which of them has the cursor."""
    first = max(cursor // _NEAR - 1, 0) * _NEAR
    start, last = text.rfind("\n", max(first - _NEAR, 0), first) + 1 or first, cursor + _NEAR
    rows, used, after_space = [], 0, 0
    for place, character in enumerate(text[start:last], start):
        if character == "\n":
            rows.append((start, place))
            start, used = place + 1, 0
            continue
        is_plain = character.isprintable()
        size = get_character_cell_size(character) if is_plain else cell_len(_shown(character))
        if used + size > width and place > start:
            end = after_space if after_space > start else place
            rows.append((start, end))
            start, used = end, cell_len(_shown(text[end:place]))
        used += size
        after_space = place + 1 if character == " " else after_space
    rows.append((start, min(last, len(text))))
    return rows, bisect_right([start for start, _ in rows], cursor) - 1


def draw_field(
    buffer: Buffer, width: int, height: int = 1, hint: str = "", is_secret: bool = False
) -> Drawn:
    mark, cursor = Text(POINTER, f"bold {ACCENT}"), buffer.cursor_position
    text = "•" * len(buffer.text) if is_secret else buffer.text
    if not text:
        return Drawn([Text.assemble(mark, (hint, QUIET))], (0, len(mark)))
    rows, row = rows_of(text, cursor, width - len(mark))
    top = max(min(row - height // 2, len(rows) - height), 0)
    chosen = buffer.document.selection_range() if buffer.selection_state else (0, 0)
    lines = []
    for number, (start, end) in enumerate(rows[top : top + height]):
        has_more = (number == 0 and start > 0) or (number == height - 1 and end < len(text))
        margin = Text("⋮ ", QUIET) if has_more else "  " if start else mark
        low, high = (min(max(place, start), end) for place in chosen)
        pieces = ((text[start:low], ""), (text[low:high], "reverse"), (text[high:end], ""))
        lines.append(Text.assemble(margin, *((_shown(piece), style) for piece, style in pieces)))
    return Drawn(lines, (row - top, len(mark) + cell_len(_shown(text[rows[row][0] : cursor]))))


def move_by_row(buffer: Buffer, width: int, step: int) -> bool:
    """Up or down as the text is wrapped. False if there is no such row."""
    rows, row = rows_of(buffer.text, buffer.cursor_position, width - len(POINTER))
    if not 0 <= row + step < len(rows):
        return False
    start, end = rows[row + step]
    is_wrapped = buffer.text[end : end + 1] not in ("\n", "")
    buffer.cursor_position = min(start + buffer.cursor_position - rows[row][0], end - is_wrapped)
    return True
