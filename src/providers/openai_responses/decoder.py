"""This module decodes a reply of OpenAI's Responses API."""

from __future__ import annotations

import json

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments
from ..replies.usage import billed_cost, token_count

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_THINKING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDecoder(Decoder):
    """A reply is a list of items. Deltas are for showing, and calls come from finished items."""

    def _set_up(self) -> None:
        self._items: list[Json] = []

    def _on_event(self, event: Json, raw: str) -> None:
        kind = event.get("type")
        if kind in _TEXT_DELTAS:
            self._text.pending.append(event["delta"])
        elif kind in _THINKING_DELTAS:
            self._thinking.pending.append(event["delta"])
        elif kind == "response.function_call_arguments.delta":
            self._arguments.pending.append(event["delta"])
        elif kind == "response.reasoning_summary_part.added":
            self._thinking.start_paragraph()
        elif kind == "response.output_item.added":
            item = event.get("item") or {}
            if item.get("type") == "message":
                self._text.start_paragraph()
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self._overhead += len(raw)
        elif kind in _LAST_EVENTS:
            self._read_response(event["response"], status=kind.removeprefix("response."))
        elif event.get("object") == "response":  # the server ignored `stream`
            self._read_response(event, status=event["status"])
        elif kind == "error" or event.get("error"):
            raise self._to_error(raw)

    def _read_response(self, response: Json, status: str) -> None:
        if status == "failed" or response.get("error"):
            # The rest of the response repeats our prompt, whose words would mislead `classify`.
            error = response.get("error") or "the response failed"
            raise self._to_error(json.dumps({"error": error}))
        self._tokens = _read_usage(response.get("usage") or {})
        self._complete_items(response.get("output") or [])
        self._read_stop(response, status)
        self.done = True

    def _complete_items(self, output: list[Json]) -> None:
        """Take from the last event what the earlier ones lacked."""
        if len(output) > len(self._items):
            self._items = output
        final_by_id = {item.get("id"): item for item in output}
        for item in self._items:
            if item["type"] == "reasoning" and not item.get("encrypted_content"):
                final = final_by_id.get(item.get("id"), {})
                item["encrypted_content"] = final.get("encrypted_content")

    def _read_stop(self, response: Json, status: str) -> None:
        if status == "completed":  # the response itself may say otherwise
            status = response.get("status") or status
        if status == "incomplete":
            details = response.get("incomplete_details") or {}
            self._note_stop(details.get("reason") or "length")
            if self._stop == "end":
                self._stop = "unknown"
        elif status != "completed":
            self._stop = "unknown"
        elif self._output_limit and self._tokens.completion >= self._output_limit:
            self._stop = "length"  # llama.cpp says "completed" of a reply that it cut off
        else:
            self._stop = "end"

    def _finish(self) -> list[ToolCall]:
        texts = [_text_of(item) for item in self._items if item["type"] == "message"]
        if not self._text.has_begun():  # the server sent no deltas
            self._text.pending.append("\n\n".join(texts))
        replayed = _for_replay(self._items)
        if any(item["type"] == "reasoning" or "phase" in item for item in replayed):
            self._opaque["items"] = replayed  # otherwise the plain message will do
        return [_read_call(item) for item in self._items if item["type"] == "function_call"]


def _read_usage(usage: Json) -> Tokens:
    details = usage.get("input_tokens_details")
    return Tokens(
        prompt=token_count(usage, "input_tokens"),
        completion=token_count(usage, "output_tokens"),
        cached=token_count(details, "cached_tokens"),
        cache_write=token_count(details, "cache_write_tokens"),
        billed=billed_cost(usage),
    )


def _read_call(item: Json) -> ToolCall:
    arguments = ""
    if item.get("arguments") is not None:
        arguments = as_arguments(item["arguments"]).strip()
    if not arguments:
        # A call without arguments has "{}" in this API, so this one was cut off and must not run.
        arguments = "{"
    return ToolCall(str(item.get("call_id") or ""), str(item["name"]), arguments)


def _text_of(message: Json) -> str:
    parts = message.get("content") or ()
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _for_replay(output: list[Json]) -> list[Json]:
    """Return the items as the next request must have them.

    Reasoning is accepted only with its content, and with the item that follows it. That item's id
    is accepted only together with the reasoning.
    """
    replayed: list[Json] = []
    unfollowed_reasoning: list[Json] = []
    may_name_ids = False
    for item in output:
        if item["type"] == "reasoning":
            has_content = bool(item.get("encrypted_content") or item.get("content"))
            may_name_ids = has_content
            if has_content:
                unfollowed_reasoning.append(_reasoning_for_replay(item))
            continue

        id = ""
        if may_name_ids:
            id = str(item.get("id") or "")
        if item["type"] == "function_call":
            follower = _call_for_replay(id)
        elif item["type"] == "message" and (_text_of(item) or unfollowed_reasoning):
            follower = _message_for_replay(item, id)
        else:
            continue
        replayed += [*unfollowed_reasoning, follower]
        unfollowed_reasoning.clear()
    return replayed


def _reasoning_for_replay(item: Json) -> Json:
    replayed: Json = {"type": "reasoning", "summary": []}
    for name in ("id", "encrypted_content"):
        if item.get(name):
            replayed[name] = str(item[name])
    for name, part_type in (("summary", "summary_text"), ("content", "reasoning_text")):
        if item.get(name):
            replayed[name] = [{"type": part_type, "text": str(part["text"])} for part in item[name]]
    return replayed


def _call_for_replay(item_id: str) -> Json:
    """Return what marks a call's place. The encoder fills it in, since `call_id` may yet change."""
    if item_id:
        return {"type": "function_call", "id": item_id}
    return {"type": "function_call"}


def _message_for_replay(item: Json, item_id: str) -> Json:
    text = _text_of(item)
    replayed: Json = {"type": "message", "role": "assistant", "content": text}
    if item_id:
        replayed["id"] = item_id
        replayed["status"] = "completed"
        replayed["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    if item.get("phase"):
        replayed["phase"] = str(item["phase"])
    return replayed
