"""How tool calls look."""

from __future__ import annotations

import re

from rich.text import Text

from ...base.text import count, one_line, printable, to_json, unified_diff, visible
from ...core.events import Event
from .blocks import Block
from .highlighting import diff_lines, highlight, language_of
from .styles import ACCENT, BAD, GOOD, QUIET, WARNING, Viewport, clip, duration, hang, left_out

EXPLORING = {"read": "Read", "ls": "List", "glob": "Find", "grep": "Search"}

_LIVE_CHARACTERS = 4000
_OUTPUT_LINES, _FAILURE_LINES, _CHANGE_LINES, _COMMAND_LINES, _EXPLORED_LINES = 5, 10, 20, 6, 6
_CHANGING = {"write": "Wrote", "edit": "Edited", "delete": "Deleted"}
_CUT_SHORT = {
    "interrupted": "interrupted",
    "skipped": "skipped for a new message",
    "branched": "left behind on another branch",
    "unknown_outcome": "interrupted by a crash; its outcome is unknown",
}
# What `execute` adds for the model. The same facts are in the event's data.
_REMARK = re.compile(r"\[(Exit code|Killed by|Stopped at|Interrupted before|Sandbox:) .*\]")
_GUTTER = Text("  │ ", QUIET)


class CallBlock(Block):
    def __init__(self, start: Event, agent: str, approved: str) -> None:
        """`approved` is the diff or command that a person was shown, if any."""
        self.is_done = self.is_left = False
        self.tool, self.arguments = start.tool or "", start.data["args"]
        self.agent = agent
        self.end: Event | None = None
        self._approved = approved
        self._output = ""

    def add_output(self, event: Event) -> None:
        gap = "\n…\n" if event.data.get("skipped_bytes") else ""
        self._output = (self._output + gap + event.text)[-_LIVE_CHARACTERS:]

    def finish(self, end: Event | None) -> None:
        self.end, self.is_done = end, True

    @property
    def error(self) -> str:
        if not self.end:
            return "unknown_outcome" if self.is_done and not self.is_left else ""
        return str(self.end.data["error"] or "")

    def argument(self, name: str) -> str:
        return visible(str(self.arguments.get(name, "")))

    def fault(self) -> str:
        if self.error in _CUT_SHORT or not self.end:
            return _CUT_SHORT.get(self.error, "")
        if self.error == "timeout":
            return "timed out"
        if (status := self.end.data.get("exit_code")) is not None:
            return f"exit status {status}"
        return one_line(printable(self.end.text), 600)

    def lines(self, view: Viewport) -> list[Text]:
        style = BAD if self.error else GOOD if self.is_done else ACCENT
        mark = Text("✗ " if self.error else "● " if self.is_done else "○ ", style)
        agent = Text(f"{self.agent}: " * bool(self.agent), WARNING)
        title, body = self._title(view), []
        if self.tool == "execute":
            body = self._printed(view)
        elif self.tool in _CHANGING:
            body = [] if self.error else self._change(title, view)
        elif self.tool != "request_human_input" and not self.error:
            body = self._printed(view)
        lines = hang(mark, Text.assemble(agent, title), view.width) + body
        if self.error:
            lines += hang(Text("  └ ", QUIET), Text(self.fault(), BAD), view.width)
        for denial in self.end.data.get("denials", ()) if self.end else ():
            lines += hang("  ", Text(f"sandbox: {printable(denial)}", WARNING), view.width)
        return lines

    def _title(self, view: Viewport) -> Text:
        if self.tool == "execute":
            lines = self.argument("command").split("\n")
            shown = lines if view.detail else [line[:500] for line in lines[:_COMMAND_LINES]]
            title = Text("\n").join(highlight(shown, "bash"))
            took = self.end.data["duration_ms"] / 1000 if self.end else 0
            notes = " …" * (shown != lines) + f" · {duration(took)}" * (took >= 1)
            return Text.assemble(("$ ", "bold"), title, (notes, QUIET))
        if self.tool in _CHANGING:
            verb = _CHANGING[self.tool] if self.end and not self.error else self.tool.capitalize()
            if verb == "Wrote" and self._approved:
                is_new = self._approved.startswith(("--- /dev/null", "create "))
                verb = "Created" if is_new else "Overwrote"
            return Text.assemble((f"{verb} ", "bold"), self.argument("path"))
        if self.tool == "request_human_input":
            return Text.assemble(("Asked ", "bold"), self.argument("question"))
        if self.tool == "agent" and not view.detail:
            who = self.argument("agent_id") or self.argument("name")
            words = one_line(f"{self.argument('action')} {who}")
            message = one_line(self.argument("message"))
            return Text.assemble(
                ("Subagent ", "bold"), words, (f": {message}" * bool(message), QUIET)
            )
        arguments = visible(to_json(self.arguments))
        shown_arguments = arguments if view.detail else one_line(arguments)
        return Text.assemble((f"{visible(self.tool)} ", "bold"), (shown_arguments, QUIET))

    def _printed(self, view: Viewport) -> list[Text]:
        text = self._output
        if self.end:
            has_run = self.end.data.get("exit_code") is not None or self.end.data["duration_ms"]
            is_output = not self.error or (has_run and self.error != "bad_arguments")
            text = self.end.text if is_output and self.end.text != "(no output)" else ""
        lines = text.rstrip().split("\n") if text.strip() else []
        while self.end and lines and _REMARK.fullmatch(lines[-1]):
            lines.pop()
        most = _FAILURE_LINES if self.error else _OUTPUT_LINES
        is_whole = view.detail and self.is_done
        hidden = 0 if is_whole or len(lines) <= most + 1 else len(lines) - most
        shown = [left_out(hidden)] * (bool(hidden) and self.is_done)
        # A progress bar goes back to the start of its line, and its last state is what counts.
        shown += [
            Text(printable(s.rstrip("\r").rpartition("\r")[2]), QUIET) for s in lines[hidden:]
        ]
        return _indented(shown, _GUTTER, view.width, is_whole)

    def _change(self, title: Text, view: Viewport) -> list[Text]:
        if self.tool == "delete" or not self.end:
            return []
        if self.tool == "write" and not title.plain.startswith("Overwrote"):
            content = str(self.arguments.get("content", "")).replace("\r\n", "\n")
            source = visible(content).removesuffix("\n").split("\n") if content else []
            title.append(f" · {count(len(source), 'line')}", QUIET)
            total, wanted = len(source), source if view.detail else source[: _CHANGE_LINES // 2]
            coloured = highlight(wanted, language_of(self.argument("path")))
            lines = [Text.assemble((f"{n:4} ", QUIET), c) for n, c in enumerate(coloured, 1)]
        else:
            diff = (self._approved or self._edit_as_diff(self.end.text)).replace("\r\n", "\n")
            signs = [line[:1] for line in diff.split("\n")[2:]]
            title.append(f" +{signs.count('+')}", GOOD).append(f" -{signs.count('-')}", BAD)
            lines = diff_lines(diff, with_names=False)
            total, lines = len(lines), lines if view.detail else lines[:_CHANGE_LINES]
        lines += [left_out(total - len(lines))] * (total > len(lines))
        return _indented(lines, Text("  "), view.width, view.detail)

    def _edit_as_diff(self, result: str) -> str:
        """From the call's own two texts, numbered from the line that its result names."""
        texts = (str(self.arguments.get(name, "")) for name in ("old_string", "new_string"))
        old, new = (text.removesuffix("\n") + "\n" * bool(text) for text in texts)
        place = re.search(r" at lines? (\d+)[\d, a-z]*\.$", result)
        offset = int(place[1]) - 1 if place else 0
        return re.sub(
            r"(?m)^@@ -(\d+)\S* \+(\d+)\S* @@",
            lambda hunk: f"@@ -{int(hunk[1]) + offset} +{int(hunk[2]) + offset} @@",
            unified_diff(old, new, "a", "b"),
        )


class ExploredBlock(Block):
    """A run of reads and searches. It stays open until something else happens."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.calls: list[CallBlock] = []
        self.is_open = True

    @property
    def is_done(self) -> bool:  # type: ignore[override]
        return not self.is_open and all(call.is_done for call in self.calls)

    def lines(self, view: Viewport) -> list[Text]:
        reads = sum(call.tool == "read" for call in self.calls)
        counts = [count(reads, "read")] * bool(reads)
        if searches := len(self.calls) - reads:
            counts.append(f"{searches} search{'es' * (searches > 1)}")
        title = Text.assemble(
            (f"{self.agent}: " * bool(self.agent), WARNING),
            ("Explored" if all(call.is_done for call in self.calls) else "Exploring", "bold"),
            (f" · {', '.join(counts)}", QUIET),
        )
        if failures := [call for call in self.calls if call.error]:
            title.append(f" · {len(failures)} failed", BAD)
        lines = hang(Text("● ", GOOD), title, view.width)
        shown = self.calls
        if not view.detail and len(shown) > _EXPLORED_LINES + 1:
            kept = (failures + [call for call in shown[::-1] if not call.error])[:_EXPLORED_LINES]
            shown = [call for call in shown if call in kept]
            lines.append(Text(f"  … {len(self.calls) - len(shown)} more", QUIET))
        for call in shown:
            lines += _explored(call, view)
        return lines


def _explored(call: CallBlock, view: Viewport) -> list[Text]:
    pattern, path = call.argument("pattern"), call.argument("path")
    subject = f"{pattern} in {path}" if pattern and path else pattern or path or "."
    line = Text.assemble((f"{EXPLORING[call.tool]} ", ACCENT), one_line(subject))
    if call.error:
        return hang("  ", line.append(f" ✗ {call.fault()}", BAD), view.width)
    lines = _indented([line], Text("  "), view.width, view.detail)
    if view.detail and call.end:
        found = printable(call.end.text).split("\n")
        shown = [Text(text, QUIET) for text in found[:_CHANGE_LINES]]
        shown += [left_out(len(found) - len(shown))] * (len(found) > len(shown))
        lines += _indented(shown, _GUTTER, view.width, False)
    return lines


def _indented(lines: list[Text], margin: Text, width: int, whole: bool) -> list[Text]:
    if whole:
        return [piece for line in lines for piece in hang(margin, line, width, margin)]
    return [Text.assemble(margin, clip(line[: width * 2], width - len(margin))) for line in lines]
