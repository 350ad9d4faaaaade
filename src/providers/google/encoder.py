"""This module builds a request for Google's Gemini API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from ...core.messages import AssistantMessage, Image, Json, Message, ToolCall, ToolResult
from ...core.model import Request, ToolSpec
from ..requests.encoder import BY_NAME, EncodedMessage, Encoder, in_base64, not_blank
from ..requests.history import (
    PLACEHOLDER_SIGNATURE,
    ending_with_user,
    fitted_arguments,
    fitted_id,
    fitted_name,
)

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b")  # these take a budget, and check no signatures
_MIN_THINKING_BUDGET = 512  # is the least that all of those take
_NEAREST_LEVELS = {"off": "minimal", "max": "xhigh"}  # for the levels that Gemini lacks


class GoogleEncoder(Encoder):
    """This encoder marks nothing for caching, since Gemini caches prompts by itself."""

    OPTIONAL_FIELDS: ClassVar = {
        "id": r"unknown name \W*id\b",
        "temperature": BY_NAME,
        "seed": BY_NAME,
        "thinkingConfig": "thinking",
        "maxOutputTokens": r"max_?output_?tokens",
    }
    THINKING_FIELD = "thinkingConfig"
    STALE_REASONING = r"thought.?signature"
    MODEL_LIST_QUERY: ClassVar = {"pageSize": 1000}

    def url(self) -> str:
        model = self._endpoint.id
        if not model.startswith(("models/", "tunedModels/")):
            model = f"models/{model}"
        return self._url_for(f"/{quote(model)}:streamGenerateContent", "/models", query="alt=sse")

    def headers(self) -> dict[str, str]:
        if not self._endpoint.key:
            return {}
        return {"x-goog-api-key": self._endpoint.key}

    def body(self, request: Request) -> bytes:
        history = ending_with_user(self._history(request))
        turns = _turns(self._encode_all(history, request))
        return self._assemble(self._settings(request), {"contents": turns})

    @property
    def _is_before_gemini_3(self) -> bool:
        return bool(_BEFORE_GEMINI_3.search(self._endpoint.id))

    def _settings(self, request: Request) -> Json:
        limit = self._choose_limit(request)  # the thinking budget depends on it
        generation = {
            "maxOutputTokens": limit,
            "seed": self._endpoint.seed,
            "temperature": self._endpoint.temperature,
            "thinkingConfig": self._thinking(),
        }
        settings: Json = {"generationConfig": self._offer(generation)}
        if request.system.strip():
            settings["systemInstruction"] = {"parts": [{"text": request.system}]}
        if request.tools:
            declarations = [_encode_tool(tool) for tool in request.tools]
            settings["tools"] = [{"functionDeclarations": declarations}]
        return settings

    def _thinking(self) -> Json | None:
        level = self._thinking_level
        if not level:
            return None
        config: Json = {}
        if level != "off":
            config["includeThoughts"] = True
        if not self._is_before_gemini_3:
            config["thinkingLevel"] = _NEAREST_LEVELS.get(level, level).upper()
        elif level == "off":
            config["thinkingBudget"] = 0
        else:
            config["thinkingBudget"] = max(self._thinking_budget(level), _MIN_THINKING_BUDGET)
        return config

    def _encode_message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return self._encode_reply(message)
        if isinstance(message, ToolResult):
            return [self._encode_result(message)]
        parts: list[Json] = [{"text": not_blank(message.text)}]
        for image in message.images:
            data = in_base64(images[image])
            parts.append({"inlineData": {"mimeType": image.media_type, "data": data}})
        return parts

    def _encode_reply(self, reply: AssistantMessage) -> list[Json]:
        calls = [self._encode_call(call) for call in reply.calls]
        if self._may_replay(reply) and reply.opaque.get("parts"):
            parts = list(reply.opaque["parts"])
            for index, part in enumerate(parts):
                if "functionCall" in part:  # the decoder kept only the call's place and signature
                    parts[index] = part | calls.pop(0)
        elif reply.text.strip():
            parts = [{"text": reply.text}, *calls]
        else:
            parts = calls
        if reply.calls and not self._is_before_gemini_3:
            first_call = next(part for part in parts if "functionCall" in part)
            first_call.setdefault("thoughtSignature", PLACEHOLDER_SIGNATURE)
        return parts

    def _encode_call(self, call: ToolCall) -> Json:
        encoded = self._name_and_id(call.name, call.id)
        encoded["args"] = fitted_arguments(call)
        return {"functionCall": encoded}

    def _encode_result(self, result: ToolResult) -> Json:
        encoded = self._name_and_id(result.name, result.call_id)
        if result.error:
            encoded["response"] = {"error": result.text}
        else:
            encoded["response"] = {"output": result.text}
        return {"functionResponse": encoded}

    def _name_and_id(self, name: str, id: str) -> Json:
        return {"name": fitted_name(name)} | self._offer({"id": fitted_id(id, _CALL_ID)})


def _turns(messages: list[EncodedMessage]) -> Iterator[bytes]:
    """Join each run of messages of one class into a turn.

    The results of parallel calls must share one turn, and have it to themselves.
    """
    for message_class, run in groupby(messages, lambda encoded: type(encoded.message)):
        role = b"model" if message_class is AssistantMessage else b"user"
        parts = b",".join(encoded.elements for encoded in run)
        yield b'{"role":"%b","parts":[%b]}' % (role, parts)


def _encode_tool(tool: ToolSpec) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "parametersJsonSchema": tool.parameters,  # `parameters` refuses many keys of JSON Schema
    }
