"""This module colours source code."""

from __future__ import annotations

import os
import threading
from functools import lru_cache

from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text

from .styles import BAD, GOOD, TAB_SIZE

_STRING = Style(color="green")
_COMMENT = Style(dim=True, italic=True)
_THEME = ANSISyntaxTheme(
    {
        (): Style(),
        ("Comment",): _COMMENT,
        ("Comment", "Preproc"): Style(color="magenta"),
        ("Generic", "Deleted"): Style(color=BAD),
        ("Generic", "Inserted"): Style(color=GOOD),
        ("Keyword",): Style(color="magenta"),
        ("Literal", "Number"): Style(color="cyan"),
        ("Literal", "String"): _STRING,
        ("Name", "Builtin"): Style(color="cyan"),
        ("Name", "Class"): Style(bold=True),
        ("Name", "Decorator"): Style(color="cyan"),
        ("Name", "Function"): Style(bold=True),
        ("Name", "Tag"): Style(color="cyan"),
        ("Operator", "Word"): Style(color="magenta"),
    }
)
_MAX_CONTEXT_LINES = 10
_MAX_CONTEXT_LINES_IN_LITERAL = 120
_MAX_COLOURED_CHARACTERS = 20_000  # some lexers are far from linear


def language_of(path: str) -> str:
    """Return the name under which to look for the file's lexer."""
    extension = os.path.splitext(path)[1].removeprefix(".")
    return extension or os.path.basename(path)


def highlight(lines: list[str], language: str) -> list[Text]:
    """Return the lines in colour, or plain if no lexer knows `language`."""
    return _first_lines(_colour(lines, language), len(lines))


class StreamHighlighter:
    """This highlighter colours code as its lines arrive.

    A line's colours depend on the lines before it. The lexer is shown only a bounded number of
    those, which keeps the cost linear.
    """

    def __init__(self, language: str) -> None:
        self._language = language
        self._context: list[str] = []
        # A lexer's first use takes a tenth of a second, which no key should wait for.
        self._loader = threading.Thread(target=highlight, args=([""], language), daemon=True)
        self._loader.start()

    def is_ready(self, timeout: float = 0) -> bool:
        """Say whether the lexer has loaded, after waiting up to `timeout` seconds for it."""
        self._loader.join(timeout)
        return not self._loader.is_alive()

    def peek(self, line: str) -> Text:
        """Colour a line that is still growing."""
        if not self.is_ready():
            return Text(line)
        return highlight([*self._context, line], self._language)[-1]

    def take(self, lines: list[str]) -> list[Text]:
        """Colour the next whole lines."""
        earlier_lines = len(self._context)
        self._context += lines
        text = _colour(self._context, self._language)
        coloured = _first_lines(text, len(self._context))[earlier_lines:]
        if self._can_drop_context(text):
            self._context = []
        return coloured

    def _can_drop_context(self, coloured: Text) -> bool:
        if _ends_in_literal(coloured):
            return len(self._context) > _MAX_CONTEXT_LINES_IN_LITERAL
        ends_in_blank_line = not self._context[-1].strip()
        return ends_in_blank_line or len(self._context) > _MAX_CONTEXT_LINES


def _ends_in_literal(text: Text) -> bool:
    """Say whether a string or a comment is still open at the end of `text`."""
    return any(span.end == len(text) and span.style in (_STRING, _COMMENT) for span in text.spans)


def _colour(lines: list[str], language: str) -> Text:
    code = "".join(f"{line}\n" for line in lines).expandtabs(TAB_SIZE)
    # A lexer drops a leading byte order mark, and callers count on getting every line back.
    if len(code) > _MAX_COLOURED_CHARACTERS or "\ufeff" in code:
        return Text(code)
    syntax = _syntax(language.lower())
    if syntax is None:
        return Text(code)
    return syntax.highlight(code)


@lru_cache(32)  # looking up a lexer is slow, above all one that does not exist
def _syntax(language: str) -> Syntax | None:
    if not language:
        return None
    lexer = Syntax("", language).lexer
    if lexer is None:
        return None
    return Syntax("", lexer, theme=_THEME)


def _first_lines(text: Text, number: int) -> list[Text]:
    return list(text.split("\n", allow_blank=True))[:number]
