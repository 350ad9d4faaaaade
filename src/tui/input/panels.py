"""What takes the editor's place for a while: a question, a list to pick from, a pager."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.text import Text

from ...base.text import printable
from ..render.field import draw_field
from ..render.renderer import Drawn
from ..render.styles import ACCENT, POINTER, QUIET, WARNING, clip, wrap, wrap_all
from .keys import Handlers

T = TypeVar("T")

_MOST_ROWS = 12
_TERM = re.compile(r'"([^"]*)"?|(\S+)')


class Panel(Generic[T]):
    """Its result is None if it was dismissed."""

    is_full_screen = False

    def __init__(self, text: str = "", takes_text: bool = True) -> None:
        self.buffer = Buffer(document=Document(text), read_only=not takes_text)
        self.result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()

    def finish(self, value: T | None = None) -> None:
        if not self.result.done():
            self.result.set_result(value)

    def keys(self) -> Handlers:
        return {"escape": self.finish, "ctrl+c": self.finish}

    def draw(self, width: int, height: int) -> Drawn:
        raise NotImplementedError


def hints(text: str, width: int) -> list[Text]:
    """Wrapped between the hints, not within one."""
    lines = [""]
    for hint in text.split(" · "):
        if lines[-1] and len(lines[-1]) + len(hint) + 3 > width:
            lines.append("")
        lines[-1] += " · " * bool(lines[-1]) + hint
    return wrap_all((Text(line, QUIET) for line in lines), width)


def menu(rows: Sequence[Text], index: int, width: int, height: int) -> list[Text]:
    """As many of `rows` as fit, around the one that is pointed at."""
    room = max(height - (len(rows) > height), 1)
    top = max(min(index - room // 2, len(rows) - room), 0)
    lines = []
    for number, row in enumerate(rows[top : top + room], top):
        mark, style = (POINTER, f"bold {ACCENT}") if number == index else ("  ", "")
        lines.append(clip(Text.assemble(mark, row, style=style), width))
    return lines + [Text(f"  {index + 1} of {len(rows)}", QUIET)] * (len(rows) > room)


class Question(Panel[str]):
    """For one line of text."""

    def __init__(self, question: str, text: str = "", is_secret: bool = False) -> None:
        super().__init__(text)
        self._question, self._is_secret = printable(question), is_secret

    def keys(self) -> Handlers:
        return {**super().keys(), "enter": lambda: self.finish(self.buffer.text.strip())}

    def draw(self, width: int, height: int) -> Drawn:
        field = draw_field(self.buffer, width, 3, is_secret=self._is_secret)
        title = wrap(Text(self._question, f"bold {WARNING}"), width)
        return field.between(title, hints("Enter confirms · Esc cancels", width))


def matcher(query: str) -> Callable[[str], bool]:
    """Words in any order, a "whole phrase", or re:PATTERN. Case does not count."""
    if query.startswith("re:"):
        try:
            pattern = re.compile(query[3:].strip(), re.IGNORECASE)
        except (re.error, OverflowError):  # it is still being typed
            return lambda text: False
        return lambda text: bool(pattern.search(text))
    terms = [(phrase or word).casefold() for phrase, word in _TERM.findall(query)]
    return lambda text: all(term in text.casefold() for term in terms)


class PickerItem(NamedTuple, Generic[T]):
    value: T
    row: Text
    words: str = ""  # what a search looks in; by default the row


class Picker(Panel[str], Generic[T]):
    """Its result is the name of the key that ended it: `enter`, or one of `actions`."""

    def __init__(self, title: str, actions: Mapping[str, str] | None = None) -> None:
        """`actions` has a hint for each further key."""
        super().__init__()
        self.title = title
        self._actions = {"enter": "Enter picks"} | dict(actions or {})
        self._items: Sequence[PickerItem[T]] = ()
        self._found: list[PickerItem[T]] = []
        self._index = 0
        self.buffer.on_text_changed += lambda _: self._search(None)

    @property
    def chosen(self) -> T | None:
        return self._found[self._index].value if self._found else None

    def offer(self, items: Sequence[PickerItem[T]], current: T | None = None) -> Picker[T]:
        """Make it ready to be shown, again if need be."""
        self._items, self.result = items, asyncio.get_running_loop().create_future()
        self._search(current)
        return self

    def _search(self, current: T | None) -> None:
        matches = matcher(self.buffer.text.strip())
        self._found = [item for item in self._items if matches(item.words or item.row.plain)]
        self._index = next((n for n, item in enumerate(self._found) if item.value == current), 0)

    def _move(self, step: int) -> None:
        index, number = self._index + step, max(len(self._found), 1)
        self._index = index % number if abs(step) == 1 else max(min(index, number - 1), 0)

    def keys(self) -> Handlers:
        steps = {"up": -1, "down": 1, "pageup": -_MOST_ROWS, "pagedown": _MOST_ROWS}
        moves = {key: partial(self._move, step) for key, step in steps.items()}
        ends = {key: partial(self.finish, key) for key in self._actions}
        return {**super().keys(), **moves, **ends, "enter": self._pick}

    def _pick(self) -> None:
        if self._found:
            self.finish("enter")

    def draw(self, width: int, height: int) -> Drawn:
        title = wrap(Text(self.title, "bold"), width)
        below = hints(" · ".join([*self._actions.values(), "Esc closes"]), width)
        room = min(height - len(title) - len(below) - 1, _MOST_ROWS)
        rows = menu([item.row for item in self._found], self._index, width, room)
        field = draw_field(self.buffer, width, hint='words, "a phrase" or re:pattern')
        field.lines[0].plain = "/" + field.lines[0].plain[1:]  # one pointer at a time
        return field.between(title, (rows or [Text("  Nothing is found.", QUIET)]) + below)


class Pager(Panel[None]):
    is_full_screen = True

    def __init__(self, title: str, lines: list[Text]) -> None:
        super().__init__(takes_text=False)
        self._title, self._lines = title, lines
        self._rows: list[Text] = []
        self._width = self._top = self._page = 0

    def _scroll(self, rows: int = 0, pages: int = 0) -> None:
        top = self._top + rows + pages * self._page
        self._top = max(min(top, len(self._rows) - self._page), 0)

    def _to_file(self, step: int) -> None:
        places = range(self._top + step, len(self._rows) if step > 0 else -1, step)
        starts = (place for place in places if self._rows[place].plain.startswith("diff "))
        self._scroll(next(starts, self._top) - self._top)

    def keys(self) -> Handlers:
        moves: Handlers = {
            "q ctrl+r": self.finish,
            "up k": partial(self._scroll, -1),
            "down j enter": partial(self._scroll, 1),
            "pageup b": partial(self._scroll, pages=-1),
            "pagedown space": partial(self._scroll, pages=1),
            "home": lambda: self._scroll(-len(self._rows)),
            "end": lambda: self._scroll(len(self._rows)),
            "n": partial(self._to_file, 1),
            "p": partial(self._to_file, -1),
        }
        return {**super().keys(), **{k: act for keys, act in moves.items() for k in keys.split()}}

    def draw(self, width: int, height: int) -> Drawn:
        if width != self._width:
            self._width, self._rows = width, wrap_all(self._lines, width)
        below = hints("↑↓ Space scroll · n/p next or previous file · q closes", width)
        self._page = max(height - 1 - len(below), 1)
        self._scroll()
        rows = self._rows[self._top : self._top + self._page]
        place = f" · {self._top + len(rows)} of {len(self._rows)}"
        title = Text.assemble((self._title, "bold"), (place, QUIET))
        return Drawn([title, *rows, *[Text()] * (self._page - len(rows)), *below])
