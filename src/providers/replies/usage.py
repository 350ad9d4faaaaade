"""This module reads the counts in a reply's usage report, any of which a server may leave out."""

from __future__ import annotations

import math

from ...core.messages import Json


def token_count(usage: Json | None, name: str) -> int:
    if not usage:
        return 0
    return int(usage.get(name) or 0)


def billed_cost(usage: Json) -> float | None:
    """Return what a request cost in US dollars, if `usage` says so as OpenRouter's does."""
    parts = [usage.get("cost")]
    if usage.get("is_byok"):  # the user brought their own key, so `cost` is only OpenRouter's fee
        details = usage.get("cost_details") or {}
        parts.append(details.get("upstream_inference_cost"))
    total = 0.0
    for part in parts:
        if not isinstance(part, int | float) or not 0 <= part < math.inf:
            return None
        total += part
    return total
