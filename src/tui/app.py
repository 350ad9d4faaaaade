"""The UI as a whole: who gets the keys, when to draw, and what the tail is made of."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from attrs import evolve
from prompt_toolkit.application import Application
from prompt_toolkit.key_binding import (
    DynamicKeyBindings,
    KeyBindings,
    KeyPressEvent,
    merge_key_bindings,
)
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Layout, Window
from prompt_toolkit.output import create_output
from rich.text import Text

from ..base.errors import OarlockError
from ..base.folders import Folders
from ..config.options import Options
from ..config.settings import Settings, load_settings
from ..core.events import Event
from ..extensions.python.providers import with_loaded_extensions
from ..sandbox.warm import real_workspace
from .actions import Actions
from .activity import activity, is_animated
from .commands.plugins import PluginUi
from .footer import footer
from .input.editor import Editor
from .input.focus import Attention
from .input.keys import Keymap, bound, learn_sequences
from .input.panels import Panel
from .render.blocks import Block, NoteBlock
from .render.renderer import Frame, TailRenderer
from .render.styles import BAD, QUIET, WARNING, Viewport, last_rows
from .session.connections import Host
from .session.conversation import Conversation
from .session.git import git_status

T = TypeVar("T")

_FRAME_SECONDS = 1 / 30
_SPIN_SECONDS = 0.2
_WORK_SECONDS = 0.002  # of drawing finished lines, before keys get their turn
_ESCAPE_SECONDS = 0.03  # to tell Esc from the start of another key
_MAY_CHANGE_FILES = ("execute", "write", "edit", "delete")


class App:
    def __init__(self, host: Host, flags: Options, settings: Settings) -> None:
        self.host, self.flags, self.folders = host, flags, Folders.find()
        self.scratch = self.folders.state / f"pasted-{os.getpid()}"  # made on use
        workspace = real_workspace(flags.workspace or ".")
        options = evolve(flags, workspace=workspace, permission=flags.permission or "ask")
        self.talk = Conversation(host, options, self._heard)
        self.editor = Editor(self, self.folders.state / "history")
        self.attention = Attention(self)
        self.keymap = Keymap(settings.keys)
        self.actions = Actions(self)
        self.extending = PluginUi(self)
        self.view = Viewport(80)
        self.flash = ""  # a remark that lasts until the next key
        self.last_key = 0.0
        self.in_order = asyncio.Lock()  # what is sent takes effect in the order it was typed
        self._panels: list[Panel[Any]] = []
        self._tasks: set[asyncio.Future[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._last_tick = 0.0
        self._git_checks = 0  # one that runs, and one that waits for it
        self._git_of = ""

        learn_sequences()
        self._control = BufferControl(self.editor.buffer)
        self._focus: tuple[object, KeyBindings] = (self, KeyBindings())
        pasting = KeyBindings()
        pasting.add(Keys.BracketedPaste)(self._paste)
        output = create_output()
        output.enable_cpr = output.enable_bell = False  # type: ignore[attr-defined]
        self.terminal = Application[int](
            Layout(Window(self._control)),
            key_bindings=merge_key_bindings([pasting, DynamicKeyBindings(self._bindings)]),
            output=output,
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
        )
        self.terminal.renderer = self.painter = TailRenderer(output, self._draw)
        self.terminal.ttimeoutlen = self.terminal.timeoutlen = _ESCAPE_SECONDS
        self.terminal.key_processor.before_key_press += self._before_key
        self.terminal.key_processor.after_key_press += self._after_key

    # For commands

    def settings(self) -> Settings:
        """As they are now."""
        return with_loaded_extensions(load_settings(self.folders, self.talk.workspace))

    def add(self, block: Block) -> None:
        self.talk.transcript.add(block)
        self.refresh()

    def tell(self, text: str) -> None:
        self.add(NoteBlock(text, QUIET))

    def warn(self, text: str) -> None:
        self.add(NoteBlock(text, WARNING, "! "))

    async def show(self, panel: Panel[T]) -> T | None:
        self._panels.append(panel)
        self.refresh()
        try:
            return await panel.result
        finally:
            self._panels.remove(panel)
            self.refresh()

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` beside the UI. What it raises is shown, and the UI goes on."""

        async def run() -> None:
            try:
                await work
            except Exception as error:
                self.report(error)
            self.refresh()

        self._tasks.add(task := asyncio.ensure_future(run()))
        task.add_done_callback(self._tasks.discard)

    def report(self, error: BaseException) -> None:
        if isinstance(error, OarlockError):
            self.add(NoteBlock(str(error), BAD, "✗ "))
        elif os.environ.get("OARLOCK_DEBUG"):
            self.quit(error)
        else:
            self.add(NoteBlock(f"internal error: {error!r:.300}\nPlease report it.", BAD, "✗ "))

    def quit(self, outcome: int | BaseException = 0) -> None:
        if self.terminal.is_running and not self.terminal.is_done:
            if isinstance(outcome, int):
                self.terminal.exit(result=outcome)
            else:
                self.terminal.exit(exception=outcome)

    def change_view(self, view: Viewport) -> None:
        """What was printed cannot be changed, so the session is printed again on a new page."""
        self.view = view
        self.painter.turn_page()
        self.talk.transcript.rewind()
        self.refresh()

    def check_git(self) -> None:
        async def check() -> None:
            while self._git_checks:
                self._git_of = workspace = self.talk.workspace
                try:
                    self.talk.git = await self.host.run(git_status, workspace)
                finally:
                    self._git_checks -= 1

        self._git_checks = min((checks := self._git_checks) + 1, 2)
        if not checks:
            self.start(check())

    # Events and keys

    def _heard(self, event: Event | None) -> None:
        if event is None:
            self.extending.follow()
            if self.talk.id and self.talk.workspace != self._git_of:
                self.check_git()
        elif event.kind in ("agent_start", "agent_end") or (
            event.kind == "tool_end" and event.tool in _MAY_CHANGE_FILES
        ):
            self.check_git()
        self.attention.hear(event)
        self.refresh()

    @property
    def panel(self) -> Panel[Any] | None:
        shown = (panel for panel in reversed(self._panels) if not panel.result.done())
        return next(shown, None) or self.attention.panel

    def rebind(self) -> None:
        self._focus = (self, KeyBindings())

    def _bindings(self) -> KeyBindings:
        if (panel := self.panel) is not self._focus[0]:
            self._focus = panel, bound(self.actions.under(panel))
            self._control.buffer = panel.buffer if panel else self.editor.buffer
        return self._focus[1]

    def _before_key(self, _: object) -> None:
        self.last_key, self.flash = time.monotonic(), ""

    def _after_key(self, _: object) -> None:
        self._bindings()
        if self.attention.request:
            self.refresh()

    def _paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        self.panel.buffer.insert_text(text) if self.panel else self.editor.paste(text)

    # Drawing

    def refresh(self, delay: float = 0) -> None:
        """Draw soon, but at no more than the frame rate. A key is drawn at once, without this."""
        loop = asyncio.get_running_loop()
        self._tick_at(max(loop.time() + delay, self._last_tick + _FRAME_SECONDS))

    def _tick_at(self, due: float) -> None:
        if self._timer is None or due < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(due, self._tick)

    def _tick(self) -> None:
        self._timer, self._last_tick = None, asyncio.get_running_loop().time()
        self.attention.review(*self.painter.size())
        is_echo_due = time.monotonic() - self.last_key < _WORK_SECONDS
        if is_echo_due or self.print_finished(_WORK_SECONDS):
            self._tick_at(self._last_tick)
        elif is_animated(self.talk):
            self.refresh(_SPIN_SECONDS)
        self.terminal.invalidate()

    def print_finished(self, seconds: float) -> bool:
        """Whether there is more."""
        self.view = self.view._replace(width=self.painter.size()[0])
        lines, has_more = self.talk.transcript.take(self.view, seconds)
        self.painter.print(lines)
        return has_more

    def _draw(self, width: int, height: int) -> Frame:
        self._bindings()
        self.editor.buffer.load_history_if_not_yet_loaded()
        if (panel := self.panel) and panel.is_full_screen:
            return Frame(panel.draw(width, height), True)
        above = [*activity(self), Text()]
        below = [Text(f"  {self.flash}" * bool(self.flash), WARNING), *footer(self.talk, width)]
        room = max(height - len(above) - len(below), 1)
        hint = "Type to steer" if self.talk.status.is_running else "Ask, /command or @path"
        drawn = panel.draw(width, room) if panel else self.editor.draw(width, room, hint)
        tail = self.talk.transcript.tail(self.view._replace(width=width))
        return Frame(drawn.between(last_rows(tail, room - len(drawn.lines)) + above, below))
