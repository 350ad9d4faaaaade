"""From events to ACP's session updates. Live events and stored ones take the same way."""

from __future__ import annotations

import os
from collections.abc import Iterator

from attrs import Factory, define

from ...base.text import one_line, printable, visible
from ...core.events import GENERAL, Event, describe_compaction
from ...core.messages import Json
from ...sandbox.paths import in_workspace
from ...tools.builtin.todos import write_todos
from ...tools.schema import conform
from .content import aside, text_block, verbatim

_KINDS = {
    **dict.fromkeys(("read", "ls"), "read"),
    **dict.fromkeys(("write", "edit"), "edit"),
    **dict.fromkeys(("glob", "grep"), "search"),
    **dict.fromkeys(("execute", "verify_project"), "execute"),
    "delete": "delete",
    "web_search": "fetch",
    "write_todos": "think",
}
_SUBJECTS = ("command", "pattern", "path", "query", "question", "action")
_LIVE_OUTPUT = 4000  # characters. An update replaces the content, so each repeats all of it.


@define
class _Card:
    """A tool call that the editor shows as unfinished."""

    agent: str
    args: Json
    content: list[Json] = Factory(list)
    output: str = ""
    started: bool = False
    approved: bool = False


class Updates:
    def __init__(self, workspace: str) -> None:
        self.shows_prompt = False  # the next message is one that the editor is showing already
        self.was_cut_off = False  # whether the last reply ran into the model's limit
        self._workspace = workspace
        self._streamed = ""
        self._window: int | None = None
        self._cards: dict[str, _Card] = {}

    def of(self, event: Event) -> Iterator[Json]:
        if event.kind.startswith(("tool_", "approval_")):
            yield from self._of_call(event)
        elif event.agent == GENERAL:
            yield from self._of_conversation(event)
        if event.kind in ("assistant_message", "agent_end"):
            yield from self._settle_requests(event.agent)

    def call(self, event: Event) -> Json:
        """The tool call that an `approval_request` or a `tool_start` is about."""
        args, tool = event.data["args"], event.tool or ""
        subject = next((args[key] for key in _SUBJECTS if isinstance(args.get(key), str)), "")
        title = subject if tool == "execute" and subject else f"{tool} {subject}"
        title = title if event.agent == GENERAL else f"{event.agent}: {title}"
        call: Json = {"toolCallId": _id(event), "title": one_line(visible(title))}
        call |= {"kind": _KINDS.get(tool, "other")}
        return call | {"rawInput": args} | self._whereabouts(event)

    def _whereabouts(self, event: Event) -> Json:
        content: list[Json] = []
        args, found = event.data["args"], {}
        if event.tool in _KINDS and isinstance(path := args.get("path"), str):
            path = os.path.normpath(in_workspace(path, self._workspace))
            found["locations"] = [{"path": path}]
            old, new = args.get("old_string"), args.get("new_string")
            if event.tool == "edit" and isinstance(old, str) and isinstance(new, str):
                content = [{"type": "diff", "path": path, "oldText": old, "newText": new}]
        if event.kind == "approval_request":  # all that a yes would allow, with nothing hidden
            language = "diff" if event.tool in ("write", "edit") else ""
            content = [verbatim(visible(event.text), language)] * bool(event.text)
            why = aside(f"Asked because {event.data['reason']}.").strip()
            content += [{"type": "content", "content": text_block(why)}]
        return found | ({"content": content} if content else {})

    def _of_call(self, event: Event) -> Iterator[Json]:
        card = self._cards.get(id := _id(event))
        if event.kind in ("approval_request", "tool_start"):
            call, started = self.call(event), event.kind == "tool_start"
            kept = call.get("content", []) if started else []
            self._cards[id] = _Card(event.agent, event.data["args"], kept, started=started)
            call = {"content": [], **call, "status": "in_progress" if started else "pending"}
            yield {"sessionUpdate": "tool_call_update" if card else "tool_call"} | call
        elif card and event.kind == "approval_result":
            card.approved = event.data["approved"]
            yield _progress(id, status="in_progress" if card.approved else "failed")
        elif card and event.kind == "tool_output" and event.text:
            card.output = (card.output + event.text)[-_LIVE_OUTPUT:]
            yield _progress(id, content=[verbatim(printable(card.output))])
        elif card and event.kind == "tool_end":
            del self._cards[id]
            worked = event.data["status"] == "ok"
            content = [*card.content * worked, verbatim(printable(event.text))]
            yield _progress(id, status="completed" if worked else "failed", content=content)
            if worked and event.tool == "write_todos" and event.agent == GENERAL:
                yield _plan(card.args)

    def _of_conversation(self, event: Event) -> Iterator[Json]:
        match event.kind:
            case "agent_start":
                self._window, self._streamed = event.data["context_window"], ""
            case "user_message" if "problem" in event.data:
                yield note(f"The model is told: {event.text}")
            case "user_message" if self.shows_prompt:
                self.shows_prompt = False
            case "user_message" | "steer_applied":
                yield _chunk("user_message", event.text)
            case "thinking_delta":
                yield _chunk("agent_thought", event.text)
            case "text_delta":
                self._streamed += event.text
                yield _chunk("agent_message", event.text)
            case "assistant_message":
                yield from self._of_reply(event)
            case "retry":
                void = " The unfinished reply above is void." * bool(self._streamed)
                self._streamed = ""
                yield note(f"Trying again: {event.text.rstrip('.')}.{void}")
            case "notice" | "error":
                yield note(event.text)
            case "compaction_end":
                yield note(f"Oarlock {describe_compaction(event)} to make room.")
            case "verification":
                yield note(f"The check {'passed' if event.data['verified'] else 'failed'}.")

    def _of_reply(self, event: Event) -> Iterator[Json]:
        streamed, self._streamed = self._streamed, ""
        if event.text.startswith(streamed) and (rest := event.text.removeprefix(streamed)):
            yield _chunk("agent_message", rest)
        self.was_cut_off = event.data["stop"] == "length"
        if self._window and (used := event.data["usage"]["total_tokens"]):
            yield {"sessionUpdate": "usage_update", "used": used, "size": self._window}

    def _settle_requests(self, agent: str) -> Iterator[Json]:
        """A yes to a host has no call of its own to end it."""
        for id, card in list(self._cards.items()):
            if card.agent == agent and card.approved and not card.started:
                del self._cards[id]
                yield _progress(id, status="completed")


def note(text: str) -> Json:
    return _chunk("agent_message", aside(text))


def _chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": f"{kind}_chunk", "content": text_block(text)}


def _progress(id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


def _plan(args: Json) -> Json:
    todos = conform(args, write_todos.spec.parameters)["todos"]  # as the tool understood them
    return {"sessionUpdate": "plan", "entries": [todo | {"priority": "medium"} for todo in todos]}


def _id(event: Event) -> str:
    """Each agent numbers its own calls. A subagent's request is PREFIX-CALL."""
    id: str = event.data["id"]
    if event.agent == GENERAL:
        return id
    return f"{event.agent}/{id.split('-', 1)[-1] if event.kind.startswith('approval_') else id}"
