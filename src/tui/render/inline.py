"""This module styles the Markdown within one line: emphasis, code spans and links."""

from __future__ import annotations

import re

from markdown_it import MarkdownIt
from rich.text import Text

from ...base.text import visible
from .styles import ACCENT, DIM

# HTML is off so that `Vec<T>` stays as it was written.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_MARKUP = re.compile(r"[*_`~\[<&\\]")


def render_inline(source: str, style: str = "") -> Text:
    """Return `source` with its markup turned into styles, which are added to `style`."""
    text = Text()
    if not _MARKUP.search(source):
        return text.append(source, style)

    open_styles = [style]
    link_address = ""
    link_start = 0
    for token in _PARSER.parseInline(source)[0].children or ():
        element, _, side = token.type.rpartition("_")
        if side == "open":
            open_styles.append(_STYLES.get(element, ""))
            if element == "link":
                link_address = str(token.attrs["href"])
                link_start = len(text)
        elif side == "close":
            open_styles.pop()
            # A link must never hide where it leads.
            if element == "link" and text.plain[link_start:] != link_address:
                text.append(f" ({link_address})", DIM)
        else:
            styles = list(open_styles)
            if token.type == "code_inline":
                styles.append(ACCENT)
            text.append(visible(token.content), " ".join(styles).strip())
    return text
