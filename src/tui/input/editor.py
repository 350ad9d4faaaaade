"""The draft: its text, its images, its history and its completions."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from rich.text import Text

from ...base.text import one_line, visible, well_formed
from ...store.images import media_type
from ..render.field import draw_field, move_by_row
from ..render.renderer import Drawn
from ..render.styles import ACCENT, QUIET, wrap
from ..session.connections import in_background
from .completion import fuzzy, workspace_paths
from .panels import menu

if TYPE_CHECKING:
    from ..app import App

_COMMAND = re.compile(r"/([\w:-]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_MENTION_SO_FAR = re.compile(r'(?<!\S)@([^\s"]*)\Z')
_MENU_ROWS = 8
_MOST_HISTORY = 1000


class Offer(NamedTuple):
    text: str  # what takes the place of the word that is being typed
    meaning: str = ""


class _History(FileHistory):
    """A convenience, so a full disk or a wrong owner only costs the history."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return list(super().load_history_strings())[:_MOST_HISTORY]
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            Path(os.fsdecode(self.filename)).touch(0o600)
            super().store_string(well_formed(string))


def is_image(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(media_type(file.read(16)))
    return False


class Editor:
    def __init__(self, app: App, history: Path) -> None:
        self.buffer = Buffer(history=_History(history), tempfile_suffix=".md")
        self.buffer.on_text_changed += self._changed
        self.buffer.on_cursor_position_changed += self._changed
        self.images: list[str] = []
        self.offers: list[Offer] = []
        self._app = app
        self._start = self._index = 0
        self._enter_accepts = False
        self._paths: list[str] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.buffer.text or self.images)

    def path(self, typed: str) -> str:
        return os.path.join(self._app.talk.workspace, os.path.expanduser(typed))

    def take(self) -> tuple[str, list[str]]:
        """The draft, which goes into the history."""
        text, images, self.images = self.buffer.text, self.images, []
        self.buffer.reset(append_to_history=text.split()[:1] != ["/login"])  # it may have a key
        self.offers, self._paths = [], None
        return text, images

    def mentioned_images(self, text: str) -> list[str]:
        names = (quoted or bare.rstrip(".,;:?!)") for quoted, bare in _MENTION.findall(text))
        return [path for path in map(self.path, names) if is_image(path)]

    def give_back(self, text: str, images: Sequence[str] = ()) -> None:
        """Put text before the draft."""
        self.buffer.save_to_undo_stack()
        self.buffer.document = Document("\n\n".join(filter(None, (text, self.buffer.text))))
        self.images, self.offers = list(dict.fromkeys((*images, *self.images))), []

    def clear(self) -> None:
        self.buffer.text, self.images = "", []  # undo brings the text back

    def paste(self, text: str) -> None:
        """A file that is dropped on the terminal arrives as its quoted path."""
        with suppress(ValueError):
            (word,) = shlex.split(text) if len(text) < 1000 else []
            if is_image(word) and os.path.isabs(word) and not self.buffer.text.startswith("/"):
                self.images.append(word)
                return
        self.buffer.insert_text(text)
        self.offers = []

    def move(self, step: int, width: int) -> None:
        if self.offers:
            self._index, self._enter_accepts = (self._index + step) % len(self.offers), True
        elif not move_by_row(self.buffer, width, step):
            (self.buffer.history_forward if step > 0 else self.buffer.history_backward)()
            self.buffer.cursor_position = len(self.buffer.text)
            self.offers = []
            self._start = -1  # or a recalled command's menu would take the next key

    # Completion

    def _changed(self, buffer: Buffer) -> None:
        before = buffer.document.text_before_cursor
        earlier, earlier_start = [offer.text for offer in self.offers], self._start
        self.offers, self._index, self._start = [], 0, -1
        if command := _COMMAND.fullmatch(before):
            name, argument = command.groups()
            known = self._app.extending.commands
            if argument is None:
                self._start, self._enter_accepts = 0, True
                names = fuzzy(name, known) if name else list(known)
                self.offers = [Offer(f"/{n}", known[n].help) for n in names]
            elif name in known and known[name].choices:
                self._start, self._enter_accepts = command.start(2), False
                self._app.start(self._offer_arguments(before, name, argument))
        elif mention := _MENTION_SO_FAR.search(before, max(len(before) - 300, 0)):
            self._start, self._enter_accepts = mention.start(), True
            self._app.start(self._offer_paths(before, mention[1]))
        if self._start == earlier_start and not self.offers:  # or it would blink while we look
            self.offers = [Offer(text) for text in fuzzy(before[self._start :], earlier)]

    def _is_at(self, before: str) -> bool:
        return self._start >= 0 and self.buffer.document.text_before_cursor == before

    async def _offer_arguments(self, before: str, name: str, typed: str) -> None:
        choices = self._app.extending.commands[name].choices
        if choices and self._is_at(before):
            found = await in_background(choices, self._app, typed)
            if self._is_at(before):
                self.offers = [Offer(c) for c in (fuzzy(typed, found) if typed else found)]

    async def _offer_paths(self, before: str, typed: str) -> None:
        if self._paths is None:
            self._paths = []
            self._paths = await in_background(workspace_paths, self._app.talk.workspace)
            if self._start >= 0:
                self._changed(self.buffer)
        elif self._is_at(before):
            found = await in_background(fuzzy, typed, self._paths)
            if self._is_at(before):
                self.offers = [Offer(f'@"{p}"' if " " in p else f"@{p}") for p in found]

    def complete(self) -> None:
        if self.offers:
            text, buffer = self.offers[self._index].text, self.buffer
            ends = not (text.endswith("/") or (self._start and buffer.text.startswith("/")))
            head = buffer.text[: self._start] + text + " " * ends
            buffer.document = Document(head + buffer.document.text_after_cursor, len(head))
            self.offers = self.offers if text.endswith("/") else []

    def enter(self) -> bool:
        """Take the completion that is pointed at. False if that leaves nothing to send yet."""
        if not (self.offers and self._enter_accepts):
            return True
        text = self.offers[self._index].text
        if text == self.buffer.text[self._start : self.buffer.cursor_position]:
            return True
        self.complete()
        return not (text.startswith("@") or text.endswith("/"))

    def draw(self, width: int, height: int, hint: str) -> Drawn:
        names = ", ".join(visible(os.path.basename(path)) for path in self.images)
        above = wrap(Text(f"  Attached: {names}", ACCENT), width) if names else []
        column = max((len(offer.text) for offer in self.offers if offer.meaning), default=0) + 2
        rows = [
            Text.assemble(one_line(visible(text), 300).ljust(column), (meaning, QUIET))
            for text, meaning in self.offers
        ]
        below = menu(rows, self._index, width - 2, min(_MENU_ROWS, height // 2)) if rows else []
        field = draw_field(self.buffer, width, max(height // 2, 1), hint)
        return field.between(above, [Text("  ") + line for line in below])
