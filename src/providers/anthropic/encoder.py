"""Building a request for `anthropic-messages`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from typing import ClassVar
from urllib.parse import urlsplit

from ...core.messages import AssistantMessage, Image, Json, Message, ToolCall, ToolResult
from ...core.model import Endpoint, Request
from ..requests.encoder import Concession, Encoder, in_base64, not_blank
from ..requests.history import ending_with_user, fitted_arguments, fitted_id, fitted_name
from ..requests.schemas import with_object_root

_VERSION = "2023-06-01"  # not the latest, but the one that compatible servers have too
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# From 4.6 on Claude takes an effort. Earlier ones, and other makers' models, take a budget.
_ADAPTIVE = re.compile(r"claude-(?!3|4|\w+-4(?![-.][6-9]\b))")
# From 5 on it thinks unless told not to, and may tie its thinking to all that came before it.
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-([5-9]|[1-9]\d)\b")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_OF_BINDING = r"block_binding|anthropic.beta|beta flag"
_LEAST_BUDGET = 1024


class AnthropicEncoder(Encoder):
    OPTIONAL: ClassVar = {
        "block_binding": _OF_BINDING,
        **dict.fromkeys(("cache_control", "temperature", "display"), ""),
        "thinking": r"thinking|effort|output_config",
    }
    LEVEL_FIELD = "thinking"
    STALE = r"signature|thinking.? blocks?\b.*(modified|invalid)|redacted_thinking.? block"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._adaptive = bool(_ADAPTIVE.search(endpoint.id))
        self._tried_both = False
        self._thinks_by_default = bool(_THINKS_BY_DEFAULT.search(endpoint.id))
        self._off = "disabled"  # the type of `thinking` that turns it off
        self._binds_blocks = False  # whether the last body had `block_binding`
        self._warned_of_temperature = False

    def url(self) -> str:
        return self._address("/v1/messages", "/v1")

    def headers(self) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if self._endpoint.key:
            headers["x-api-key"] = self._endpoint.key
        if self._binds_blocks:
            headers["anthropic-beta"] = _BINDING_BETA
        is_anthropic = urlsplit(self._endpoint.base_url).hostname == "api.anthropic.com"
        if not (is_anthropic or self._vendor.takes_one_key_header):
            headers |= super().headers()  # some compatible servers know only a bearer token
        return headers

    def body(self, request: Request) -> bytes:
        history = ending_with_user(self._history(request, lift_images=False))
        once = not request.tools and len(history) == 1  # a summary: writing the cache costs extra
        marker = self._optional({"cache_control": None if once else {"type": "ephemeral"}})
        turns = [
            (b"assistant" if replies else b"user", b",".join(blocks for _, blocks in entries))
            for replies, entries in groupby(
                self._encode(history, request), lambda entry: isinstance(entry[0], AssistantMessage)
            )
        ]
        # Two of the four markers: the end, to write the cache, and the last request's end, to
        # read it however many blocks have come since.
        for index in (-1, -3) if marker else ():
            if len(turns) >= -index:
                role, blocks = turns[index]
                turns[index] = role, blocks[:-1] + b',"cache_control":{"type":"ephemeral"}}'
        encoded = (b'{"role":"%b","content":[%b]}' % turn for turn in turns)
        return self._assemble(self._settings(request, history, marker), {"messages": encoded})

    def _adapt(self, complaint: str) -> Concession | None:
        if self._level == "off" and self._off == "disabled" and "between_tools" in complaint:
            self._off = "between_tools"  # the least that Sonnet 5.5 can think
            return Concession("thinking", "")
        if re.search(rf"{_OF_BINDING}|\bdisplay\b", complaint):
            return None  # the path to such a field has "adaptive" in it
        if self._tried_both or self._level in (None, "off") or "adaptive" not in complaint:
            return None
        self._adaptive, self._tried_both = not self._adaptive, True
        return Concession("thinking", "")

    def _settings(self, request: Request, history: list[Message], marker: Json) -> Json:
        settings: Json = {"model": self._endpoint.id, "stream": True}
        settings["max_tokens"] = self._set_limit(request, required=True)
        settings |= self._optional({"thinking": self._thinking(history)})
        thinking = settings.get("thinking", {})
        self._binds_blocks = "block_binding" in thinking
        mode = thinking.get("type", "disabled")
        if mode == "adaptive" and self._level:
            effort = "low" if self._level == "minimal" else self._level
            settings["output_config"] = {"effort": effort}
        if mode == "disabled":
            settings |= self._optional({"temperature": self._endpoint.temperature})
        elif self._endpoint.temperature is not None and not self._warned_of_temperature:
            self._warned_of_temperature = True
            self.notices.append("takes no temperature while it thinks, so none is sent.")
        if request.system.strip():
            settings["system"] = [{"type": "text", "text": request.system} | marker]
        if request.tools:
            settings["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": with_object_root(tool.parameters),
                }
                for tool in request.tools
            ]
            settings["tools"][-1] |= marker  # shared by sessions whose system prompts differ
        return settings

    def _thinking(self, history: list[Message]) -> Json | None:
        if self._level == "off":
            return {"type": self._off}
        if self._level is None and not self._thinks_by_default:
            return None
        if self._adaptive:
            options: Json = {"display": "summarized"}  # or thinking and progress notes are empty
            if self._thinks_by_default:
                # Compaction rewrites the history. This has the server drop the thinking that
                # came before the rewrite and keep the rest, where it would refuse the request.
                options["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
            return {"type": "adaptive"} | self._optional(options)
        budget = self._thinking_budget(str(self._level))
        if budget < _LEAST_BUDGET or self._began_without_thinking(history):
            return None
        return {"type": "enabled", "budget_tokens": budget}

    def _began_without_thinking(self, history: list[Message]) -> bool:
        """With a budget, Claude cannot take up thinking in the middle of a run of calls."""
        first = None
        for message in reversed(history):
            if isinstance(message, AssistantMessage):
                if not message.calls:
                    break
                first = message
        return "claude" in self._endpoint.id and first is not None and not self._replayed(first)

    def _replayed(self, message: AssistantMessage) -> list[Json]:
        return message.opaque.get("blocks", []) if self._is_own(message) else []

    def _message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        if isinstance(message, AssistantMessage):
            calls = map(_call, message.calls)
            if blocks := self._replayed(message):
                return [next(calls) if block["type"] == "tool_use" else block for block in blocks]
            said = {"type": "text", "text": message.text}
            return [said, *calls] if message.text.strip() else [*calls]
        content: list[Json] = [{"type": "text", "text": not_blank(message.text)}]
        content += [_image(image, images[image]) for image in message.images]
        if not isinstance(message, ToolResult):
            return content
        result = {"type": "tool_result", "tool_use_id": fitted_id(message.call_id, _ID)}
        return [result | {"content": content, "is_error": message.error is not None}]


def _call(call: ToolCall) -> Json:
    id, name = fitted_id(call.id, _ID), fitted_name(call.name)
    return {"type": "tool_use", "id": id, "name": name, "input": fitted_arguments(call)}


def _image(image: Image, data: bytes) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": in_base64(data)}
    return {"type": "image", "source": source}
