"""Events as lines for a program, or as progress for a person. Nothing here writes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Protocol

from ...base.text import count, one_line, printable, to_json, visible
from ...core.events import GENERAL, Event, describe_compaction
from ...core.messages import Json

_DIM, _BOLD, _RED, _GREEN, _YELLOW = "2", "1", "31", "32", "33"
_DELTAS = ("text_delta", "thinking_delta", "tool_output")
_LIVE_LINES = 40  # of each command's output
_MAIN_ARGUMENTS = ("action", "agent_id", "name", "query", "command", "pattern", "path", "question")


class EventRenderer(Protocol):
    def render(self, event: Event) -> Iterator[tuple[int, str]]:
        """Pieces of text, each with the descriptor that it goes to."""


class JsonOutput:
    def render(self, event: Event) -> Iterator[tuple[int, str]]:
        yield 1, event.to_json() + "\n"


class TextOutput:
    """The answer on stdout, and all else on `progress`."""

    def __init__(self, progress: int = 2, agent: str = GENERAL) -> None:
        """The events of any other `agent` are shown as whole lines, after its name."""
        self._agent = agent
        self._others: dict[str, TextOutput] = {}
        self._progress = progress
        self._colour = os.isatty(progress) and not os.environ.get("NO_COLOR")
        self._colour &= os.environ.get("TERM") != "dumb"
        # Where both streams reach one place, the answer has been seen as it streamed.
        self._shared = os.path.sameopenfile(1, progress)
        self._open = ""  # the kind of delta whose line is not finished
        self._streamed: list[str] = []
        self._shown_lines: dict[str, int] = {}
        self._session = ""
        self._began = 0.0

    def render(self, event: Event) -> Iterator[tuple[int, str]]:
        if event.agent != self._agent:
            yield self._progress, self._of_other(event)
            return
        if text := self._delta(event) if event.kind in _DELTAS else self._durable(event):
            yield self._progress, text
        if event.kind == "agent_end":
            if event.text and not self._shared and event.data["status"] != "waiting":
                answer = printable(event.text) if os.isatty(1) else event.text
                yield 1, answer.removesuffix("\n") + "\n"
            yield self._progress, self._line(self._summary(event), _DIM)

    def _of_other(self, event: Event) -> str:
        if event.kind in _DELTAS:
            return ""
        if event.agent not in self._others:
            self._others[event.agent] = TextOutput(self._progress, event.agent)
        other = (self._others.pop if event.kind == "agent_end" else self._others.get)(event.agent)
        assert other
        text = "".join(text for place, text in other.render(event) if place == self._progress)
        lines = [f"{printable(event.agent)}: {line}\n" for line in text.split("\n")[:-1]]
        return self._end_line() + "".join(lines) if lines else ""

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style and text else text

    def _line(self, text: str, style: str = "") -> str:
        return self._end_line() + self._paint(printable(text), style) + "\n"

    def _end_line(self) -> str:
        ending, self._open = "\n" * bool(self._open), ""
        return ending

    def _delta(self, event: Event) -> str:
        text = printable(event.text)
        start = self._end_line() if self._open != event.kind else ""
        if event.kind == "text_delta":
            self._streamed.append(event.text)
        elif event.kind == "tool_output":
            text = self._command_output(event.data["id"], text)
        if text:
            self._open = "" if text.endswith("\n") else event.kind
        return start + self._paint(text, "" if event.kind == "text_delta" else _DIM)

    def _command_output(self, id: str, text: str) -> str:
        room = _LIVE_LINES - self._shown_lines.get(id, 0)
        lines = text.splitlines(keepends=True)[: max(room, 0)]
        self._shown_lines[id] = _LIVE_LINES - room + text.count("\n") + len(text) // 1000
        marked = "".join(f"  │ {line[:1000]}" + "…\n" * (len(line) > 1000) for line in lines)
        return marked.removeprefix("  │ ") if self._open else marked

    def _durable(self, event: Event) -> str:
        data, text = event.data, event.text
        match event.kind:
            case "agent_start":
                self._session, self._began = data["session"], data["ts"]
                facts = (
                    data["model"],
                    f"sandbox {data['sandbox']}",
                    f"permission {data['permission']}",
                )
                return self._line(" · ".join((f"session {self._session}", *facts)), _DIM)
            case "assistant_message":
                streamed, self._streamed = "".join(self._streamed), []
                return self._end_line() if streamed == text else self._line(text) if text else ""
            case "tool_start":
                return self._line(f"▸ {event.tool} {_subject(event)}".rstrip(), _BOLD)
            case "tool_end":
                return self._tool_end(event)
            case "approval_request":
                title = self._line(f"? {event.tool} needs a yes: {data['reason']}", _YELLOW)
                return title + "".join(
                    f"  {line}\n" for line in visible(text).rstrip("\n").split("\n")
                )
            case "input_request":
                fields = "".join(f"\n  {describe_field(field)}" for field in data["fields"])
                return self._line(f"? {text}", _YELLOW) + self._line(fields[1:])
            case "input_result":
                answer = "not answered" if data["values"] is None else to_json(data["values"])
                return self._line(f"  {answer} ({data['by']})", _DIM)
            case "user_message" if "problem" in data:
                problem = data["problem"].replace("_", " ")
                return self._line(f"the reply is unfinished ({problem}); asking again", _YELLOW)
            case "user_message" if self._progress == 1:
                return self._line(f"> {text}", _BOLD)
            case "reply" if text:
                return self._line(f"oarlock: {text}", _RED)
            case "approval_result":
                verdict = "approved" if data["approved"] else "not approved"
                return self._line(f"  {verdict} ({data['by']})", _DIM)
            case "steer_applied" if data["delivery"] == "follow_up":
                return self._line(f"> {text}", _BOLD)
            case "steer_queued" | "steer_withdrawn":
                return self._line(f"» {event.kind.removeprefix('steer_')}: {text}", _YELLOW)
            case "paused" | "continued":
                return self._line(f"» {event.kind}", _YELLOW)
            case "retry":
                self._streamed = []
                return self._line(f"retrying in {data['delay_ms'] / 1000:.1f} s: {text}", _YELLOW)
            case "verification" if data["verified"]:
                return self._line(
                    f"✓ verified ({count(len(data['source_digests']), 'file')})", _GREEN
                )
            case "verification" if data["verified"] is not None:
                lines = "".join(f"\n  │ {line}" for line in text.splitlines()[-_LIVE_LINES:])
                return self._line("✗ the check failed", _RED) + self._line(lines[1:], _DIM)
            case "compaction_end":
                sizes = f"{data['tokensBefore']:,} tokens to about {data['tokensAfter']:,}"
                return self._line(f"{describe_compaction(event)}: {sizes}", _DIM)
            case "notice" | "error":
                return self._line(f"oarlock: {text}", _RED if event.kind == "error" else _YELLOW)
        return ""

    def _tool_end(self, event: Event) -> str:
        data, text = event.data, event.text
        lines = self._shown_lines.pop(data["id"], 0)
        shown = ""
        if lines > _LIVE_LINES:
            where = f"; the log is {data['log_path']}" if data["log_path"] else ""
            shown += self._line(f"  │ … more output{where}", _DIM)
        if event.tool == "write_todos" and not data["error"]:
            shown += self._line("\n".join(f"  {line}" for line in text.split("\n")), _DIM)
        if data["error"]:
            if data["exit_code"] is not None:
                text = (
                    "timed out" if data["error"] == "timeout" else f"exit code {data['exit_code']}"
                )
            elif data["error"] == "interrupted":
                text = "interrupted"
            shown += self._line(f"  ✗ {one_line(text, 400)}", _RED)
        for denial in data.get("denials", ()):
            shown += self._line(f"  sandbox: {denial}", _YELLOW)
        return shown or self._end_line()

    def _summary(self, event: Event) -> str:
        status, usage = event.data["status"], event.data["usage"]
        facts = [status, count(usage["turns"], "step"), count(usage["total_tokens"], "token")]
        if usage["cost_usd"]:
            facts.append(f"${usage['cost_usd']:.4f}")
        if not self._session:  # its start was not seen
            return " · ".join(facts)
        facts.append(f"{event.data['ts'] - self._began:.1f} s")
        if status == "waiting":
            facts.append(f"answer with: oarlock approve|reject|answer {self._session}")
        if status != "completed" and event.agent == GENERAL:
            facts.append(f"to go on: oarlock run --resume {self._session}")
        return " · ".join(facts)


def describe_field(field: Json) -> str:
    options = " ".join(f"[{n}] {option}" for n, option in enumerate(field.get("options", ()), 1))
    hint = {
        "boolean": "yes or no",
        "choice": f"one of {options}",
        "multi_choice": f"any of {options}",
    }
    label = "" if field["label"] == field["name"] else f" ({field['label']})"
    return f"{field['name']}{label}: {hint.get(field['type'], 'text')}" + ", optional" * (
        not field["required"]
    )


def _subject(event: Event) -> str:
    arguments = event.data["args"]
    main = [str(arguments[name]) for name in _MAIN_ARGUMENTS if name in arguments]
    if event.tool == "write_todos":
        return ""
    return one_line(visible(" ".join(main) if main or not arguments else to_json(arguments)))
