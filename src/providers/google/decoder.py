"""This module decodes a reply of Google's Gemini API."""

from __future__ import annotations

from io import StringIO

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments
from ..replies.usage import token_count


class GoogleDecoder(Decoder):
    """Each event is a whole response, which has the next few parts of the reply.

    A signature must be sent back on the part that it came on, so the parts are kept for replay.
    """

    def _set_up(self) -> None:
        self._calls: list[ToolCall] = []
        self._replayed_parts: list[Json] = []
        self._unsigned_text = StringIO()  # since the last of those parts; it is kept as one part

    def _on_event(self, event: Json, raw: str) -> None:
        if event.get("error"):
            raise self._to_error(raw)
        usage = event.get("usageMetadata")
        if usage:
            self._tokens = _read_usage(usage)
        candidates = event.get("candidates")
        if not candidates:
            feedback = event.get("promptFeedback") or {}
            if feedback.get("blockReason"):
                self._stop = "refusal"
            return
        candidate = candidates[0]
        content = candidate.get("content") or {}
        for part in content.get("parts") or ():
            self._read_part(part)
        reason = candidate.get("finishReason")
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self._note_stop(reason)

    def _read_part(self, part: Json) -> None:
        text = part.get("text") or ""
        is_thought = part.get("thought")
        if is_thought:
            self._thinking.pending.append(text)
        else:
            self._text.pending.append(text)

        signature = part.get("thoughtSignature")
        if part.get("functionCall"):
            self._read_call(part["functionCall"])
            # This only marks the call's place, since its id may yet change.
            self._keep_for_replay({"functionCall": {}}, signature)
        elif signature and is_thought:
            self._keep_for_replay({"text": text, "thought": True}, signature)
        elif signature:
            self._keep_for_replay({"text": text}, signature)
        elif not is_thought:
            self._unsigned_text.write(text)

    def _read_call(self, call: Json) -> None:
        arguments = as_arguments(call.get("args") or {})
        self._arguments.pending.append(arguments)
        self._calls.append(ToolCall(str(call.get("id") or ""), str(call["name"]), arguments))

    def _keep_for_replay(self, part: Json, signature: object) -> None:
        self._keep_unsigned_text()
        if signature:
            part["thoughtSignature"] = str(signature)
        self._overhead += len(str(part))
        self._replayed_parts.append(part)

    def _keep_unsigned_text(self) -> None:
        text = self._unsigned_text.getvalue()
        if text:
            self._replayed_parts.append({"text": text})
            self._unsigned_text = StringIO()

    def _finish(self) -> list[ToolCall]:
        self._keep_unsigned_text()
        if any("thoughtSignature" in part for part in self._replayed_parts):
            self._opaque["parts"] = self._replayed_parts
        return self._calls


def _read_usage(usage: Json) -> Tokens:
    prompt = token_count(usage, "promptTokenCount") + token_count(usage, "toolUsePromptTokenCount")
    written = token_count(usage, "candidatesTokenCount") + token_count(usage, "thoughtsTokenCount")
    cached = token_count(usage, "cachedContentTokenCount")
    return Tokens(prompt, written, cached)
