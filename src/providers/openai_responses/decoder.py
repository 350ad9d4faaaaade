"""Decoding `openai-responses`. Deltas are for showing; calls come only from finished items."""

from __future__ import annotations

import json

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments, billed, counted

_THINKING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDecoder(Decoder):
    def _begin(self) -> None:
        self._items: list[Json] = []

    def _event(self, event: Json, text: str) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._text.fresh.append(event["delta"])
        elif kind in _THINKING_DELTAS:
            self._thinking.fresh.append(event["delta"])
        elif kind == "response.function_call_arguments.delta":
            self._arguments.fresh.append(event["delta"])
        elif kind == "response.reasoning_summary_part.added":
            self._thinking.paragraph()
        elif kind == "response.output_item.added":
            if (event.get("item") or {}).get("type") == "message":
                self._text.paragraph()
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self._kept += len(text)
        elif kind in _ENDS:
            self._end(event["response"], kind.removeprefix("response."))
        elif event.get("object") == "response":  # the server ignored `stream`
            self._end(event, event["status"])
        elif kind == "error" or event.get("error"):
            raise self._fail(text)

    def _end(self, response: Json, status: str) -> None:
        if status == "failed" or response.get("error"):
            # Only the error: the response repeats our prompt, whose words would mislead.
            raise self._fail(json.dumps({"error": response.get("error") or "the response failed"}))
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details")
        self._tokens = Tokens(
            counted(usage, "input_tokens"),
            counted(usage, "output_tokens"),
            counted(details, "cached_tokens"),
            counted(details, "cache_write_tokens"),
            billed(usage),
        )
        self._complete_items(response.get("output") or [])
        self._read_stop(response, status)
        self.done = True

    def _complete_items(self, output: list[Json]) -> None:
        """Take from the last event what the earlier ones lacked."""
        if len(output) > len(self._items):
            self._items = output
        final = {item.get("id"): item for item in output}
        for item in self._items:
            if item["type"] == "reasoning" and not item.get("encrypted_content"):
                item["encrypted_content"] = final.get(item.get("id"), {}).get("encrypted_content")

    def _read_stop(self, response: Json, status: str) -> None:
        if status == "completed":
            status = response.get("status") or status
        if status == "incomplete":
            self._note_stop((response.get("incomplete_details") or {}).get("reason") or "length")
            if self._stop == "end":
                self._stop = "unknown"
        elif status != "completed":
            self._stop = "unknown"
        elif self._limit and self._tokens.completion >= self._limit:
            self._stop = "length"  # llama.cpp says "completed" of a reply that it cut off
        else:
            self._stop = "end"

    def _finish(self) -> list[ToolCall]:
        messages = [_text_of(item) for item in self._items if item["type"] == "message"]
        if not self._text.has_begun():
            self._text.fresh.append("\n\n".join(messages))
        if items := _for_replay(self._items):
            self._opaque["items"] = items
        return [_call(item) for item in self._items if item["type"] == "function_call"]


def _call(item: Json) -> ToolCall:
    # No arguments at all is "{}" here. Nothing, then, is a call that was cut off.
    arguments = as_arguments("" if item.get("arguments") is None else item["arguments"])
    return ToolCall(str(item.get("call_id") or ""), str(item["name"]), arguments.strip() or "{")


def _text_of(item: Json) -> str:
    return "".join(p.get("text") or p.get("refusal") or "" for p in item.get("content") or ())


def _for_replay(output: list[Json]) -> list[Json]:
    """The items as the next request must have them; none if the plain message will do.

    A call is only a place here, since its id may yet change. Reasoning needs its content and the
    item after it, and an item's id may be named only together with the reasoning before it.
    """
    items: list[Json] = []
    waiting: list[Json] = []
    tied = False
    for item in output:
        named = {"id": str(item["id"])} if tied and item.get("id") else {}
        if item["type"] == "reasoning":
            tied = bool(item.get("encrypted_content") or item.get("content"))
            waiting += [_reasoning(item)] if tied else []
        elif item["type"] == "function_call":
            items += [*waiting, {"type": "function_call"} | named]
            waiting = []
        elif item["type"] == "message" and (_text_of(item) or waiting):
            items += [*waiting, _message(item, named)]
            waiting = []
    return items if any(item["type"] == "reasoning" or "phase" in item for item in items) else []


def _reasoning(item: Json) -> Json:
    kept: Json = {"type": "reasoning", "summary": []}
    kept |= {name: str(item[name]) for name in ("id", "encrypted_content") if item.get(name)}
    for name, kind in (("summary", "summary_text"), ("content", "reasoning_text")):
        if parts := item.get(name):
            kept[name] = [{"type": kind, "text": str(part["text"])} for part in parts]
    return kept


def _message(item: Json, named: Json) -> Json:
    kept: Json = {"type": "message", "role": "assistant", "content": _text_of(item)}
    if named:
        part = {"type": "output_text", "text": kept["content"], "annotations": []}
        kept |= named | {"status": "completed", "content": [part]}
    return kept | ({"phase": str(item["phase"])} if item.get("phase") else {})
