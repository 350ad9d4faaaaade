"""Markdown within a line, and tables."""

from __future__ import annotations

import re
from itertools import zip_longest

from markdown_it import MarkdownIt
from rich.text import Text

from ...base.text import visible
from .styles import ACCENT, QUIET, wrap, wrap_all

# Without HTML, `Vec<T>` stays as it was written.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_MARKUP = re.compile(r"[*_`~\[<&\\]")
_CELL_END = re.compile(r"(?<!\\)\|")
_DIVIDER = re.compile(r"[\s|:]*-[\s|:-]*")
_GAP = "  "
_LEAST_COLUMN = 6


def inline(source: str, style: str = "") -> Text:
    text, styles, address, link_start = Text(), [style], "", 0
    if not _MARKUP.search(source):
        return text.append(source, style)
    for token in _PARSER.parseInline(source)[0].children or ():
        name, _, side = token.type.rpartition("_")
        if side == "open":
            styles.append(_STYLES.get(name, ""))
            if name == "link":
                address, link_start = str(token.attrs["href"]), len(text)
        elif side == "close":
            styles.pop()
            if name == "link" and text.plain[link_start:] != address:  # never hide where it leads
                text.append(f" ({address})", QUIET)
        else:
            own = ACCENT if token.type == "code_inline" else ""
            text.append(visible(token.content), " ".join([*styles, own]).strip())
    return text


def table(rows: list[str], width: int) -> list[Text]:
    has_head = len(rows) > 1 and bool(_DIVIDER.fullmatch(rows[1]))
    cells = [
        [inline(cell, "bold" * (has_head and not number)) for cell in _cells(row)]
        for number, row in enumerate(rows)
        if not (has_head and number == 1)
    ]
    columns = zip_longest(*cells, fillvalue=Text())
    widths = [min(max(cell.cell_len for cell in column), width) for column in columns]
    room = width - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room and max(widths) > _LEAST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    if sum(widths) > room:
        return wrap_all((Text(" | ").join(row) for row in cells), width)
    lines = []
    for number, row in enumerate(cells):
        for pieces in zip_longest(*map(wrap, row, widths), fillvalue=Text()):
            padded = (p + " " * (w - p.cell_len) for p, w in zip(pieces, widths, strict=False))
            lines.append(Text(_GAP).join(padded))
            lines[-1].rstrip()
        if has_head and not number:
            lines.append(Text(_GAP.join("─" * size for size in widths), QUIET))
    return lines


def _cells(row: str) -> list[str]:
    cells = [cell.strip().replace("\\|", "|") for cell in _CELL_END.split(row.strip())[1:]]
    return cells[:-1] if len(cells) > 1 and not cells[-1] else cells
