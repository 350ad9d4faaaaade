"""Decoding `anthropic-messages`. Blocks may overlap, so each is followed by its index."""

from __future__ import annotations

from io import StringIO

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments, billed, counted


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.kind = start["type"]
        self.content = StringIO()
        self.signature = str(start.get("signature") or "")


class AnthropicDecoder(Decoder):
    def _begin(self) -> None:
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._usage: Json = {}

    def _event(self, event: Json, text: str) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._delta(self._by_index[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._kept += len(text)
            self._by_index[event["index"]] = self._start(event["content_block"])
        elif kind == "message_start":
            self._count(event["message"])
        elif kind == "message_delta":
            self._count(event)
            self._read_stop(event["delta"])
        elif kind == "message_stop":
            self.done = True
        elif kind == "message":  # the server ignored `stream`
            for block in event["content"]:
                self._start(block)
            self._count(event)
            self._read_stop(event)
        elif kind == "error" or event.get("error"):
            raise self._fail(text)

    def _start(self, start: Json) -> _Block:
        self._blocks.append(block := _Block(start))
        if block.kind in ("text", "thinking") and start.get(block.kind):
            self._delta(block, start | {"type": f"{block.kind}_delta"})
        return block

    def _delta(self, block: _Block, delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            block.content.write(delta["text"])
            self._text.fresh.append(delta["text"])
        elif kind == "thinking_delta":
            if not block.content.tell():
                self._thinking.paragraph()
            block.content.write(delta["thinking"])
            self._thinking.fresh.append(delta["thinking"])
        elif kind == "input_json_delta":
            block.content.write(delta["partial_json"])
            self._arguments.fresh.append(delta["partial_json"])
        elif kind == "signature_delta":
            block.signature = str(delta["signature"])
            self._kept += len(block.signature)

    def _count(self, holder: Json) -> None:
        """Counts are running totals, and `input_tokens` leaves out what the cache had a part in."""
        self._usage |= {name: n for name, n in (holder.get("usage") or {}).items() if n}
        cached = counted(self._usage, "cache_read_input_tokens")
        written = counted(self._usage, "cache_creation_input_tokens")
        prompt = counted(self._usage, "input_tokens") + cached + written
        completion = counted(self._usage, "output_tokens")
        self._tokens = Tokens(prompt, completion, cached, written, billed(self._usage))

    def _read_stop(self, holder: Json) -> None:
        if holder.get("stop_reason"):
            self._note_stop(holder["stop_reason"])
        details = holder.get("stop_details")
        if details:
            said = [details.get("category"), details.get("explanation")]
            self._refusal_reason = ": ".join(filter(None, said))

    def _finish(self) -> list[ToolCall]:
        calls: list[ToolCall] = []
        kept: list[Json] = []
        for block in self._blocks:
            text = block.content.getvalue()
            start = block.start
            if block.kind == "tool_use":
                arguments = text or as_arguments(start.get("input") or "")
                calls.append(ToolCall(str(start.get("id") or ""), str(start["name"]), arguments))
                kept.append({"type": "tool_use"})  # only its place, since its id may yet change
            elif block.kind == "text" and text.strip():
                kept.append({"type": "text", "text": text})
            elif block.kind == "redacted_thinking":
                kept.append({"type": block.kind, "data": str(start["data"])})
            # Other makers sign nothing, and want it back. Claude's lacks a signature only if cut.
            elif block.kind == "thinking" and (block.signature or self._stop == "end"):
                kept.append({"type": block.kind, "thinking": text, "signature": block.signature})
        while kept and kept[-1]["type"].endswith("thinking"):  # a message may not end with it
            kept.pop()
        if any(block["type"].endswith("thinking") for block in kept):
            self._opaque["blocks"] = kept
        return calls
