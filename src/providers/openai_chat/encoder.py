"""This module builds a request for a chat completion."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, assert_never

from attrs import evolve

from ...base.startup import lazy_regex
from ...base.text import to_json
from ...core.messages import (
    AssistantMessage,
    Image,
    Json,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from ...core.model import Endpoint, Request, ToolSpec
from ..requests.encoder import BY_NAME, Concession, Encoder, cache_key, data_url
from ..requests.history import (
    PLACEHOLDER_SIGNATURE,
    fitted_arguments_text,
    fitted_id,
    fitted_name,
    with_empty_replies_filled,
)
from ..requests.schemas import with_object_root, with_types_inside_any_of
from ..vendors import ThinkingSwitch

_CALL_ID = lazy_regex(r"[\w.:-]{1,40}", re.ASCII)
_MISTRAL_CALL_ID = lazy_regex(r"[A-Za-z0-9]{9}")
_MISTRAL_MODEL = lazy_regex(r"(mi[sx]|code|dev|magi|mini|pix)s?tral", re.IGNORECASE)
# Mistral refuses a user's message right after a tool's result, so this goes between them.
_MISTRAL_FILLER = b'{"role":"assistant","content":"Noted."}'
_REPLAYED_FIELDS = ("reasoning_details", "extra_content")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class ChatEncoder(Encoder):
    """This encoder sends as few fields as will do, since servers differ in which they take."""

    OPTIONAL_FIELDS: ClassVar = {
        "reasoning_effort": r"reasoning[_. ]effort",
        "reasoning_content": BY_NAME,
        "reasoning_details": BY_NAME,
        "reasoning": BY_NAME,
        "extra_content": BY_NAME,
        "cache_control": BY_NAME,
        "stream_options": BY_NAME,
        "temperature": BY_NAME,
        "max_tokens": BY_NAME,
        "max_completion_tokens": BY_NAME,
        "seed": BY_NAME,
        "random_seed": BY_NAME,
        "prompt_cache_key": BY_NAME,
        "tool_stream": BY_NAME,
        "enable_thinking": BY_NAME,
        "thinking": BY_NAME,
    }
    THINKING_FIELD = "reasoning_effort"
    STALE_REASONING = r"(invalid|corrupt).{0,20}signature|encrypted.content"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._is_mistral = bool(_MISTRAL_MODEL.search(f"{endpoint.name} {endpoint.base_url}"))
        self._call_id = _MISTRAL_CALL_ID if self._is_mistral else _CALL_ID
        self._requires_reasoning = False
        self._requires_signatures = False

    def url(self) -> str:
        return self._url_for("/chat/completions")

    def body(self, request: Request) -> bytes:
        arrays = {"messages": self._messages(request)}
        if request.tools:
            # Gateways pass a schema on to Moonshot's Kimi as it is.
            move_types = self._vendor.refuses_type_beside_any_of or "kimi" in self._endpoint.id
            arrays["tools"] = [_encode_tool(tool, move_types) for tool in request.tools]
        return self._assemble(self._settings(request), arrays)

    def _adapt(self, complaint: str) -> Concession | None:
        if re.search("missing|passed back", complaint, re.IGNORECASE):
            return self._complete_history(complaint)
        asked_for_none = self._thinking_level == "off" and self._vendor.thinking_switch
        if asked_for_none and "thinking" in complaint:
            # Merely dropping the switch would have it think as hard as it does by default.
            self._thinking_level = "low"
            return Concession(self.THINKING_FIELD, "refuses thinking `off`; using `low`.")
        return None

    def _complete_history(self, complaint: str) -> Concession | None:
        """Fill in a field that this model expects in every reply, and another model left out."""
        if "reasoning_content" in complaint and not self._requires_reasoning:
            self._requires_reasoning = True
        elif "thought_signature" in complaint and not self._requires_signatures:
            self._requires_signatures = True
        else:
            return None
        return Concession("history")

    def _settings(self, request: Request) -> Json:
        endpoint = self._endpoint
        fields: Json = {
            "stream_options": {"include_usage": True},
            "temperature": endpoint.temperature,
            self._vendor.seed_field: endpoint.seed,
            self._limit_field(): self._choose_limit(request),
            **self._thinking(),
        }
        if endpoint.id.startswith("anthropic/"):  # as OpenRouter names Claude
            fields["cache_control"] = {"type": "ephemeral"}
        if self._vendor.takes_cache_key:
            fields["prompt_cache_key"] = cache_key(request)
        if self._vendor.needs_tool_stream and request.tools:
            fields["tool_stream"] = True
        return {"model": endpoint.id, "stream": True} | self._offer(fields)

    def _limit_field(self) -> str:
        """Return the output limit's name. Servers know one of two, and some refuse to get both."""
        for name in _LIMIT_FIELDS:
            if name in self._endpoint.extra_body:
                return name
        for name in (self._vendor.limit_field, *_LIMIT_FIELDS):
            if name not in self._refused_fields:
                return name
        return self._vendor.limit_field

    def _thinking(self) -> Json:
        level = self._thinking_level
        switch = self._vendor.thinking_switch
        if level is None:
            return {}
        if level == "off":
            if switch:
                return _switched(switch, on=False)
            return {"reasoning_effort": "none"}
        if switch:
            return _switched(switch, on=True) | {"reasoning_effort": level}
        return {"reasoning_effort": level}

    def _messages(self, request: Request) -> list[bytes]:
        filled = evolve(request, messages=with_empty_replies_filled(request.messages))
        result = [to_json({"role": "system", "content": request.system}).encode()]
        previous = None
        for encoded in self._encode_all(self._history(filled), request):
            if self._is_mistral and _is_user_after_tool(previous, encoded.message):
                result.append(_MISTRAL_FILLER)
            result.append(encoded.elements)
            previous = encoded.message
        return result

    def _encode_message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return [self._encode_reply(message)]
        if isinstance(message, ToolResult):
            id = fitted_id(message.call_id, self._call_id)
            return [{"role": "tool", "tool_call_id": id, "content": message.text or "(empty)"}]
        if not message.images:
            return [{"role": "user", "content": message.text}]
        content: list[Json] = [{"type": "text", "text": message.text}]
        for image in message.images:
            url = data_url(image, images[image])
            content.append({"type": "image_url", "image_url": {"url": url}})
        return [{"role": "user", "content": content}]

    def _encode_reply(self, reply: AssistantMessage) -> Json:
        replay = self._may_replay(reply)
        encoded: Json = {"role": "assistant", "content": reply.text}
        if reply.calls:
            calls = [self._encode_call(call, replay) for call in reply.calls]
            if self._requires_signatures:
                signature = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
                calls[0].setdefault("extra_content", signature)
            encoded["tool_calls"] = calls
        if replay:
            encoded |= self._offer(_reasoning_of(reply))
        if self._requires_reasoning:
            encoded.setdefault("reasoning_content", " ")  # an empty one counts as missing
        return encoded

    def _encode_call(self, call: ToolCall, replay: bool) -> Json:
        encoded: Json = {
            "id": fitted_id(call.id, self._call_id),
            "type": "function",
            "function": {"name": fitted_name(call.name), "arguments": fitted_arguments_text(call)},
        }
        if replay:
            encoded |= self._offer(call.opaque)
        return encoded


def _switched(switch: ThinkingSwitch, on: bool) -> Json:
    match switch:
        case "thinking":
            state = "enabled" if on else "disabled"
            return {"thinking": {"type": state}}
        case "enable_thinking":
            return {"enable_thinking": on}
        case "reasoning":
            return {"reasoning": {"enabled": on}}
        case _:
            assert_never(switch)


def _is_user_after_tool(previous: Message | None, message: Message) -> bool:
    return isinstance(previous, ToolResult) and isinstance(message, UserMessage)


def _reasoning_of(reply: AssistantMessage) -> Json:
    """Return a reply's reasoning, in the fields that the server sent it in."""
    fields = {name: reply.opaque.get(name) for name in _REPLAYED_FIELDS}
    text_field = reply.opaque.get("reasoning_field")
    if text_field:
        fields[text_field] = reply.thinking
    return fields


@lru_cache(maxsize=1024)  # every request of every session has much the same tools
def _encode_tool(tool: ToolSpec, move_types: bool) -> bytes:
    parameters = with_object_root(tool.parameters)
    if move_types:
        parameters = with_types_inside_any_of(parameters)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return to_json({"type": "function", "function": function}).encode()
