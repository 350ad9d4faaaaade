"""This module replaces one piece of a text, or says exactly why that cannot be done."""

from __future__ import annotations

import re
from itertools import chain, repeat

from ..tool import ToolError

MAX_REPORTED_MATCHES = 10

_LINE_END = re.compile(r"\r?\n")
_WHOLE_LINE_END = r"(?:\r\n|(?<!\r)\n)"  # this never matches just the second half of CRLF
_LINE_NUMBER = re.compile(r"\s*\d+\t")
# These bound the time and the size of the hint for a text that is not found.
_MAX_COMPARED_LINES = 20_000
_MAX_COMPARED_WIDTH = 300
_MAX_HINT_LINES = 20
_MAX_HINT_WIDTH = 500


def replace(text: str, old: str, new: str, everywhere: bool) -> tuple[str, list[int]]:
    """Return the new text, and the line numbers of the first few replacements.

    In `old`, LF stands for either line end, unless the model spells out a CR. Raises ToolError.
    """
    if not old:
        raise ToolError("old_string is empty. To create or replace a whole file, use write.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so nothing would change.")

    pattern = _pattern_for(old)
    matches = list(pattern.finditer(text))
    if not matches:
        raise ToolError(f"old_string was not found. {_hint(text, old)}", "no_match")
    lines = [text.count("\n", 0, match.start()) + 1 for match in matches[:MAX_REPORTED_MATCHES]]

    # Unlike `finditer`, this also finds a second match that overlaps the first.
    has_second_match = pattern.search(text, matches[0].start() + 1)
    if has_second_match and not everywhere:
        places = max(len(matches), 2)
        line_list = ", ".join(map(str, lines))
        raise ToolError(
            f"old_string matches {places} places (lines {line_list}). "
            "Add surrounding lines to single one out, or set replace_all.",
            "ambiguous",
        )

    def replacement(match: re.Match[str]) -> str:
        if "\r" in old or "\r" in new or "\n" not in new:
            return new
        return _with_line_ends_of(match, new)

    return pattern.sub(replacement, text), lines


def _pattern_for(old: str) -> re.Pattern[str]:
    if "\r" in old:
        return re.compile(re.escape(old))
    return re.compile(_WHOLE_LINE_END.join(re.escape(line) for line in old.split("\n")))


def _with_line_ends_of(match: re.Match[str], new: str) -> str:
    """Return `new` with the line ends that it replaces, or else that of the line that it is on."""
    replaced_ends = _LINE_END.findall(match[0])
    if replaced_ends:
        ends = chain(replaced_ends, repeat(replaced_ends[-1]))
        return re.sub("\n", lambda _: next(ends), new)
    return new.replace("\n", _line_end_near(match.string, match.end()))


def _line_end_near(text: str, position: int) -> str:
    newline = text.find("\n", position)
    if newline < 0:  # the last line has no end, so use that of the line before
        newline = text.rfind("\n")
    if newline > 0 and text[newline - 1] == "\r":
        return "\r\n"
    return "\n"


def _hint(text: str, old: str) -> str:
    """Return advice for an `old` that is not in `text`, with the most similar lines if any are."""
    wanted = old.strip("\n").split("\n")
    if all(_LINE_NUMBER.match(line) for line in wanted):
        return "Leave out the line numbers that read puts before each line."

    lines = _LINE_END.split(text)
    longest_wanted = max(wanted, key=lambda line: len(line.strip()))
    similar_index = _index_of_most_similar(longest_wanted, lines)
    if similar_index is None:
        return "Read the file again, and copy the text exactly."

    start = max(similar_index - wanted.index(longest_wanted), 0)
    nearest = lines[start : start + min(len(wanted), _MAX_HINT_LINES)]
    lead = "The nearest text is"
    if _without_spaces("".join(nearest)) == _without_spaces(old):
        lead = "This differs only in white space"
    quoted = "\n".join(line[:_MAX_HINT_WIDTH] for line in nearest)
    return f"{lead}, from line {start + 1}:\n{quoted}"


def _index_of_most_similar(wanted: str, lines: list[str]) -> int | None:
    import difflib

    candidates = [line.strip()[:_MAX_COMPARED_WIDTH] for line in lines[:_MAX_COMPARED_LINES]]
    best = difflib.get_close_matches(wanted.strip()[:_MAX_COMPARED_WIDTH], set(candidates), n=1)
    if not best or not best[0]:
        return None
    return candidates.index(best[0])


def _without_spaces(text: str) -> str:
    return "".join(text.split())
