"""This module builds a request for OpenAI's Responses API."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

from ...core.messages import AssistantMessage, Image, Json, Message, ToolCall, ToolResult
from ...core.model import Request, ToolSpec
from ..requests.encoder import BY_NAME, Encoder, cache_key, data_url, not_blank
from ..requests.history import fitted_arguments_text, fitted_id, fitted_name
from ..requests.schemas import with_object_root

_CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_MIN_OUTPUT_LIMIT = 16  # OpenAI refuses less


class ResponsesEncoder(Encoder):
    """This encoder asks the server to store nothing, so each request has the whole history."""

    OPTIONAL_FIELDS: ClassVar = {
        "summary": r"reasoning[._ ]summar",
        "include": r"\binclude\b|encrypted.content",
        "prompt_cache_key": BY_NAME,
        "temperature": BY_NAME,
        "max_output_tokens": BY_NAME,
        "store": BY_NAME,
        "reasoning": r"reasoning|effort",
    }
    THINKING_FIELD = "reasoning"
    STALE_REASONING = (
        r"encrypted.content.*(verif|decrypt)|invalid_encrypted|\brs_|required .?reasoning"
    )

    def url(self) -> str:
        return self._url_for("/responses")

    def body(self, request: Request) -> bytes:
        messages = self._encode_all(self._history(request), request)
        items = [encoded.elements for encoded in messages]
        return self._assemble(self._settings(request), {"input": items})

    def _settings(self, request: Request) -> Json:
        limit = self._choose_limit(request)
        if limit is not None:
            limit = max(limit, _MIN_OUTPUT_LIMIT)
        settings: Json = {
            "model": self._endpoint.id,
            "stream": True,
            "instructions": request.system,
        }
        settings |= self._offer(
            {
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": cache_key(request),
                "temperature": self._endpoint.temperature,
                "max_output_tokens": limit,
                "reasoning": self._reasoning(),
            }
        )
        if request.tools:
            settings["tools"] = [_encode_tool(tool) for tool in request.tools]
        return settings

    def _reasoning(self) -> Json | None:
        if not self._thinking_level:
            return None
        if self._thinking_level == "off":
            return {"effort": "none"}
        return {"effort": self._thinking_level} | self._offer({"summary": "auto"})

    def _encode_message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return self._encode_reply(message)
        if isinstance(message, ToolResult):
            return [_encode_result(message)]
        content = [{"type": "input_text", "text": message.text}]
        for image in message.images:
            url = data_url(image, images[image])
            content.append({"type": "input_image", "image_url": url, "detail": "auto"})
        return [{"type": "message", "role": "user", "content": content}]

    def _encode_reply(self, reply: AssistantMessage) -> list[Json]:
        calls = [_encode_call(call) for call in reply.calls]
        if self._may_replay(reply) and reply.opaque.get("items"):
            items = list(reply.opaque["items"])
            for index, item in enumerate(items):
                if item["type"] == "function_call":  # the decoder only marked the call's place
                    items[index] = item | calls.pop(0)
            return items
        if reply.text.strip():
            return [{"type": "message", "role": "assistant", "content": reply.text}, *calls]
        return calls


def _encode_tool(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": with_object_root(tool.parameters),
        "strict": False,  # or optional arguments become required
    }


def _encode_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": fitted_id(call.id, _CALL_ID),
        "name": fitted_name(call.name),
        "arguments": fitted_arguments_text(call),
    }


def _encode_result(result: ToolResult) -> Json:
    return {
        "type": "function_call_output",
        "call_id": fitted_id(result.call_id, _CALL_ID),
        "output": not_blank(result.text),
    }
