"""This module decodes a reply of Anthropic's Messages API."""

from __future__ import annotations

from io import StringIO

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments
from ..replies.usage import billed_cost, token_count

_THINKING_KINDS = ("thinking", "redacted_thinking")


class _ContentBlock:
    def __init__(self, start: Json) -> None:
        self.start = start  # the block as the event that opened it gave it
        self.kind = start["type"]
        self.content = StringIO()
        self.signature = str(start.get("signature") or "")

    def as_call(self) -> ToolCall:
        arguments = self.content.getvalue() or as_arguments(self.start.get("input") or "")
        return ToolCall(str(self.start.get("id") or ""), str(self.start["name"]), arguments)


class AnthropicDecoder(Decoder):
    """A reply is a list of content blocks. They may overlap, so each delta names its block."""

    def _set_up(self) -> None:
        self._blocks: list[_ContentBlock] = []
        self._blocks_by_index: dict[int, _ContentBlock] = {}
        self._usage: Json = {}

    def _on_event(self, event: Json, raw: str) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(self._blocks_by_index[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._overhead += len(raw)
            self._blocks_by_index[event["index"]] = self._start_block(event["content_block"])
        elif kind == "message_start":
            self._read_usage(event["message"])
        elif kind == "message_delta":
            self._read_usage(event)
            self._read_stop(event["delta"])
        elif kind == "message_stop":
            self.done = True
        elif kind == "message":  # the server ignored `stream`
            for block in event["content"]:
                self._start_block(block)
            self._read_usage(event)
            self._read_stop(event)
        elif kind == "error" or event.get("error"):
            raise self._to_error(raw)

    def _start_block(self, start: Json) -> _ContentBlock:
        block = _ContentBlock(start)
        self._blocks.append(block)
        if block.kind in ("text", "thinking") and start.get(block.kind):  # it opens with content
            self._read_delta(block, start | {"type": f"{block.kind}_delta"})
        return block

    def _read_delta(self, block: _ContentBlock, delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            block.content.write(delta["text"])
            self._text.pending.append(delta["text"])
        elif kind == "thinking_delta":
            is_first_delta = block.content.tell() == 0
            if is_first_delta:
                self._thinking.start_paragraph()
            block.content.write(delta["thinking"])
            self._thinking.pending.append(delta["thinking"])
        elif kind == "input_json_delta":
            block.content.write(delta["partial_json"])
            self._arguments.pending.append(delta["partial_json"])
        elif kind == "signature_delta":
            block.signature = str(delta["signature"])
            self._overhead += len(block.signature)

    def _read_usage(self, message: Json) -> None:
        usage = message.get("usage") or {}
        # The counts are running totals, and an event need not repeat those that are unchanged.
        self._usage |= {name: count for name, count in usage.items() if count}
        cached = token_count(self._usage, "cache_read_input_tokens")
        cache_write = token_count(self._usage, "cache_creation_input_tokens")
        self._tokens = Tokens(
            prompt=token_count(self._usage, "input_tokens") + cached + cache_write,
            completion=token_count(self._usage, "output_tokens"),
            cached=cached,
            cache_write=cache_write,
            billed=billed_cost(self._usage),
        )

    def _read_stop(self, message: Json) -> None:
        if message.get("stop_reason"):
            self._note_stop(message["stop_reason"])
        details = message.get("stop_details")
        if details:
            parts = [details.get("category"), details.get("explanation")]
            self._refusal_reason = ": ".join(filter(None, parts))

    def _finish(self) -> list[ToolCall]:
        replayed = list(filter(None, map(self._for_replay, self._blocks)))
        while replayed and replayed[-1]["type"] in _THINKING_KINDS:
            replayed.pop()  # a message may not end with thinking
        if any(block["type"] in _THINKING_KINDS for block in replayed):
            self._opaque["blocks"] = replayed
        return [block.as_call() for block in self._blocks if block.kind == "tool_use"]

    def _for_replay(self, block: _ContentBlock) -> Json | None:
        """Return `block` as the next request must have it, or None if it is left out."""
        if block.kind == "tool_use":
            return {"type": "tool_use"}  # this only marks its place, since its id may yet change
        text = block.content.getvalue()
        if block.kind == "text" and text.strip():
            return {"type": "text", "text": text}
        if block.kind == "redacted_thinking":
            return {"type": "redacted_thinking", "data": str(block.start["data"])}
        # Claude's thinking lacks a signature only if it was cut. Other makers sign nothing, and
        # want their thinking back all the same.
        if block.kind == "thinking" and (block.signature or self._stop == "end"):
            return {"type": "thinking", "thinking": text, "signature": block.signature}
        return None
