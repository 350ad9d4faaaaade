"""Replacing one piece of a text, or saying exactly why that cannot be done."""

from __future__ import annotations

import re
from itertools import chain, islice, repeat

from ..tool import ToolError

_LINE_END = re.compile(r"\r?\n")
_NUMBERED = re.compile(r"\s*\d+\t")
_MAX_HINT_LINES = 20
_MAX_COMPARED_LINES = 20_000


def replace(text: str, old: str, new: str, everywhere: bool) -> tuple[str, list[int]]:
    """The new text, and the line of each of the first few replacements."""
    if not old:
        raise ToolError("old_string is empty. To create or replace a whole file, use write.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so nothing would change.")
    # LF stands for either line end, unless the model spells out CR itself.
    literal = "\r" in old
    line_end = r"(?:\r\n|(?<!\r)\n)"
    pattern = re.compile(
        re.escape(old) if literal else line_end.join(map(re.escape, old.split("\n")))
    )
    if not (first := pattern.search(text)):
        raise ToolError(f"old_string was not found. {_hint(text, old)}", "no_match")
    second = pattern.search(text, first.start() + 1)
    matches = list(pattern.finditer(text))
    lines = [text.count("\n", 0, match.start()) + 1 for match in matches[:10]]
    if second and not everywhere:
        where = ", ".join(map(str, lines))
        raise ToolError(
            f"old_string matches {max(len(matches), 2)} places (lines {where}). "
            "Add surrounding lines to single one out, or set replace_all.",
            "ambiguous",
        )
    return pattern.sub(lambda m: new if literal else _with_line_ends_of(m, new), text), lines


def _with_line_ends_of(match: re.Match[str], new: str) -> str:
    """`new`, with the line ends that it replaces, or else those of the line that it is on."""
    text, ends = match.string, _LINE_END.findall(match[0])
    if "\n" not in new or "\r" in new:
        return new
    near = text.find("\n", match.end())
    near = near if near >= 0 else text.rfind("\n")
    usual = ends[-1] if ends else "\r\n" if near > 0 and text[near - 1] == "\r" else "\n"
    supply = chain(ends, repeat(usual))
    return re.sub("\n", lambda _: next(supply), new)


def _hint(text: str, old: str) -> str:
    import difflib

    wanted = old.strip("\n").split("\n")
    if all(_NUMBERED.match(line) for line in wanted):
        return "Leave out the line numbers that read puts before each line."
    lines = _LINE_END.split(text)
    stripped = [line.strip() for line in islice(lines, _MAX_COMPARED_LINES)]
    anchor = max(wanted, key=lambda line: len(line.strip()))
    close = difflib.get_close_matches(anchor.strip()[:300], {s[:300] for s in stripped}, n=1)
    if not (close and close[0]):
        return "Read the file again, and copy the text exactly."
    found = next(n for n, line in enumerate(stripped) if line[:300] == close[0])
    start = max(found - wanted.index(anchor), 0)
    near = lines[start : start + min(len(wanted), _MAX_HINT_LINES)]
    same = "".join("".join(near).split()) == "".join(old.split())
    what = "This differs only in white space" if same else "The nearest text is"
    return f"{what}, from line {start + 1}:\n" + "\n".join(line[:500] for line in near)
