"""What a server's reason for ending a reply means.

All APIs share one table, because gateways pass on the spelling of whichever API is behind them.
"""

from __future__ import annotations

from ...core.model import ModelError

_SPELLINGS = {
    "end": (
        *("stop", "end", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"),
        *("tool_calls", "tool_call", "tool_use", "function_call"),
    ),
    "length": ("length", "model_length", "max_tokens", "max_output_tokens"),
    "paused": ("pause_turn", "continuation"),
    "refusal": (
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "image_recitation"),
        *("escalation", "pup_limited_disabled", "model_armor"),
    ),
}
_STOPS = {spelling: stop for stop, spellings in _SPELLINGS.items() for spelling in spellings}
_SERVER_FAULTS = ("error", "network_error", "insufficient_system_resource")
# The model's own mistakes, which another attempt may not repeat.
_MODEL_FAULTS = (
    *("malformed_function_call", "malformed_response", "unexpected_tool_call"),
    *("too_many_tool_calls", "missing_thought_signature", "other"),
)


def stop_for(reason: str, model: str) -> str:
    """Return an `AssistantMessage.stop`, or "refusal". Raises ModelError if the reply failed."""
    spelling = reason.lower()
    ended = f"{model} ended its reply with {reason}."
    if spelling in _SERVER_FAULTS:
        raise ModelError("server", f"{ended} Try again later.", retryable=True)
    if spelling in _MODEL_FAULTS:
        raise ModelError("protocol", f"{ended} Resume to try again.", retryable=True)
    if spelling == "model_context_window_exceeded":
        remedy = "Shorten the prompt, or choose a model with a larger window."
        raise ModelError("overflow", f"{ended} {remedy}")
    return _STOPS.get(spelling, "unknown")
