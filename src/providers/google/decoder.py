"""Decoding `google-generative-ai`. Each event is a whole response with the next few parts."""

from __future__ import annotations

from io import StringIO

from ...core.messages import Json, Tokens, ToolCall
from ..replies.decoder import Decoder, as_arguments, counted


class GoogleDecoder(Decoder):
    def _begin(self) -> None:
        self._calls: list[ToolCall] = []
        self._parts: list[Json] = []  # a signature must go back on the part that it came on
        self._unsigned = StringIO()

    def _event(self, event: Json, text: str) -> None:
        if event.get("error"):
            raise self._fail(text)
        if usage := event.get("usageMetadata"):
            self._tokens = Tokens(
                counted(usage, "promptTokenCount") + counted(usage, "toolUsePromptTokenCount"),
                counted(usage, "candidatesTokenCount") + counted(usage, "thoughtsTokenCount"),
                counted(usage, "cachedContentTokenCount"),
            )
        if not (candidates := event.get("candidates")):
            if (event.get("promptFeedback") or {}).get("blockReason"):
                self._stop = "refusal"
            return
        for part in (candidates[0].get("content") or {}).get("parts") or ():
            self._part(part)
        reason = candidates[0].get("finishReason")
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self._note_stop(reason)

    def _part(self, part: Json) -> None:
        text, thought = part.get("text") or "", bool(part.get("thought"))
        (self._thinking if thought else self._text).fresh.append(text)
        signature = part.get("thoughtSignature")
        signed = {"thoughtSignature": str(signature)} if signature else {}
        if call := part.get("functionCall"):
            arguments = as_arguments(call.get("args") or {})
            self._arguments.fresh.append(arguments)
            self._calls.append(ToolCall(str(call.get("id") or ""), str(call["name"]), arguments))
            self._keep({"functionCall": {}} | signed)  # only its place: its id may yet change
        elif signed:
            self._keep({"text": text} | ({"thought": True} if thought else {}) | signed)
        elif not thought:
            self._unsigned.write(text)

    def _keep(self, *parts: Json) -> None:
        text = self._unsigned.getvalue()
        if text:
            self._parts.append({"text": text})
        self._unsigned = StringIO()
        self._kept += len(str(parts))
        self._parts += parts

    def _finish(self) -> list[ToolCall]:
        self._keep()
        if any("thoughtSignature" in part for part in self._parts):
            self._opaque["parts"] = self._parts
        return self._calls
