"""This module defines the blocks that a transcript is made of, other than tool calls."""

from __future__ import annotations

from rich.text import Text

from ...base.text import printable
from ...core.messages import Json
from .markdown import MarkdownStream
from .styles import ACCENT, BAD, DIM, GOOD, POINTER, WARNING, Viewport, omitted_lines, wrap_after

_MAX_MESSAGE_LINES = 40
_MAX_NAME_COLUMN_SHARE = 0.4  # of the width
_PREVIEW_DELTAS = 400
_PREVIEW_CHARACTERS = 1200
_THINKING_MARGIN = "┆ "


class Block:
    """A block is one part of a transcript. It gives out its final lines once, with `take`.

    Until then, `peek` gives a preview. A simple block only has to define `lines`.
    """

    is_done = True
    has_blank_line_above = True
    _is_taken = False

    def lines(self, viewport: Viewport) -> list[Text]:
        raise NotImplementedError

    def take(self, viewport: Viewport) -> list[Text] | None:
        """Return the next lines that will not change, or None if there are none at present."""
        if self._is_taken or not self.is_done:
            return None
        self._is_taken = True
        return self.lines(viewport)

    def peek(self, viewport: Viewport) -> list[Text]:
        """Return a preview of what has not been taken yet."""
        if self._is_taken:
            return []
        return self.lines(viewport)

    def rewind(self) -> None:
        """Let the lines be taken again from the start."""
        self._is_taken = False


class NoteBlock(Block):
    """A note is a remark by Oarlock itself."""

    def __init__(
        self,
        text: str | Text,
        style: str = DIM,
        *,
        prefix: str = "",
        blank_line_above: bool = True,
    ) -> None:
        if isinstance(text, str):
            text = Text(printable(text), style)
        self._text = text
        self._prefix = Text(prefix, style)
        self.has_blank_line_above = blank_line_above

    def lines(self, viewport: Viewport) -> list[Text]:
        return wrap_after(self._prefix, self._text, viewport.width)


def warning_note(text: str) -> NoteBlock:
    return NoteBlock(text, WARNING, prefix="! ")


def error_note(text: str) -> NoteBlock:
    return NoteBlock(text, BAD, prefix="✗ ")


class UserBlock(Block):
    """This block shows a message from the user."""

    def __init__(self, text: str, remark: str = "", *, blank_line_above: bool = True) -> None:
        self._lines = printable(text).strip("\n").split("\n")
        self._remark = remark
        self.has_blank_line_above = blank_line_above

    def lines(self, viewport: Viewport) -> list[Text]:
        shown = self._lines
        if not viewport.shows_detail:
            shown = shown[:_MAX_MESSAGE_LINES]
        text = Text.assemble(("\n".join(shown), "bold"), (self._remark, DIM))
        hidden = len(self._lines) - len(shown)
        if hidden:
            text = Text("\n").join([text, omitted_lines(hidden)])
        return wrap_after(Text(POINTER, f"bold {ACCENT}"), text, viewport.width)


class ListingBlock(Block):
    """This block lists names with their descriptions, in two columns where there is room."""

    def __init__(self, rows: list[tuple[str, str]]) -> None:
        self._rows = rows

    def lines(self, viewport: Viewport) -> list[Text]:
        column = max(len(name) for name, _ in self._rows) + 2
        has_two_columns = column <= viewport.width * _MAX_NAME_COLUMN_SHARE
        lines = []
        for name, description in self._rows:
            text = Text(printable(description))
            if has_two_columns:
                lines += wrap_after(Text(name.ljust(column), ACCENT), text, viewport.width)
            else:
                lines.append(Text(name, ACCENT))
                lines += wrap_after("  ", text, viewport.width)
        return lines


class PlanBlock(Block):
    """This block shows the agent's to-do list."""

    def __init__(self, todos: list[Json]) -> None:
        self._todos = todos

    def lines(self, viewport: Viewport) -> list[Text]:
        statuses = [todo["status"] for todo in self._todos]
        progress = f" {statuses.count('completed')} of {len(statuses)}"
        lines = [Text.assemble(("● Plan", "bold"), (progress, DIM))]
        for todo in self._todos:
            bullet, style = _bullet_and_style(todo["status"])
            lines += wrap_after(bullet, Text(printable(todo["content"]), style), viewport.width)
        return lines


def _bullet_and_style(status: str) -> tuple[Text, str]:
    if status == "completed":
        return Text("  ✓ ", GOOD), DIM
    if status == "in_progress":
        return Text("  ▸ ", ACCENT), "bold"
    return Text("  ○ ", DIM), ""


class AnswerBlock(Block):
    """This block shows the model's text, and is printed while that text still grows."""

    def __init__(self, may_lack_start: bool = False) -> None:
        """If the first deltas may have been missed, nothing is printed before the end."""
        self.is_done = False
        self._may_lack_start = may_lack_start
        self._deltas: list[str] = []
        self._markdown = MarkdownStream()

    @property
    def text(self) -> str:
        return "".join(self._deltas)

    def feed(self, delta: str) -> None:
        self._deltas.append(delta)
        self._markdown.feed(delta)

    def can_complete(self, whole_text: str) -> bool:
        """Say whether `whole_text` agrees with what may have been printed already."""
        return self._may_lack_start or whole_text.startswith(self.text)

    def complete(self, whole_text: str) -> None:
        """Add the part of `whole_text` that was not streamed, and finish."""
        if self._may_lack_start:
            self._deltas = []
            self._markdown = MarkdownStream()
        self.feed(whole_text[len(self.text) :])
        self.finish()

    def finish(self) -> None:
        """End the block with the text that it has."""
        self._markdown.close()
        self._may_lack_start = False
        self.is_done = True

    def take(self, viewport: Viewport) -> list[Text] | None:
        if self._may_lack_start:
            return None
        return self._markdown.take(viewport.width)

    def peek(self, viewport: Viewport) -> list[Text]:
        if not self._may_lack_start:
            return self._markdown.peek(viewport.width)
        latest = "".join(self._deltas[-_PREVIEW_DELTAS:])[-_PREVIEW_CHARACTERS:]
        return wrap_after("", Text(f"…{printable(latest)}"), viewport.width)

    def rewind(self) -> None:
        super().rewind()
        self._markdown = MarkdownStream()
        self._markdown.feed(self.text)
        if self.is_done:
            self._markdown.close()


class ThinkingBlock(AnswerBlock):
    """This block streams the model's thinking, or is a simple block of one line if it is hidden."""

    def lines(self, viewport: Viewport) -> list[Text]:
        return _as_thinking([Text("thinking is hidden")])

    def take(self, viewport: Viewport) -> list[Text] | None:
        if not viewport.shows_thinking:
            return Block.take(self, viewport)
        lines = super().take(_inside_margin(viewport))
        if lines is None:
            return None
        return _as_thinking(lines)

    def peek(self, viewport: Viewport) -> list[Text]:
        if not viewport.shows_thinking:
            return Block.peek(self, viewport)
        return _as_thinking(super().peek(_inside_margin(viewport)))


def _inside_margin(viewport: Viewport) -> Viewport:
    return viewport._replace(width=viewport.width - len(_THINKING_MARGIN))


def _as_thinking(lines: list[Text]) -> list[Text]:
    return [Text.assemble(_THINKING_MARGIN, line, style="dim italic") for line in lines]
