"""This module draws the lines just above the editor: what is happening, and what is queued."""

from __future__ import annotations

import time

from rich.text import Text

from ..base.text import count, one_line, printable
from ..core.events import Event
from .input.keys import Keymap
from .render.styles import ACCENT, DIM, WARNING, format_duration
from .session.conversation import Conversation

SPINNER_STEP_SECONDS = 0.2
_SPINNER = "◐◓◑◒"
_MAX_QUEUE_ROWS = 4


def is_animated(conversation: Conversation) -> bool:
    """Say whether the spinner turns. While we wait for the user, nothing moves and nothing runs."""
    return conversation.state not in ("idle", "waiting", "paused")


def draw_activity(conversation: Conversation, keymap: Keymap, is_request_open: bool) -> list[Text]:
    lines = []
    if is_animated(conversation):
        lines.append(_progress_line(conversation, keymap))
    elif conversation.status.request and not is_request_open:
        text = f"? The agent waits for you: {keymap.label('request')}"
        lines.append(Text(text, f"bold {WARNING}"))
    elif conversation.state == "paused":
        lines.append(Text("‖ Paused. /continue resumes.", WARNING))

    queue = list(conversation.status.queued_messages.values())
    if queue:
        lines += _queue_lines(queue, keymap)
    if not lines:
        return []
    return [Text(), *lines]


def _progress_line(conversation: Conversation, keymap: Keymap) -> Text:
    now = time.time()
    step = int(now / SPINNER_STEP_SECONDS)
    line = Text(_SPINNER[step % len(_SPINNER)], ACCENT)
    line.append(f" {_describe_work(conversation)}", "bold")

    status = conversation.status
    if status.is_running:
        whole_seconds = int(max(now - status.turn_started_at, 0))
        elapsed = format_duration(whole_seconds).replace(".0", "")
        effect = "forces" if conversation.operation == "stopping" else "interrupts"
        line.append(f" {elapsed} · {keymap.label('interrupt')} {effect}", DIM)
    return line


def _describe_work(conversation: Conversation) -> str:
    status = conversation.status
    if conversation.operation:
        return conversation.operation.capitalize()
    if status.has_answered and status.running_subagents:
        return f"Waiting for {count(len(status.running_subagents), 'subagent')}"
    if status.has_answered and conversation.options.verify and not conversation.is_attached:
        return "Checking"
    return status.phase


def _queue_lines(queue: list[Event], keymap: Keymap) -> list[Text]:
    lines = []
    for message in queue[:_MAX_QUEUE_ROWS]:
        kind = "follow-up" if message.data["delivery"] == "follow_up" else "steer"
        lines.append(Text.assemble((f"  ↳ {kind}: ", ACCENT), one_line(printable(message.text))))
    hint = f"{keymap.label('take_back')} takes back"
    if len(queue) > _MAX_QUEUE_ROWS:
        hint = f"{len(queue) - _MAX_QUEUE_ROWS} more · {hint}"
    return [*lines, Text(f"    {hint}", DIM)]
