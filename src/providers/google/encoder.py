"""Building a request for `google-generative-ai`. Its caching needs nothing from us."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from ...core.messages import AssistantMessage, Image, Json, Message, ToolCall, ToolResult
from ...core.model import Request
from ..requests.encoder import Encoder, in_base64, not_blank
from ..requests.history import UNSIGNED, ending_with_user, fitted_arguments, fitted_id, fitted_name

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_BEFORE_3 = re.compile(r"gemini-[12]\b")  # these take a budget, and check no signatures
_LEVELS = {"off": "minimal", "max": "xhigh"}
_LEAST_BUDGET = 512  # that every such model takes


class GoogleEncoder(Encoder):
    OPTIONAL: ClassVar = {
        "id": r"unknown name \W*id\b",
        "temperature": "",
        "seed": "",
        "thinkingConfig": "thinking",
        "maxOutputTokens": r"max_?output_?tokens",
    }
    LEVEL_FIELD = "thinkingConfig"
    STALE = r"thought.?signature"

    def url(self) -> str:
        id = self._endpoint.id
        model = quote(id if id.startswith(("models/", "tunedModels/")) else f"models/{id}")
        return self._address(f"/{model}:streamGenerateContent", "/models", query="alt=sse")

    def headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self._endpoint.key} if self._endpoint.key else {}

    def body(self, request: Request) -> bytes:
        history = ending_with_user(self._history(request))
        # The results of parallel calls must share one turn, and have it to themselves.
        turns = (
            b'{"role":"%b","parts":[%b]}'
            % (b"model" if kind is AssistantMessage else b"user", b",".join(p for _, p in entries))
            for kind, entries in groupby(self._encode(history, request), lambda e: type(e[0]))
        )
        return self._assemble(self._settings(request), {"contents": turns})

    def _settings(self, request: Request) -> Json:
        config = {"maxOutputTokens": self._set_limit(request), "seed": self._endpoint.seed}
        chosen = {"temperature": self._endpoint.temperature, "thinkingConfig": self._thinking()}
        settings: Json = {"generationConfig": self._optional(config | chosen)}
        if request.system.strip():
            settings["systemInstruction"] = {"parts": [{"text": request.system}]}
        if request.tools:
            declarations = [
                # `parameters` would refuse many keys of JSON Schema.
                {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
                for t in request.tools
            ]
            settings["tools"] = [{"functionDeclarations": declarations}]
        return settings

    def _thinking(self) -> Json | None:
        if not (level := self._level):
            return None
        config: Json = {} if level == "off" else {"includeThoughts": True}
        if not _BEFORE_3.search(self._endpoint.id):
            return config | {"thinkingLevel": _LEVELS.get(level, level).upper()}
        budget = 0 if level == "off" else max(self._thinking_budget(level), _LEAST_BUDGET)
        return config | {"thinkingBudget": budget}

    def _message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            return self._reply(message)
        if isinstance(message, ToolResult):
            response = {"response": {"error" if message.error else "output": message.text}}
            return [{"functionResponse": self._named(message.call_id, message.name) | response}]
        shown = [
            {"inlineData": {"mimeType": image.media_type, "data": in_base64(images[image])}}
            for image in message.images
        ]
        return [{"text": not_blank(message.text)}, *shown]

    def _reply(self, message: AssistantMessage) -> list[Json]:
        calls = map(self._call, message.calls)
        if self._is_own(message) and (signed := message.opaque.get("parts")):
            parts = [part | next(calls) if "functionCall" in part else part for part in signed]
        else:
            parts = [{"text": message.text}, *calls] if message.text.strip() else [*calls]
        if message.calls and not _BEFORE_3.search(self._endpoint.id):
            next(p for p in parts if "functionCall" in p).setdefault("thoughtSignature", UNSIGNED)
        return parts

    def _call(self, call: ToolCall) -> Json:
        return {"functionCall": self._named(call.id, call.name) | {"args": fitted_arguments(call)}}

    def _named(self, id: str, name: str) -> Json:
        return {"name": fitted_name(name)} | self._optional({"id": fitted_id(id, _ID)})
