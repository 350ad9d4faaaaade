"""The lines just above the editor: what is going on, and what is waiting."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from rich.text import Text

from ..base.text import count, one_line, printable
from .render.styles import ACCENT, QUIET, WARNING, duration
from .session.conversation import Conversation

if TYPE_CHECKING:
    from .app import App

_SPINNER = "◐◓◑◒"
_TURNS_A_SECOND = 5
_QUEUE_ROWS = 4


def is_animated(talk: Conversation) -> bool:
    """While it waits for a person, nothing moves and nothing runs."""
    return talk.state not in ("idle", "waiting", "paused")


def _phase(talk: Conversation) -> str:
    status = talk.status
    if status.has_answered and status.subagents:
        return f"Waiting for {count(len(status.subagents), 'subagent')}"
    if status.has_answered and talk.options.verify and not talk.is_attached:
        return "Checking"
    return status.phase


def activity(app: App) -> list[Text]:
    talk, key, lines = app.talk, app.keymap.label, []
    status, now = talk.status, time.time()
    if is_animated(talk):
        notes = f" {duration(int(max(now - status.began, 0))).replace('.0', '')}"
        notes += f" · {key('interrupt')} {'forces' if talk.doing == 'stopping' else 'interrupts'}"
        line = Text(_SPINNER[int(now * _TURNS_A_SECOND) % len(_SPINNER)], ACCENT)
        line.append(f" {talk.doing.capitalize() or _phase(talk)}", "bold")
        lines.append(line.append(notes * status.is_running, QUIET))
    elif status.request and not app.attention.panel:
        lines.append(Text(f"? The agent waits for you: {key('request')}", f"bold {WARNING}"))
    elif talk.state == "paused":
        lines.append(Text("‖ Paused. /continue goes on.", WARNING))
    for message in list(status.queue.values())[:_QUEUE_ROWS]:
        kind = "follow-up" if message.data["delivery"] == "follow_up" else "steer"
        lines.append(Text.assemble((f"  ↳ {kind}: ", ACCENT), one_line(printable(message.text))))
    if status.queue:
        more = f"{len(status.queue) - _QUEUE_ROWS} more · " * (len(status.queue) > _QUEUE_ROWS)
        lines.append(Text(f"    {more}{key('take_back')} takes back", QUIET))
    return [Text(), *lines] if lines else []
