"""This module draws a run of reads and searches as one compact block."""

from __future__ import annotations

from rich.text import Text

from ...base.text import count, one_line, printable
from .blocks import Block
from .calls import OUTPUT_MARGIN, PLAIN_MARGIN, CallBlock, agent_label, indent
from .styles import ACCENT, BAD, DIM, GOOD, Viewport, omitted_lines, wrap_after

# These are the tools that only look around, each with the verb that is shown for it.
EXPLORING_TOOLS = {"read": "Read", "ls": "List", "glob": "Find", "grep": "Search"}

_MAX_FOLDED_CALLS = 6
_MAX_RESULT_LINES = 20


class ExplorationBlock(Block):
    """This block gathers an agent's reads and searches, until another block follows it."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.calls: list[CallBlock] = []
        self.is_open = True

    @property
    def is_done(self) -> bool:  # type: ignore[override]
        return not self.is_open and self._have_all_ended()

    def lines(self, viewport: Viewport) -> list[Text]:
        lines = wrap_after(Text("● ", GOOD), self._title(), viewport.width)
        shown = self.calls
        if not viewport.shows_detail and len(shown) > _MAX_FOLDED_CALLS + 1:
            shown = self._most_notable_calls()
            lines.append(Text(f"  … {len(self.calls) - len(shown)} more", DIM))
        for call in shown:
            lines += _call_lines(call, viewport)
        return lines

    def _have_all_ended(self) -> bool:
        return all(call.is_done for call in self.calls)

    def _failures(self) -> list[CallBlock]:
        return [call for call in self.calls if call.error]

    def _title(self) -> Text:
        reads = [call.tool for call in self.calls].count("read")
        searches = len(self.calls) - reads
        totals = []
        if reads:
            totals.append(count(reads, "read"))
        if searches == 1:
            totals.append("1 search")
        elif searches:
            totals.append(f"{searches} searches")

        verb = "Explored" if self._have_all_ended() else "Exploring"
        title = Text.assemble(agent_label(self.agent), (verb, "bold"))
        title.append(f" · {', '.join(totals)}", DIM)
        failures = self._failures()
        if failures:
            title.append(f" · {len(failures)} failed", BAD)
        return title

    def _most_notable_calls(self) -> list[CallBlock]:
        """Choose the failures first and then the latest calls, and return them in their order."""
        latest_first = [call for call in reversed(self.calls) if not call.error]
        chosen = (self._failures() + latest_first)[:_MAX_FOLDED_CALLS]
        return [call for call in self.calls if call in chosen]


def _call_lines(call: CallBlock, viewport: Viewport) -> list[Text]:
    title = Text.assemble((f"{EXPLORING_TOOLS[call.tool]} ", ACCENT), one_line(_subject(call)))
    if call.error:
        title.append(f" ✗ {call.describe_failure()}", BAD)
        return wrap_after("  ", title, viewport.width)

    lines = indent([title], PLAIN_MARGIN, viewport.width, wraps=viewport.shows_detail)
    if viewport.shows_detail and call.end:
        result = printable(call.end.text).split("\n")
        shown = [Text(line, DIM) for line in result[:_MAX_RESULT_LINES]]
        if len(result) > _MAX_RESULT_LINES:
            shown.append(omitted_lines(len(result) - _MAX_RESULT_LINES))
        lines += indent(shown, OUTPUT_MARGIN, viewport.width, wraps=False)
    return lines


def _subject(call: CallBlock) -> str:
    pattern = call.argument("pattern")
    path = call.argument("path")
    if pattern and path:
        return f"{pattern} in {path}"
    return pattern or path or "."
