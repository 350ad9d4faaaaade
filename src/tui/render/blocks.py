"""The parts of a transcript. Each gives its lines for good once, and a preview until then."""

from __future__ import annotations

from rich.text import Text

from ...base.text import printable
from ...core.messages import Json
from .markdown import Markdown
from .styles import ACCENT, GOOD, POINTER, QUIET, Viewport, hang, left_out

_SAID_LINES = 40


class Block:
    is_done = True
    is_spaced = True  # whether a blank line comes before it
    _taken = False

    def lines(self, view: Viewport) -> list[Text]:
        raise NotImplementedError

    def take(self, view: Viewport) -> list[Text] | None:
        """The next lines that will not change. None if there are none, for now or for good."""
        if self._taken or not self.is_done:
            return None
        self._taken = True
        return self.lines(view)

    def peek(self, view: Viewport) -> list[Text]:
        """What is not yet taken, as it stands."""
        return [] if self._taken else self.lines(view)

    def rewind(self) -> None:
        self._taken = False


class NoteBlock(Block):
    def __init__(
        self, text: str | Text, style: str = QUIET, mark: str = "", spaced: bool = True
    ) -> None:
        self._text = Text(printable(text), style) if isinstance(text, str) else text
        self._mark = Text(mark, style)
        self.is_spaced = spaced

    def lines(self, view: Viewport) -> list[Text]:
        return hang(self._mark, self._text, view.width)


class UserBlock(Block):
    """A person's message."""

    def __init__(self, text: str, remark: str = "", spaced: bool = True) -> None:
        self.is_spaced = spaced
        self._lines, self._remark = printable(text).strip("\n").split("\n"), remark

    def lines(self, view: Viewport) -> list[Text]:
        shown = self._lines if view.detail else self._lines[:_SAID_LINES]
        text = Text.assemble(("\n".join(shown), "bold"), (self._remark, QUIET))
        if hidden := len(self._lines) - len(shown):
            text = Text("\n").join([text, left_out(hidden)])
        return hang(Text(POINTER, f"bold {ACCENT}"), text, view.width)


class ListingBlock(Block):
    """Pairs of a name and its meaning, in two columns where there is room."""

    def __init__(self, rows: list[tuple[str, str]]) -> None:
        self._rows = rows

    def lines(self, view: Viewport) -> list[Text]:
        column, lines = max(len(name) for name, _ in self._rows) + 2, []
        for name, meaning in self._rows:
            mark, text = Text(name.ljust(column), ACCENT), Text(printable(meaning))
            if column > view.width * 0.4:
                lines += [Text(name, ACCENT), *hang("  ", text, view.width)]
            else:
                lines += hang(mark, text, view.width)
        return lines


class PlanBlock(Block):
    def __init__(self, todos: list[Json]) -> None:
        self.todos = todos

    def lines(self, view: Viewport) -> list[Text]:
        done = sum(todo["status"] == "completed" for todo in self.todos)
        lines = [Text.assemble(("● Plan", "bold"), (f" {done} of {len(self.todos)}", QUIET))]
        for todo in self.todos:
            mark, style = {
                "completed": (Text("  ✓ ", GOOD), QUIET),
                "in_progress": (Text("  ▸ ", ACCENT), "bold"),
            }.get(todo["status"], (Text("  ○ ", QUIET), ""))
            lines += hang(mark, Text(printable(todo["content"]), style), view.width)
        return lines


class AnswerBlock(Block):
    """The model's text, which is printed while it still grows."""

    def __init__(self, is_whole: bool = True) -> None:
        """Not `is_whole`: its start may have been missed, so nothing is printed until `finish`."""
        self.is_done = False
        self._is_whole = is_whole
        self._pieces: list[str] = []
        self._markdown = Markdown()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def feed(self, piece: str) -> None:
        self._pieces.append(piece)
        self._markdown.feed(piece)

    def finish(self, text: str | None = None) -> bool:
        """False if `text`, the whole message, does not go on from what was shown."""
        if text is not None and not self._is_whole:
            self._pieces, self._markdown = [], Markdown()
        seen = self.text
        if fits := text is None or text.startswith(seen):
            self.feed((text or "")[len(seen) :])
        self._markdown.close()
        self.is_done = self._is_whole = True
        return fits

    def take(self, view: Viewport) -> list[Text] | None:
        return self._markdown.take(view.width) if self._is_whole else None

    def peek(self, view: Viewport) -> list[Text]:
        if self._is_whole:
            return self._markdown.peek(view.width)
        latest = "".join(self._pieces[-400:])[-1200:]
        return hang("", Text(f"…{printable(latest)}"), view.width)

    def rewind(self) -> None:
        self._markdown = Markdown()
        self._markdown.feed(self.text)
        if self.is_done:
            self._markdown.close()


class ThinkingBlock(AnswerBlock):
    def take(self, view: Viewport) -> list[Text] | None:
        if not view.thinking:
            return Block.take(self, view)
        lines = super().take(view._replace(width=view.width - 2))
        return lines and _as_thought(lines)

    def peek(self, view: Viewport) -> list[Text]:
        if not view.thinking:
            return Block.peek(self, view)
        return _as_thought(super().peek(view._replace(width=view.width - 2)))

    def lines(self, view: Viewport) -> list[Text]:
        return _as_thought([Text("thinking is hidden")])

    def rewind(self) -> None:
        super().rewind()
        Block.rewind(self)


def _as_thought(lines: list[Text]) -> list[Text]:
    return [Text.assemble("┆ ", line, style="dim italic") for line in lines]
