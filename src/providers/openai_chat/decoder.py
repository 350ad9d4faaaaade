"""This module decodes a chat completion, in the dialects of the servers that offer that API."""

from __future__ import annotations

import json
from io import StringIO
from typing import Any

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments
from ..replies.text_buffer import TextBuffer
from ..replies.usage import billed_cost, token_count

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STREAMED_DETAIL_FIELDS = ("text", "summary", "signature")
_CALL_OVERHEAD = 500  # is about the bytes that an empty call takes in memory


class _PartialCall:
    """This is a tool call whose pieces are still arriving."""

    def __init__(self, id: str, name: str) -> None:
        self.id = id
        self.name = name
        self.next_name = ""  # a name that came after whole arguments; it may be another call's
        self.arguments = StringIO()
        self.last_piece = ""
        self.opaque: Json = {}

    def has_whole_arguments(self) -> bool:
        if not self.last_piece.rstrip().endswith("}"):  # this spares most attempts to parse
            return False
        try:
            json.loads(self.arguments.getvalue())
        except ValueError:
            return False
        return True

    def finished(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.arguments.getvalue(), self.opaque)


class ChatDecoder(Decoder):
    """Each event has a delta, which adds to the reply's text, its reasoning or its calls."""

    def _set_up(self) -> None:
        self._calls: list[_PartialCall] = []
        self._calls_by_index: dict[object, _PartialCall] = {}

    def _finish(self) -> list[ToolCall]:
        return [call.finished() for call in self._calls]

    def _on_event(self, event: Json, raw: str) -> None:
        if event.get("error") or event.get("object") == "error":
            raise self._to_error(raw)
        if event.get("usage"):
            self._tokens = _read_usage(event["usage"])
        choices = event.get("choices")
        if not choices:
            return
        choice = choices[0]
        delta = choice.get("delta") or choice.get("message") or {}
        content = delta.get("content")
        if len(delta) == 1 and type(content) is str:  # a shortcut, which nearly every event takes
            self._text.pending.append(content)
        else:
            self._read_delta(delta)
        if choice.get("finish_reason"):
            self._read_finish(event, choice)

    def _read_finish(self, event: Json, choice: Json) -> None:
        reason = choice["finish_reason"]
        if reason == "null":  # DashScope has sent this word to say that there is no reason yet
            return
        if choice.get("error"):
            raise self._to_error(json.dumps({"error": choice["error"]}))
        self._note_stop(reason)
        if choice.get("usage") and not event.get("usage"):  # Kimi puts it here
            self._tokens = _read_usage(choice["usage"])

    def _read_delta(self, delta: Json) -> None:
        for field in _REASONING_FIELDS:
            if delta.get(field):
                self._opaque["reasoning_field"] = field
                self._read_content(delta[field], self._thinking)
                break
        for detail in delta.get("reasoning_details") or ():
            self._read_reasoning_detail(detail)
        if delta.get("extra_content"):
            self._opaque["extra_content"] = delta["extra_content"]
        self._read_content(delta.get("content") or delta.get("refusal") or "", self._text)
        for piece in delta.get("tool_calls") or ():
            self._read_call_piece(piece)

    def _read_content(self, content: Any, into: TextBuffer) -> None:
        if isinstance(content, str):
            into.pending.append(content)
            return
        for part in content:  # Mistral sends a list of typed parts
            self._read_content(part.get("thinking") or "", self._thinking)
            self._read_content(part.get("text") or "", into)

    def _read_reasoning_detail(self, piece: Json) -> None:
        """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
        blocks = self._opaque.setdefault("reasoning_details", [])
        if not blocks or not _continues_block(piece, blocks[-1]):
            blocks.append(dict(piece))
            self._overhead += len(str(piece))
            return
        block = blocks[-1]
        for key, value in piece.items():
            if value and key in _STREAMED_DETAIL_FIELDS:
                block[key] = (block.get(key) or "") + value
                self._overhead += len(value)
            elif value:
                block[key] = value

    def _read_call_piece(self, piece: Json) -> None:
        id = str(piece.get("id") or "")
        index = piece.get("index")
        function = piece.get("function") or {}
        name = str(function.get("name") or "")
        arguments = function.get("arguments")

        call = self._calls_by_index.get(index)
        if id and index is None:
            call = self._latest_call_with_id(id) or call
        # Some servers give every call index 0, or no id. Then a new id, or a name after whole
        # arguments, is all that marks the next call. But others repeat the name in each piece, so
        # the same name starts a call only once more arguments follow.
        if call and name and call.name and call.has_whole_arguments():
            call.next_name = name
        if call is None or (id and call.id and id != call.id):
            call = self._add_call(id, name)
        elif call.next_name and (call.next_name != call.name or str(arguments or "").strip()):
            call = self._add_call(id, call.next_name)
        self._calls_by_index[index] = call

        if not call.id:
            call.id = id
        if not call.name:
            call.name = name
        if arguments:
            call.last_piece = as_arguments(arguments)
            call.arguments.write(call.last_piece)
            self._arguments.pending.append(call.last_piece)
        if piece.get("extra_content"):
            call.opaque["extra_content"] = piece["extra_content"]

    def _latest_call_with_id(self, id: str) -> _PartialCall | None:
        for call in reversed(self._calls):
            if call.id == id:
                return call
        return None

    def _add_call(self, id: str, name: str) -> _PartialCall:
        call = _PartialCall(id, name)
        self._calls.append(call)
        self._overhead += _CALL_OVERHEAD + len(id) + len(name)
        return call


def _continues_block(piece: Json, block: Json) -> bool:
    if "data" in piece:  # encrypted reasoning always comes whole
        return False
    return piece.get("type") == block.get("type") and piece.get("index") == block.get("index")


def _read_usage(usage: Json) -> Tokens:
    prompt = token_count(usage, "prompt_tokens")
    completion = token_count(usage, "completion_tokens")
    thinking = token_count(usage.get("completion_tokens_details"), "reasoning_tokens")
    if prompt + completion + thinking == token_count(usage, "total_tokens"):
        completion += thinking  # xAI leaves it out of the completion
    prompt_details = usage.get("prompt_tokens_details")
    cached = (
        token_count(prompt_details, "cached_tokens")
        or token_count(usage, "prompt_cache_hit_tokens")  # DeepSeek
        or token_count(usage, "cached_tokens")  # Kimi, Together
    )
    return Tokens(
        prompt=prompt,
        completion=completion,
        cached=cached,
        cache_write=token_count(prompt_details, "cache_write_tokens"),
        billed=billed_cost(usage),
    )
