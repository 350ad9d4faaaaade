"""From events to blocks, and from blocks to lines: each printed once, in order."""

from __future__ import annotations

import time
from typing import TypeVar

from rich.text import Text

from ... import __version__
from ...base.text import count, one_line
from ...core.events import Event, describe_compaction
from ...core.messages import Json
from ...extensions.skill_calls import as_typed
from .blocks import AnswerBlock, Block, NoteBlock, PlanBlock, ThinkingBlock, UserBlock
from .calls import EXPLORING, CallBlock, ExploredBlock
from .styles import ACCENT, BAD, GOOD, QUIET, WARNING, Viewport, duration

Stream = TypeVar("Stream", bound=AnswerBlock)

_MOST_REPLAYED, _MOST_IN_TAIL = 200, 20  # blocks
_EVIDENCE_LINES = 10
_ENDINGS = {
    "completed": ("Done", QUIET),
    "cancelled": ("Interrupted", WARNING),
    "waiting": ("Parked for an answer", WARNING),
    "budget": ("Out of budget", BAD),
    "unverified": ("Not verified", BAD),
    "failed": ("Failed", BAD),
}


class TranscriptView:
    def __init__(self) -> None:
        self.last_answer = ""
        self.may_miss_start = False  # of the next answer, after joining in mid-turn
        self._blocks: list[Block] = []
        self._printed = 0  # how many blocks are wholly printed
        self._has_begun = False  # whether the next has printed a line
        self._session_start = 0
        self._stream: AnswerBlock | None = None
        self._running: dict[tuple[str, str], CallBlock] = {}
        self._approved: dict[tuple[str, str], str] = {}
        self._plan: PlanBlock | None = None
        self._began = 0.0
        self._expects_prompt = self._has_failed_check = False

    def add(self, block: Block) -> None:
        if self._blocks and isinstance(self._blocks[-1], ExploredBlock):
            self._blocks[-1].is_open = False
        self._blocks.append(block)

    def begin_session(self, facts: Json, has_past: bool) -> None:
        self.leave()
        self._session_start, self.last_answer = len(self._blocks), ""
        what = f"session {facts['name'] or facts['id']}" if has_past else "new session"
        about = f" {__version__} · {what} · /help"
        self.add(NoteBlock(Text.assemble(("Oarlock", f"bold {ACCENT}"), (about, QUIET))))

    def leave(self) -> None:
        """We stop watching a session that may go on. How its calls end is not ours to say."""
        for call in self._running.values():
            call.is_done = call.is_left = True
        self._running.clear()
        self.settle()

    def settle(self) -> None:
        """Nothing more will be heard of what is under way."""
        self._end_stream()
        for key in list(self._running):
            self._end_call(key, None)
        if self._plan:
            self.add(self._plan)
        self.add(_Nothing())
        self._plan = None
        self.may_miss_start = self._expects_prompt = False

    # Events

    def hear(self, event: Event, agent: str = "") -> None:
        """`agent` names a subagent. Only its calls and troubles are shown."""
        data, text = event.data, event.text
        key = (agent, str(data.get("id")))
        match event.kind:
            case "tool_start":
                self._start_call(key, CallBlock(event, agent, self._approved.pop(key, "")))
            case "tool_output" if key in self._running:
                self._running[key].add_output(event)
            case "tool_end" if key in self._running:
                self._end_call(key, event)
            case "approval_request" if key not in self._running:
                self._approved[key] = text
            case "input_result" if data["values"]:
                answers = (f"{name}: {_spoken(value)}" for name, value in data["values"].items())
                self.add(NoteBlock(text, WARNING, "? "))
                self.add(UserBlock("\n".join(answers), spaced=False))
            case "approval_result" if data["approved"] and data.get("for_session"):
                self.add(NoteBlock("Approved for the rest of this session."))
            case "error" if data.get("error_kind") == "unverified" and self._has_failed_check:
                pass  # it would only point to what is shown just above
            case "notice" | "error":
                style, mark = (BAD, "✗ ") if event.kind == "error" else (WARNING, "! ")
                self.add(NoteBlock(f"{agent}: " * bool(agent) + text, style, mark))
            case _ if not agent:
                self._hear_main(event)

    def _hear_main(self, event: Event) -> None:
        data, text = event.data, event.text
        is_after_check = self._has_failed_check
        self._has_failed_check = bool(data.get("final")) and data.get("verified") is False
        match event.kind:
            case "agent_start":
                self._began, self._expects_prompt = data["ts"], True
            case "user_message" if is_after_check:
                self.add(NoteBlock("The model is told, and tries again."))
            case "user_message" if "problem" in data or not self._expects_prompt:
                # Oarlock wrote it: word of an unfinished reply, an undo or a check.
                self.add(NoteBlock(f"The model is told: {one_line(text)}"))
            case "user_message" | "steer_applied":
                images = f"  ({count(len(data['images']), 'image')})" if "images" in data else ""
                self.add(UserBlock(as_typed(text), images))
            case "text_delta":
                self._streaming(AnswerBlock).feed(text)
            case "thinking_delta":
                self._streaming(ThinkingBlock).feed(text)
            case "assistant_message":
                self._expects_prompt = False
                self._replied(text, data.get("stop"))
            case "retry":
                void = " The text above is void." * (type(self._stream) is AnswerBlock)
                self._end_stream()
                wait = duration(data["delay_ms"] / 1000)
                self.add(NoteBlock(f"{text}\nTrying again in {wait}.{void}", WARNING, "! "))
            case "subagent_report":
                self.add(NoteBlock(one_line(text)))
            case "compaction_end":
                sizes = f"{data['tokensBefore']:,} tokens to about {data['tokensAfter']:,}"
                self.add(NoteBlock(f"{describe_compaction(event).capitalize()}, from {sizes}."))
            case "verification" if data.get("verified"):
                self.add(NoteBlock("The check passed.", GOOD, "✓ "))
            case "verification":
                how = "could not run" if data.get("verified") is None else "failed"
                status = f", with exit status {data['exit_code']}" if data.get("exit_code") else ""
                self.add(NoteBlock(f"The check {how}{status}.", BAD, "✗ "))
                if evidence := "\n".join(text.strip().split("\n")[-_EVIDENCE_LINES:]):
                    self.add(NoteBlock(evidence, QUIET, "  ", spaced=False))
            case "agent_end":
                self.settle()
                word, style = _ENDINGS.get(data["status"], (data["status"], WARNING))
                clock = time.strftime("%H:%M:%S", time.localtime(data["ts"]))
                self.add(
                    NoteBlock(f"{word} · {duration(data['ts'] - self._began)} · {clock}", style)
                )

    def _streaming(self, kind: type[Stream]) -> Stream:
        if not (isinstance(stream := self._stream, kind) and type(stream) is kind):
            self._end_stream()
            self._stream = stream = kind(is_whole=kind is ThinkingBlock or not self.may_miss_start)
            self.add(stream)
        return stream

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.finish()
        self._stream = None

    def _replied(self, text: str, stop: str | None) -> None:
        if text.strip():
            if not self._is_shown(text):
                self.add(answer := AnswerBlock())
                answer.finish(text)
            self.last_answer = text
        self._end_stream()
        self.may_miss_start = False
        if stop == "length":
            self.add(NoteBlock("The reply was cut off at the model's limit.", WARNING, "! "))

    def _is_shown(self, text: str) -> bool:
        """Ends the answer that was streaming. It may have had gaps, if we fell behind."""
        stream = self._stream
        if stream is None or type(stream) is not AnswerBlock:
            self._end_stream()
            return False
        self._stream = None
        return stream.finish(text)

    def _start_call(self, key: tuple[str, str], call: CallBlock) -> None:
        self._running[key] = call
        if call.tool in EXPLORING:
            group = self._blocks[-1] if self._blocks else None
            if not (isinstance(group, ExploredBlock) and group.agent == call.agent):
                self.add(group := ExploredBlock(call.agent))
            group.calls.append(call)

    def _end_call(self, key: tuple[str, str], end: Event | None) -> None:
        """A call takes its place only now, so that a long one holds up nothing else."""
        call = self._running.pop(key)
        call.finish(end)
        if call.tool == "write_todos" and not call.error:
            if not call.agent:
                self._plan = PlanBlock(todos) if (todos := call.arguments["todos"]) else None
        elif call.tool not in EXPLORING and (call.tool != "request_human_input" or call.error):
            self.add(call)

    # Lines

    def take(self, view: Viewport, seconds: float) -> tuple[list[Text], bool]:
        """The lines that are ready to print, and whether time ran out before they did."""
        lines: list[Text] = []
        deadline = time.perf_counter() + seconds
        if (skipped := len(self._blocks) - self._printed - _MOST_REPLAYED) > _MOST_REPLAYED:
            lines += [Text(), Text("… /export has what came earlier", QUIET)]
            self._printed, self._has_begun = self._printed + skipped, False
        while self._printed < len(self._blocks):
            block = self._blocks[self._printed]
            if (taken := block.take(view)) is None:
                if not block.is_done:
                    break
                self._printed, self._has_begun = self._printed + 1, False
            elif taken:
                lines += [Text()] * (block.is_spaced and not self._has_begun) + taken
                self._has_begun = True
            if time.perf_counter() > deadline:
                return lines, True
        return lines, False

    def tail(self, view: Viewport) -> list[Text]:
        """What may still change."""
        lines: list[Text] = []
        waiting = self._blocks[self._printed : self._printed + _MOST_IN_TAIL]
        # Behind one that still grows, finished blocks are seen here until their turn comes.
        for block in waiting if waiting and not waiting[0].is_done else ():
            if shown := block.peek(view):
                lines += [Text()] * (block is not waiting[0] or not self._has_begun) + shown
        running = [c for c in self._running.values() if c.tool not in (*EXPLORING, "write_todos")]
        for block in [*running, *filter(None, [self._plan])]:
            lines += [Text(), *block.peek(view)]
        return lines

    def rewind(self) -> None:
        """Print this session's blocks again, for another view."""
        self._printed, self._has_begun = min(self._session_start, self._printed), False
        for block in self._blocks[self._printed :]:
            block.rewind()


class _Nothing(Block):
    """Ends a run of reads."""

    def lines(self, view: Viewport) -> list[Text]:
        return []


def _spoken(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return ("yes" if value else "no") if isinstance(value, bool) else str(value or "-")
