"""This module defines the panels that take the editor's place: a question, a picker and a pager."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.text import Text

from ...base.text import printable
from ..render.field import draw_field
from ..render.renderer import Drawing
from ..render.styles import ACCENT, DIM, POINTER, SEPARATOR, WARNING, clip, wrap, wrap_all
from .keys import Handlers
from .matching import search_predicate

T = TypeVar("T")

_MAX_PICKER_ROWS = 12
_QUESTION_FIELD_ROWS = 3


class Panel(Generic[T]):
    """A panel gets the keys until it has a result, which is None if it was dismissed."""

    is_full_screen = False

    def __init__(self, text: str = "", takes_text: bool = True) -> None:
        self.buffer = Buffer(document=Document(text), read_only=not takes_text)
        self.result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()

    def finish(self, value: T | None = None) -> None:
        if not self.result.done():
            self.result.set_result(value)

    def keys(self) -> Handlers:
        """Return the handlers by key. Any other key edits `buffer`."""
        return {"escape": self.finish, "ctrl+c": self.finish}

    def draw(self, width: int, height: int) -> Drawing:
        raise NotImplementedError


class Question(Panel[str]):
    """This panel asks for one line of text."""

    def __init__(self, question: str, text: str = "", is_secret: bool = False) -> None:
        super().__init__(text)
        self._question = printable(question)
        self._is_secret = is_secret

    def keys(self) -> Handlers:
        return {**super().keys(), "enter": lambda: self.finish(self.buffer.text.strip())}

    def draw(self, width: int, height: int) -> Drawing:
        title = wrap(Text(self._question, f"bold {WARNING}"), width)
        field = draw_field(
            self.buffer, width, height=_QUESTION_FIELD_ROWS, is_secret=self._is_secret
        )
        return field.between(title, draw_hints(["Enter confirms", "Esc cancels"], width))


class PickerItem(NamedTuple, Generic[T]):
    value: T
    row: Text
    search_text: str = ""  # if it is empty, a search looks in the row


class Picker(Panel[str], Generic[T]):
    """This panel shows a list that can be searched.

    Its result is the name of the key that ended it, and `selected` is the item's value. After a
    key other than Enter, the caller usually acts on it and shows the picker again.
    """

    def __init__(self, title: str = "", key_hints: Mapping[str, str] | None = None) -> None:
        """`key_hints` names the further keys that end the picker, each with its hint."""
        super().__init__()
        self.title = title
        self._key_hints = {"enter": "Enter picks"} | dict(key_hints or {})
        self._items: Sequence[PickerItem[T]] = ()
        self._matches: list[PickerItem[T]] = []
        self._index = 0
        self.buffer.on_text_changed += lambda _: self._search()

    @property
    def selected(self) -> T | None:
        if not self._matches:
            return None
        return self._matches[self._index].value

    def load(self, items: Sequence[PickerItem[T]], selected: T | None = None) -> None:
        """Make the picker ready to be shown with these items. What was typed is kept."""
        self._items = items
        self.result = asyncio.get_running_loop().create_future()
        self._search()
        values = [item.value for item in self._matches]
        if selected is not None and selected in values:
            self._index = values.index(selected)

    def keys(self) -> Handlers:
        ending_keys = {key: partial(self.finish, key) for key in self._key_hints}
        return {
            **super().keys(),
            "up": partial(self._move_by_row, -1),
            "down": partial(self._move_by_row, 1),
            "pageup": partial(self._move_by_page, -1),
            "pagedown": partial(self._move_by_page, 1),
            **ending_keys,
            "enter": self._pick,
        }

    def draw(self, width: int, height: int) -> Drawing:
        title = wrap(Text(self.title, "bold"), width)
        # The prompt is a slash, so that the only pointer is at the selected row.
        field = draw_field(
            self.buffer, width, prompt="/ ", placeholder='words, "a phrase" or re:pattern'
        )
        hints = draw_hints([*self._key_hints.values(), "Esc closes"], width)
        room = min(height - len(title) - len(field.lines) - len(hints), _MAX_PICKER_ROWS)
        menu = draw_menu([item.row for item in self._matches], self._index, width, room)
        if not menu:
            menu = [Text("  Nothing is found.", DIM)]
        return field.between(title, menu + hints)

    def _search(self) -> None:
        is_match = search_predicate(self.buffer.text.strip())
        self._matches = [
            item for item in self._items if is_match(item.search_text or item.row.plain)
        ]
        self._index = 0

    def _move_by_row(self, step: int) -> None:
        if self._matches:
            self._index = (self._index + step) % len(self._matches)

    def _move_by_page(self, step: int) -> None:
        self._index = _clamp(self._index + step * _MAX_PICKER_ROWS, len(self._matches) - 1)

    def _pick(self) -> None:
        if self._matches:
            self.finish("enter")


class Pager(Panel[None]):
    """This panel fills the screen with a diff that can be scrolled."""

    is_full_screen = True

    def __init__(self, title: str, lines: list[Text]) -> None:
        super().__init__(takes_text=False)
        self._title = title
        self._lines = lines
        self._rows: list[Text] = []  # the lines, wrapped to `_width`
        self._width = 0
        self._page_rows = 0
        self._top = 0

    def keys(self) -> Handlers:
        row_up = partial(self._scroll_rows, -1)
        row_down = partial(self._scroll_rows, 1)
        page_up = partial(self._scroll_pages, -1)
        page_down = partial(self._scroll_pages, 1)
        return {
            **super().keys(),
            **dict.fromkeys(("q", "ctrl+r"), self.finish),
            **dict.fromkeys(("up", "k"), row_up),
            **dict.fromkeys(("down", "j", "enter"), row_down),
            **dict.fromkeys(("pageup", "b"), page_up),
            **dict.fromkeys(("pagedown", "space"), page_down),
            "home": lambda: self._scroll_to(0),
            "end": lambda: self._scroll_to(len(self._rows)),
            "n": partial(self._scroll_files, 1),
            "p": partial(self._scroll_files, -1),
        }

    def draw(self, width: int, height: int) -> Drawing:
        if width != self._width:
            self._width = width
            self._rows = wrap_all(self._lines, width)
        hints = draw_hints(["↑↓ Space scroll", "n/p next or previous file", "q closes"], width)
        self._page_rows = max(height - 1 - len(hints), 1)
        self._scroll_to(self._top)  # the terminal may have been resized

        rows = self._rows[self._top : self._top + self._page_rows]
        padding = [Text()] * (self._page_rows - len(rows))
        position = f" · {self._top + len(rows)} of {len(self._rows)}"
        title = Text.assemble((self._title, "bold"), (position, DIM))
        return Drawing([title, *rows, *padding, *hints])

    def _scroll_to(self, top: int) -> None:
        self._top = _clamp(top, len(self._rows) - self._page_rows)

    def _scroll_rows(self, step: int) -> None:
        self._scroll_to(self._top + step)

    def _scroll_pages(self, step: int) -> None:
        self._scroll_to(self._top + step * self._page_rows)

    def _scroll_files(self, step: int) -> None:
        row = self._top + step
        while 0 <= row < len(self._rows):
            if self._rows[row].plain.startswith("diff "):
                self._scroll_to(row)
                return
            row += step


def draw_hints(hints: Sequence[str], width: int) -> list[Text]:
    """Draw hints about keys. Where it can, this wraps between two hints and not within one."""
    lines = [hints[0]]
    for hint in hints[1:]:
        longer_line = lines[-1] + SEPARATOR + hint
        if len(longer_line) <= width:
            lines[-1] = longer_line
        else:
            lines.append(hint)
    return wrap_all((Text(line, DIM) for line in lines), width)


def draw_menu(rows: Sequence[Text], selected: int, width: int, height: int) -> list[Text]:
    """Draw as many of `rows` as fit, around the selected one."""
    room = height
    if len(rows) > height:
        room -= 1  # for the line that gives the position
    room = max(room, 1)

    top = _clamp(selected - room // 2, len(rows) - room)
    lines = []
    for index, row in enumerate(rows[top : top + room], top):
        if index == selected:
            line = Text.assemble(POINTER, row, style=f"bold {ACCENT}")
        else:
            line = Text.assemble("  ", row)
        lines.append(clip(line, width))
    if len(rows) > room:
        lines.append(Text(f"  {selected + 1} of {len(rows)}", DIM))
    return lines


def checkbox(is_marked: bool) -> str:
    return "[x] " if is_marked else "[ ] "


def _clamp(index: int, highest: int) -> int:
    return max(min(index, highest), 0)
