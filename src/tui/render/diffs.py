"""This module draws unified diffs in colour, with line numbers."""

from __future__ import annotations

import re

from rich.text import Text

from ...base.text import visible
from .styles import ACCENT, BAD, DIM, GOOD, TAB_SIZE

_HUNK_HEADER = re.compile(r"@@ -(?P<old>\d+)(?:,\d+)? \+(?P<new>\d+)(?:,\d+)? @@")
_SIGN_STYLES = {"+": GOOD, "-": BAD}


def render_diff(diff: str, with_names: bool = True) -> list[Text]:
    """Return the lines of `diff`. Nothing is hidden but, if asked, its `---` and `+++` lines."""
    lines: list[Text] = []
    hunk: _Hunk | None = None
    for line in visible(diff).removesuffix("\n").split("\n"):
        header = _HUNK_HEADER.match(line)
        if header:
            if hunk:
                lines.append(Text("   ⋮", DIM))
            hunk = _Hunk(int(header["old"]), int(header["new"]))
        elif line.startswith("diff "):
            hunk = None
            if lines:
                lines.append(Text())
            lines.append(Text(line, f"bold {ACCENT}"))
        elif hunk:
            lines.append(hunk.next_line(line))
        elif with_names or not line.startswith(("--- ", "+++ ")):
            style = "bold" if line.startswith("+++ ") else DIM
            lines.append(Text(line, style))
    return lines


class _Hunk:
    """A hunk numbers its lines, as they are in the old file or in the new one."""

    def __init__(self, old_number: int, new_number: int) -> None:
        self._old_number = old_number
        self._new_number = new_number

    def next_line(self, line: str) -> Text:
        sign = line[:1]
        if sign == "\\":  # "\ No newline at end of file"
            return Text(f"     {line}", DIM)

        number = self._old_number if sign == "-" else self._new_number
        if sign != "+":
            self._old_number += 1
        if sign != "-":
            self._new_number += 1
        content = f"{sign} {line[1:].expandtabs(TAB_SIZE)}"
        return Text.assemble((f"{number:4} ", DIM), (content, _SIGN_STYLES.get(sign, "")))
