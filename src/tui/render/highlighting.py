"""Colouring code and diffs."""

from __future__ import annotations

import os
import re
import threading
from functools import lru_cache

from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text

from ...base.text import visible
from .styles import ACCENT, BAD, GOOD, QUIET

_STRING, _COMMENT = Style(color="green"), Style(dim=True, italic=True)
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
_MOST_CONTEXT, _MOST_IN_LITERAL = 10, 120  # lines
_MOST_COLOURED = 20_000  # characters: some lexers are far from linear
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


@lru_cache(32)
def _syntax(language: str) -> Syntax | None:
    """Looking a lexer up is slow, above all one that does not exist."""
    lexer = Syntax("", language).lexer if language else None
    return Syntax("", lexer, theme=_THEME) if lexer else None


def language_of(path: str) -> str:
    return os.path.splitext(path)[1].removeprefix(".") or os.path.basename(path)


def highlight(lines: list[str], language: str) -> list[Text]:
    return _split(_coloured(lines, language), len(lines))


def _coloured(lines: list[str], language: str) -> Text:
    code = "".join(f"{line}\n" for line in lines).expandtabs(4)
    syntax = _syntax(language.lower()) if len(code) <= _MOST_COLOURED else None
    # A lexer drops a leading byte order mark, and we count on getting every line back.
    return syntax.highlight(code) if syntax and "\ufeff" not in code else Text(code)


def _split(text: Text, number: int) -> list[Text]:
    return list(text.split("\n", allow_blank=True))[:number]


class CodeStream:
    """Colours code as its lines come. A lexer is shown a bounded number of earlier ones."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._context: list[str] = []
        # A lexer's first use takes a tenth of a second, which no key should wait for.
        self._loading = threading.Thread(target=highlight, args=([""], language), daemon=True)
        self._loading.start()

    def is_ready(self, patience: float = 0) -> bool:
        self._loading.join(patience)
        return not self._loading.is_alive()

    def peek(self, line: str) -> Text:
        if not self.is_ready():
            return Text(line)
        return highlight([*self._context, line], self._language)[-1]

    def take(self, lines: list[str]) -> list[Text]:
        known = len(self._context)
        self._context += lines
        text = _coloured(self._context, self._language)
        coloured = _split(text, len(self._context))[known:]
        in_literal = any(s.end == len(text) and s.style in (_STRING, _COMMENT) for s in text.spans)
        at_rest = not lines[-1].strip() and not in_literal
        if at_rest or len(self._context) > (_MOST_IN_LITERAL if in_literal else _MOST_CONTEXT):
            self._context = []
        return coloured


def diff_lines(diff: str, with_names: bool = True) -> list[Text]:
    """A unified diff, with line numbers. Nothing in it is hidden but, if asked, its file names."""
    lines, old, new, in_hunk = [], 0, 0, False
    for line in visible(diff).removesuffix("\n").split("\n"):
        in_hunk &= not line.startswith("diff ")
        if hunk := _HUNK.match(line):
            lines += [Text("   ⋮", QUIET)] * in_hunk
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
        elif not in_hunk:
            if line.startswith("diff "):
                lines += [Text()] * bool(lines) + [Text(line, f"bold {ACCENT}")]
            elif with_names or not line.startswith(("--- ", "+++ ")):
                lines.append(Text(line, "bold" if line.startswith("+++ ") else QUIET))
        elif line.startswith("\\"):
            lines.append(Text(f"     {line}", QUIET))
        else:
            sign = line[:1]
            number = (f"{old if sign == '-' else new:4} ", QUIET)
            style = {"+": GOOD, "-": BAD}.get(sign, "")
            lines.append(Text.assemble(number, (f"{sign} {line[1:].expandtabs(4)}", style)))
            old, new = old + (sign != "+"), new + (sign != "-")
    return lines
