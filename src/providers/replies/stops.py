"""This module says what a server's reason for ending a reply means.

All APIs share one table, because gateways pass on the spelling of whichever API is behind them.
"""

from __future__ import annotations

from typing import Literal

from ...core.messages import StopReason
from ...core.model import ModelError

ReplyEnd = StopReason | Literal["refusal"]  # a refusal becomes an error, and never a message

_SPELLINGS: dict[ReplyEnd, tuple[str, ...]] = {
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
_SERVER_FAILURES = ("error", "network_error", "insufficient_system_resource")
# Another attempt may not repeat these.
_MODEL_MISTAKES = (
    *("malformed_function_call", "malformed_response", "unexpected_tool_call"),
    *("too_many_tool_calls", "missing_thought_signature", "other"),
)


def stop_for(reason: str, model: str) -> ReplyEnd:
    """Translate the server's `reason`. Raises ModelError if it says that the reply failed."""
    spelling = reason.lower()
    for stop, spellings in _SPELLINGS.items():
        if spelling in spellings:
            return stop
    cause = f"{model} ended its reply with {reason}."
    if spelling in _SERVER_FAILURES:
        raise ModelError("server", f"{cause} Try again later.", retryable=True)
    if spelling in _MODEL_MISTAKES:
        raise ModelError("protocol", f"{cause} Resume to try again.", retryable=True)
    if spelling == "model_context_window_exceeded":
        remedy = "Shorten the prompt, or choose a model with a larger window."
        raise ModelError("overflow", f"{cause} {remedy}")
    return "unknown"
