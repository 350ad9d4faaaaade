"""What the keys do."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..base.errors import OarlockError, RefusedError
from ..base.text import count, well_formed
from ..extensions.skill_calls import as_typed
from .commands import model, registry
from .input import clipboard
from .input.keys import Handlers
from .input.panels import Panel
from .input.requests import RequestPanel
from .session.connections import in_background

if TYPE_CHECKING:
    from .app import App

_TWICE_SECONDS = 0.6
_PASTE_SECONDS = 0.05
_UNDER_A_REQUEST = ("interrupt", "clear", "tool_detail", "thinking", "changes", "suspend")


class Actions:
    def __init__(self, app: App) -> None:
        self._app, self._talk, self._editor = app, app.talk, app.editor
        self._last_escape = self._pasting_until = -math.inf
        self._sending = 0

    def under(self, panel: Panel[Any] | None) -> Handlers:
        """By key, while `panel` or else the editor has them."""
        app, editor = self._app, self._editor
        actions: Handlers = {
            "send": self._enter,
            "follow_up": lambda: self._send("follow_up"),
            "take_back": lambda: app.start(self._take_back()),
            "interrupt": self._escape,
            "newline": lambda: editor.buffer.insert_text("\n"),
            "complete": editor.complete,
            "editor": lambda: editor.buffer.open_in_editor(),
            "paste_image": lambda: self._command("/image"),
            "request": app.attention.open,
            "tool_detail": lambda: app.change_view(app.view._replace(detail=not app.view.detail)),
            "thinking": lambda: app.change_view(app.view._replace(thinking=not app.view.thinking)),
            "changes": lambda: self._command("/diff"),
            "next_thinking": lambda: app.start(self._in_order(model.next_thinking)),
            "pick_model": lambda: self._command("/model"),
            "next_model": lambda: app.start(self._in_order(model.next_model)),
            "copy": lambda: app.start(self._copy()),
            "suspend": app.terminal.suspend_to_background,
            "clear": self._clear,
            "quit": lambda: app.quit() if editor.is_empty else editor.buffer.delete(),
        }
        if panel:
            names = _UNDER_A_REQUEST if isinstance(panel, RequestPanel) else ("suspend",)
            return {**app.keymap.by_key({name: actions[name] for name in names}), **panel.keys()}
        return {
            **app.extending.keys(self._command),
            "up": lambda: editor.move(-1, app.view.width),
            "down": lambda: editor.move(1, app.view.width),
            **app.keymap.by_key(actions),
        }

    def _command(self, line: str) -> None:
        self._app.start(self._obey(line))

    def _enter(self) -> None:
        """Where a terminal does not mark a paste, its line ends come with more text behind them."""
        now, waiting = time.monotonic(), self._app.terminal.key_processor.input_queue
        is_pasted = (
            any(len(key.key) == 1 for key in islice(waiting, 3)) or now < self._pasting_until
        )
        if is_pasted and not registry.is_command(self._editor.buffer.text):
            self._editor.buffer.insert_text("\n")
            self._pasting_until = now + _PASTE_SECONDS
        elif self._editor.enter():
            self._send("next")

    def _send(self, delivery: str) -> None:
        editor = self._editor
        if not editor.buffer.text.strip():
            self._app.flash = "Say what to do with the image." * bool(editor.images)
            return
        text, images = editor.take()
        if registry.is_command(text) and not text.startswith("/skill:"):
            editor.images = images
            self._app.start(self._obey(text))
        else:
            self.say(text, delivery, images)

    def say(self, text: str, delivery: str, images: Sequence[str]) -> None:
        self._sending += 1
        self._app.start(self._say(text, delivery, images))

    async def _in_order(self, change: Callable[[App], Awaitable[None]]) -> None:
        async with self._app.in_order:
            await change(self._app)

    async def _obey(self, line: str) -> None:
        try:
            async with nullcontext() if line.strip() == "/quit" else self._app.in_order:
                await registry.handle(self._app, line)
        except registry.UnknownCommandError:
            self._editor.give_back(line)
            raise

    async def _say(self, text: str, delivery: str, images: Sequence[str]) -> None:
        try:
            every = list(dict.fromkeys((*images, *self._editor.mentioned_images(text))))
            async with self._app.in_order:
                await self._talk.say(well_formed(text), delivery, every)
        except OarlockError:
            self._editor.give_back(text, images)
            raise
        finally:
            self._sending -= 1

    async def _take_back(self) -> None:
        for text, images in reversed(await self._talk.take_back()):
            self._editor.give_back(as_typed(text), images)

    def _escape(self) -> None:
        if self._editor.offers:
            self._editor.offers = []
        elif self._talk.status.is_running or self._sending:
            self._app.start(self._interrupt())
        elif self._editor.is_empty:
            last, self._last_escape = self._last_escape, time.monotonic()
            if self._last_escape - last < _TWICE_SECONDS:
                self._last_escape = -math.inf
                self._command("/tree")

    async def _interrupt(self) -> None:
        with suppress(RefusedError):  # the turn has just ended by itself
            if self._talk.doing == "stopping":
                await self._talk.send("cancel", force=True)
                return
            async with self._talk.busy("stopping"):
                await self._take_back()
                await self._talk.send("cancel")

    def _clear(self) -> None:
        talk = self._talk
        if (panel := self._app.panel) and panel.buffer.text:
            panel.buffer.reset()
        elif not (panel or self._editor.is_empty):
            self._editor.clear()
            self._pasting_until = -math.inf
        elif talk.status.is_running and not talk.is_attached and talk.doing != "stopping":
            self._app.start(self._interrupt())
        else:
            self._app.quit()

    async def _copy(self) -> None:
        if not (text := self._talk.transcript.last_answer):
            self._app.flash = "There is no answer to copy yet."
        elif await in_background(clipboard.copy, text):
            self._app.flash = f"Copied {count(len(text), 'character')}."
        else:
            self._app.painter.write(clipboard.copy_sequence(text))
            self._app.flash = "Asked the terminal to copy the answer."
