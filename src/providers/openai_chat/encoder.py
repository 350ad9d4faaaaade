"""Building a chat completion request: as small a body as will do, since servers differ."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar

from attrs import evolve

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
from ..requests.encoder import Concession, Encoder, cache_key, data_url
from ..requests.history import (
    UNSIGNED,
    fitted_arguments,
    fitted_id,
    fitted_name,
    with_empty_replies_filled,
)
from ..requests.schemas import with_object_root, with_types_inside_any_of

_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_MISTRAL = re.compile(r"(mi[sx]|code|dev|magi|mini|pix)s?tral", re.IGNORECASE)
_REPLAYED = ("reasoning_details", "extra_content")


class ChatEncoder(Encoder):
    OPTIONAL: ClassVar = {
        "reasoning_effort": r"reasoning[_. ]effort",
        **dict.fromkeys(("reasoning_content", "reasoning_details", "reasoning"), ""),
        **dict.fromkeys(("extra_content", "cache_control", "stream_options", "temperature"), ""),
        **dict.fromkeys(("max_tokens", "max_completion_tokens"), ""),
        **dict.fromkeys(("seed", "random_seed", "prompt_cache_key", "tool_stream"), ""),
        **dict.fromkeys(("enable_thinking", "thinking"), ""),
    }
    LEVEL_FIELD = "reasoning_effort"
    STALE = r"(invalid|corrupt).{0,20}signature|encrypted.content"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._mistral = bool(_MISTRAL.search(f"{endpoint.name} {endpoint.base_url}"))
        self._wants_reasoning = self._wants_signatures = False

    def url(self) -> str:
        return self._address("/chat/completions")

    def body(self, request: Request) -> bytes:
        parts = [to_json({"role": "system", "content": request.system}).encode()]
        after_result = False
        filled = evolve(request, messages=with_empty_replies_filled(request.messages))
        for message, encoded in self._encode(self._history(filled), request):
            if self._mistral and after_result and isinstance(message, UserMessage):
                parts.append(b'{"role":"assistant","content":"Noted."}')  # it refuses tool, user
            parts.append(encoded)
            after_result = isinstance(message, ToolResult)
        arrays = {"messages": parts}
        if request.tools:
            # Gateways pass a schema on to Moonshot as it is.
            moves_types = self._vendor.refuses_type_beside_any_of or "kimi" in self._endpoint.id
            arrays["tools"] = [_encoded_tool(tool, moves_types) for tool in request.tools]
        return self._assemble(self._settings(request), arrays)

    def _adapt(self, complaint: str) -> Concession | None:
        if re.search("missing|passed back", complaint, re.IGNORECASE):
            return self._complete_history(complaint)
        if self._level == "off" and self._vendor.thinking_switch and "thinking" in complaint:
            self._level = "low"  # without the switch it would think as hard as it does by default
            return Concession(self.LEVEL_FIELD, "refuses thinking `off`; using `low`.")
        return None

    def _complete_history(self, complaint: str) -> Concession | None:
        """After a switch of model, the history has calls without what this one always adds."""
        if "reasoning_content" in complaint and not self._wants_reasoning:
            self._wants_reasoning = True
        elif "thought_signature" in complaint and not self._wants_signatures:
            self._wants_signatures = True
        else:
            return None
        return Concession("history", "")

    def _settings(self, request: Request) -> Json:
        endpoint = self._endpoint
        fields: Json = {
            "stream_options": {"include_usage": True},
            "temperature": endpoint.temperature,
            self._vendor.seed_field: endpoint.seed,
            self._limit_field(): self._set_limit(request),
            **self._thinking(),
        }
        if endpoint.id.startswith("anthropic/"):  # as OpenRouter names Claude
            fields["cache_control"] = {"type": "ephemeral"}
        if self._vendor.takes_cache_key:
            fields["prompt_cache_key"] = cache_key(request)
        if self._vendor.needs_tool_stream and request.tools:
            fields["tool_stream"] = True
        return {"model": endpoint.id, "stream": True} | self._optional(fields)

    def _limit_field(self) -> str:
        """Servers know the limit by one name or the other, and some refuse to get both."""
        names = ("max_tokens", "max_completion_tokens")
        for name in names:
            if name in self._endpoint.extra_body:
                return name
        for name in (self._vendor.limit_field, *names):
            if name not in self._refused:
                return name
        return self._vendor.limit_field

    def _thinking(self) -> Json:
        if self._level is None:
            return {}
        is_on = self._level != "off"
        switch = self._vendor.thinking_switch
        if switch is None:
            return {"reasoning_effort": self._level if is_on else "none"}
        positions = {
            "thinking": {"type": "enabled" if is_on else "disabled"},
            "enable_thinking": is_on,
            "reasoning": {"enabled": is_on},
        }
        fields: Json = {switch: positions[switch]}
        if is_on:
            fields["reasoning_effort"] = self._level
        return fields

    def _message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return [self._reply(message)]
        if isinstance(message, ToolResult):
            id = self._id(message.call_id)
            return [{"role": "tool", "tool_call_id": id, "content": message.text or "(empty)"}]
        if not message.images:
            return [{"role": "user", "content": message.text}]
        shown = [
            {"type": "image_url", "image_url": {"url": data_url(image, images[image])}}
            for image in message.images
        ]
        return [{"role": "user", "content": [{"type": "text", "text": message.text}, *shown]}]

    def _reply(self, message: AssistantMessage) -> Json:
        own = self._is_own(message)
        encoded: Json = {"role": "assistant", "content": message.text}
        if message.calls:
            calls = encoded["tool_calls"] = [self._call(call, own) for call in message.calls]
            if self._wants_signatures:
                calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})
        if own:
            replayed = {name: message.opaque.get(name) for name in _REPLAYED}
            if field := message.opaque.get("reasoning_field"):
                replayed[field] = message.thinking
            encoded |= self._optional(replayed)
        if self._wants_reasoning:
            encoded.setdefault("reasoning_content", " ")  # an empty one counts as missing
        return encoded

    def _call(self, call: ToolCall, own: bool) -> Json:
        arguments = call.arguments if fitted_arguments(call) else "{}"
        function = {"name": fitted_name(call.name), "arguments": arguments}
        encoded = {"id": self._id(call.id), "type": "function", "function": function}
        return encoded | self._optional(call.opaque if own else {})

    def _id(self, id: str) -> str:
        return fitted_id(id, _MISTRAL_ID if self._mistral else _ID)


@lru_cache(maxsize=1024)  # every request of every session has much the same ones
def _encoded_tool(tool: ToolSpec, moves_types: bool) -> bytes:
    parameters = with_object_root(tool.parameters)
    if moves_types:
        parameters = with_types_inside_any_of(parameters)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return to_json({"type": "function", "function": function}).encode()
