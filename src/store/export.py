"""A session's events as a document. What people, models and tools wrote stays text."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.errors import OarlockError, require_choice
from ..base.text import printable, visible
from ..core.events import Event
from .offline import OfflineSession

_TITLES = {
    "user_message": "User",
    "steer_applied": "User, steering",
    "assistant_message": "Assistant",
    "approval_request": "Approval requested",
    "input_request": "Question",
    "notice": "Notice",
    "error": "Error",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 1em }}
details {{ margin: .5rem 0; padding: .1rem .8rem; border-left: 3px solid #8886 }}
summary {{ font-weight: 600; cursor: pointer }}
pre {{ white-space: pre-wrap; overflow-wrap: anywhere; margin: .3rem 0; font-size: 14px }}
.user_message, .steer_applied {{ border-color: #37c }}
.user_message pre, .steer_applied pre, .assistant_message pre {{ font: inherit }}
.error {{ border-color: #c33 }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def _blocks(events: Sequence[Event]) -> Iterator[tuple[str, str, str]]:
    """Each block's kind, title and text."""
    for event in events:
        tool = re.sub(r"[^\w.-]", "_", event.tool or "")
        if event.kind == "tool_start":
            arguments = json.dumps(event.data["args"], indent=2, ensure_ascii=False)
            yield event.kind, f"Call: {tool}", visible(arguments)
        elif event.kind == "tool_end":
            yield event.kind, f"Result: {tool} ({event.data['status']})", printable(event.text)
        elif event.kind == "approval_result":
            yield (
                event.kind,
                "Approved" if event.data["approved"] else "Not approved",
                visible(event.text),
            )
        elif event.kind == "agent_end":
            yield event.kind, f"End of turn: {event.data['status']}", ""
        elif event.kind in _TITLES and event.text:
            yield event.kind, _TITLES[event.kind], visible(event.text.replace("\r\n", "\n"))


def _jsonl(title: str, events: Sequence[Event]) -> str:
    return "".join(f"{event.to_json()}\n" for event in events)


def _markdown(title: str, events: Sequence[Event]) -> str:
    parts = ["# " + re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", title)]
    for _, heading, text in _blocks(events):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        parts.append(f"## {heading}" + (f"\n\n{fence}text\n{text}\n{fence}" if text else ""))
    return "\n\n".join(parts) + "\n"


def _html(title: str, events: Sequence[Event]) -> str:
    blocks = (
        f'<details class="{kind}"{"" if kind == "tool_end" else " open"}>'
        f"<summary>{html.escape(heading)}</summary><pre>{html.escape(text)}</pre></details>"
        for kind, heading, text in _blocks(events)
    )
    return _PAGE.format(title=html.escape(title), body="\n".join(blocks))


_FORMATS = {"jsonl": _jsonl, "markdown": _markdown, "html": _html}
_BY_SUFFIX = {".md": "markdown", ".html": "html", ".htm": "html"}


def document(stored: OfflineSession, format: str = "jsonl") -> str:
    require_choice("format", format, _FORMATS)
    return _FORMATS[format](stored.session.name or stored.session.id, stored.events())


def export_to(stored: OfflineSession, path: Path, format: str | None = None) -> None:
    """By default the file's suffix chooses the format."""
    text = document(stored, format or _BY_SUFFIX.get(path.suffix.lower(), "jsonl"))
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise OarlockError(f"cannot write {path}: {error.strerror}. Name another file.") from error
