"""From a session's events to spans in OpenTelemetry's GenAI conventions: a trace for each turn."""

from __future__ import annotations

from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from ..base.text import to_json, well_formed
from ..core.events import Event
from ..core.messages import Json
from ..core.model import Endpoint

# Where the conventions' name differs from the preset's.
_PROVIDERS = {"google": "gcp.gemini", "mistral": "mistral_ai", "moonshot": "moonshot_ai"}
_BY_API = {"anthropic-messages": "anthropic", "google-generative-ai": "gcp.gemini"}
_USAGE = {
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "completion_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cost_usd": "oarlock.cost_usd",
}
# No event marks the start of a request. It follows the last of these at once.
_BEFORE_A_REQUEST = (
    *("agent_start", "user_message", "steer_applied", "assistant_message", "tool_end"),
    *("continued", "compaction_start", "compaction_end", "verification"),
)
_OF_A_REQUEST = (
    *("auth", "quota", "rate_limit", "overflow", "not_found", "request", "refusal"),
    *("server", "network", "timeout", "protocol"),
)


class Spans:
    def __init__(self, tracer: Tracer, endpoint: Endpoint, session: str, content: bool) -> None:
        self._tracer = tracer
        self._endpoint = endpoint
        self._session = session
        self._content = content
        provider = endpoint.provider or _BY_API.get(endpoint.api, "openai")
        self._model = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": endpoint.id,
        }
        self._turn: Span | None = None
        self._calls: dict[str, Span] = {}
        self._asked_at = 0
        self._failure: Event | None = None
        self._prompts: list[Json] = []  # the user's messages of this turn
        self._unsent: list[Json] = []  # the messages since the last reply

    def hear(self, event: Event) -> None:
        if "ts" not in event.data:
            return
        now = int(event.data["ts"] * 1e9)
        if event.kind == "agent_start":
            self._turn, self._failure, self._prompts = None, None, []
            named = self._model | {"gen_ai.agent.name": event.agent}
            self._turn = self._start("invoke_agent", event.agent, now, named)
        elif self._turn:
            self._in_turn(self._turn, event, now)
        if event.kind in _BEFORE_A_REQUEST:
            self._asked_at = now

    def _in_turn(self, turn: Span, event: Event, now: int) -> None:
        match event.kind:
            case "user_message" | "steer_applied":
                self._prompts.append(said := {"role": "user", "parts": _text(event.text)})
                self._unsent.append(said)
            case "assistant_message":
                self._replied(event, now)
            case "retry":
                self._end(self._request(now), now, "retry", event.text)
                self._asked_at = now + event.data["delay_ms"] * 1_000_000
            case "compaction_end" if event.data["method"] == "summary":
                span = self._request(now)
                span.set_attribute("oarlock.compaction", True)
                span.end(now)
            case "tool_start":
                self._called(event, now)
            case "tool_end":
                self._answered(event, now)
            case "error":
                self._failure = event
                if (kind := event.data["error_kind"]) in _OF_A_REQUEST:
                    self._end(self._request(now), now, kind, event.text)
            case "agent_end":
                self._ended(turn, event, now)

    def _request(self, now: int) -> Span:
        url = urlsplit(self._endpoint.base_url)
        port = url.port or (443 if url.scheme == "https" else 80)
        facts = self._model | {"server.address": url.hostname, "server.port": port}
        google = self._endpoint.api == "google-generative-ai"
        operation, start = "generate_content" if google else "chat", min(self._asked_at, now)
        return self._start(operation, self._endpoint.id, start, facts, SpanKind.CLIENT)

    def _replied(self, event: Event, now: int) -> None:
        calls, stop = event.data["tool_calls"], event.data["stop"]
        reason = stop if stop != "end" else "tool_call" if calls else "stop"
        span = self._request(now)
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        _count(span, event.data["usage"])
        parts = _text(event.text) + [{"type": "tool_call", "name": name} for name in calls]
        self._quote_exchange(span, self._unsent, parts, reason)
        self._unsent = []
        span.end(now)

    def _called(self, event: Event, now: int) -> None:
        id, name = event.data["id"], event.tool or ""
        facts = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        span = self._start("execute_tool", name, now, facts | {"gen_ai.tool.call.id": id})
        if self._content:
            span.set_attribute("gen_ai.tool.call.arguments", to_json(event.data["args"]))
        self._calls[id] = span

    def _answered(self, event: Event, now: int) -> None:
        part = {"type": "tool_call_response", "id": event.data["id"], "response": event.text}
        self._unsent.append({"role": "tool", "parts": [part]})
        if span := self._calls.pop(event.data["id"], None):
            if self._content:
                span.set_attribute("gen_ai.tool.call.result", well_formed(event.text))
            self._end(span, now, event.data["error"])

    def _ended(self, turn: Span, event: Event, now: int) -> None:
        status, failure = event.data["status"], self._failure
        while self._calls:  # the journal failed under them
            self._end(self._calls.popitem()[1], now, "interrupted")
        turn.set_attribute("oarlock.status", status)
        _count(turn, event.data["usage"])
        reason = "stop" if status == "completed" else status
        self._quote_exchange(turn, self._prompts, _text(event.text), reason)
        self._end(turn, now, *((failure.data["error_kind"], failure.text) if failure else ()))
        self._turn = None

    def _start(
        self, operation: str, subject: str, at: int, facts: Json, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        parent = set_span_in_context(self._turn, Context()) if self._turn else Context()
        facts = facts | {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._session,
        }
        return self._tracer.start_span(f"{operation} {subject}", parent, kind, facts, start_time=at)

    def _end(self, span: Span, now: int, error: str | None = None, text: str = "") -> None:
        if error:
            span.set_attribute("error.type", error)
            # A provider's complaint may quote the conversation.
            span.set_status(StatusCode.ERROR, well_formed(text) if self._content else None)
        span.end(now)

    def _quote_exchange(self, span: Span, said: list[Json], parts: list[Json], reason: str) -> None:
        if self._content:
            reply = {"role": "assistant", "parts": parts, "finish_reason": reason}
            span.set_attribute("gen_ai.input.messages", to_json(said))
            span.set_attribute("gen_ai.output.messages", to_json([reply]))


def _text(text: str) -> list[Json]:
    return [{"type": "text", "content": text}] if text else []


def _count(span: Span, usage: Json) -> None:
    span.set_attributes(
        {name: usage[key] for key, name in _USAGE.items() if usage[key] is not None}
    )
