"""Building a request for `openai-responses`. The server stores nothing, so all is sent again."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

from ...core.messages import AssistantMessage, Image, Json, Message, ToolCall, ToolResult
from ...core.model import Request
from ..requests.encoder import Encoder, cache_key, data_url, not_blank
from ..requests.history import fitted_arguments, fitted_id, fitted_name
from ..requests.schemas import with_object_root

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_LEAST_LIMIT = 16  # that OpenAI takes


class ResponsesEncoder(Encoder):
    OPTIONAL: ClassVar = {
        "summary": r"reasoning[._ ]summar",
        "include": r"\binclude\b|encrypted.content",
        **dict.fromkeys(("prompt_cache_key", "temperature", "max_output_tokens", "store"), ""),
        "reasoning": r"reasoning|effort",
    }
    LEVEL_FIELD = "reasoning"
    STALE = r"encrypted.content.*(verif|decrypt)|invalid_encrypted|\brs_|required .?reasoning"

    def url(self) -> str:
        return self._address("/responses")

    def body(self, request: Request) -> bytes:
        entries = self._encode(self._history(request), request)
        items = (encoded for _, encoded in entries)
        return self._assemble(self._settings(request), {"input": items})

    def _settings(self, request: Request) -> Json:
        limit = self._set_limit(request)
        settings: Json = {"model": self._endpoint.id, "stream": True}
        settings["instructions"] = request.system
        settings |= self._optional(
            {
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": cache_key(request),
                "temperature": self._endpoint.temperature,
                "max_output_tokens": limit and max(limit, _LEAST_LIMIT),
                "reasoning": self._reasoning(),
            }
        )
        if request.tools:
            settings["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": with_object_root(tool.parameters),
                    "strict": False,  # or optional arguments become required
                }
                for tool in request.tools
            ]
        return settings

    def _reasoning(self) -> Json | None:
        if self._level == "off":
            return {"effort": "none"}
        return (
            {"effort": self._level} | self._optional({"summary": "auto"}) if self._level else None
        )

    def _message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return self._reply(message)
        if isinstance(message, ToolResult):
            id, output = fitted_id(message.call_id, _ID), not_blank(message.text)
            return [{"type": "function_call_output", "call_id": id, "output": output}]
        content = [{"type": "input_text", "text": message.text}]
        content += [
            {"type": "input_image", "image_url": data_url(image, images[image]), "detail": "auto"}
            for image in message.images
        ]
        return [{"type": "message", "role": "user", "content": content}]

    def _reply(self, message: AssistantMessage) -> list[Json]:
        calls = map(_call, message.calls)
        if not (self._is_own(message) and (items := message.opaque.get("items"))):
            said = {"type": "message", "role": "assistant", "content": message.text}
            return [said, *calls] if message.text.strip() else [*calls]
        return [item | next(calls) if item["type"] == "function_call" else item for item in items]


def _call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": fitted_id(call.id, _ID),
        "name": fitted_name(call.name),
        "arguments": call.arguments if fitted_arguments(call) else "{}",
    }
