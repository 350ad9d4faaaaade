"""Decoding a streamed chat completion, in the dialects of the servers that claim to speak it."""

from __future__ import annotations

import json
from io import StringIO
from typing import Any

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, TextStream, as_arguments, billed, counted

REASONING_FIELDS = ("reasoning_content", "reasoning")

_JOINED_DETAILS = ("text", "summary", "signature")
_CALL_OVERHEAD = 500  # about the bytes that an empty call takes in memory


class _Call:
    def __init__(self, id: str) -> None:
        self.id, self.name = id, ""
        self.successor = ""  # a name that came after whole arguments
        self.arguments = StringIO()
        self.last_piece = ""
        self.opaque: Json = {}


class ChatDecoder(Decoder):
    def _begin(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}

    def _finish(self) -> list[ToolCall]:
        return [ToolCall(c.id, c.name, c.arguments.getvalue(), c.opaque) for c in self._calls]

    def _event(self, event: Json, text: str) -> None:
        if event.get("error") or event.get("object") == "error":
            raise self._fail(text)
        if usage := event.get("usage"):
            self._tokens = _tokens(usage)
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        delta = choice.get("delta") or choice.get("message") or {}
        if len(delta) == 1 and type(content := delta.get("content")) is str:
            self._text.fresh.append(content)  # nearly every chunk
        else:
            self._delta(delta)
        finish = choice.get("finish_reason")
        if finish and finish != "null":  # DashScope has sent the word for no reason yet
            if choice.get("error"):
                raise self._fail(json.dumps({"error": choice["error"]}))
            self._note_stop(finish)
            if choice.get("usage") and not event.get("usage"):  # where Kimi puts it
                self._tokens = _tokens(choice["usage"])

    def _delta(self, delta: Json) -> None:
        if field := next((name for name in REASONING_FIELDS if delta.get(name)), None):
            self._opaque["reasoning_field"] = field
            self._content(delta[field], self._thinking)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if extra := delta.get("extra_content"):
            self._opaque["extra_content"] = extra
        self._content(delta.get("content") or delta.get("refusal") or "", self._text)
        for piece in delta.get("tool_calls") or ():
            self._call(piece)

    def _content(self, content: Any, into: TextStream) -> None:
        if isinstance(content, str):
            into.fresh.append(content)
            return
        for part in content:  # Mistral sends typed parts
            self._content(part.get("thinking") or "", self._thinking)
            self._content(part.get("text") or "", into)

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
        details = self._opaque.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (details and same) or "data" in detail:
            details.append(dict(detail))
            self._kept += len(str(detail))
            return
        for key, value in detail.items():
            if value and key in _JOINED_DETAILS:
                last[key] = (last.get(key) or "") + value
                self._kept += len(value)
            elif value:
                last[key] = value

    def _call(self, piece: Json) -> None:
        id, index, function = (
            str(piece.get("id") or ""),
            piece.get("index"),
            piece.get("function") or {},
        )
        name, arguments = function.get("name"), function.get("arguments")
        call = self._by_index.get(index)
        if id and index is None:
            call = next((known for known in reversed(self._calls) if known.id == id), call)
        # Some servers give every call index 0, or no id. Then a name after whole arguments,
        # or a new id, is all that marks the next call. Others repeat the name in each piece.
        if call and name and call.name and _is_whole(call):
            call.successor = str(name)
        if call is None or (id and call.id and id != call.id):
            call = self._add_call(id, name)
        elif call.successor and (str(arguments or "").strip() or call.successor != call.name):
            name = call.successor
            call = self._add_call(id, name)
        self._by_index[index] = call
        call.id, call.name = call.id or id, call.name or str(name or "")
        if arguments:
            call.last_piece = as_arguments(arguments)
            call.arguments.write(call.last_piece)
            self._arguments.fresh.append(call.last_piece)
        if extra := piece.get("extra_content"):
            call.opaque["extra_content"] = extra

    def _add_call(self, id: str, name: object) -> _Call:
        call = _Call(id)
        self._calls.append(call)
        self._kept += _CALL_OVERHEAD + len(id) + len(str(name))
        return call


def _tokens(usage: Json) -> Tokens:
    details = usage.get("prompt_tokens_details")
    prompt = counted(usage, "prompt_tokens")
    completion = counted(usage, "completion_tokens")
    thinking = counted(usage.get("completion_tokens_details"), "reasoning_tokens")
    if prompt + completion + thinking == counted(usage, "total_tokens"):
        completion += thinking  # xAI counts it apart
    cached = (
        counted(details, "cached_tokens")
        or counted(usage, "prompt_cache_hit_tokens")  # DeepSeek
        or counted(usage, "cached_tokens")  # Kimi, Together
    )
    return Tokens(prompt, completion, cached, counted(details, "cache_write_tokens"), billed(usage))


def _is_whole(call: _Call) -> bool:
    if not call.last_piece.rstrip().endswith("}"):
        return False
    try:
        json.loads(call.arguments.getvalue())
    except ValueError:
        return False
    return True
