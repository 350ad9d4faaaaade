"""This module handles output limits in `extra_body`, which the user adds to each request."""

from __future__ import annotations

from ...core.messages import Json

# These are all the names that servers have for the output limit. Google's are inside a table.
_LIMIT_FIELDS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
    *("max_new_tokens", "n_predict"),
)
_LIMIT_TABLES = ("generationConfig", "generation_config")


def stated_limit(extra: Json) -> int | None:
    """Return the output limit that `extra` sets, if it sets one."""
    for name, value in extra.items():
        limit = None
        if name in _LIMIT_FIELDS:
            limit = value
        elif name in _LIMIT_TABLES and isinstance(value, dict):
            limit = stated_limit(value)
        if isinstance(limit, int) and limit > 0:
            return limit
    return None


def with_limit(extra: Json, limit: int) -> Json:
    """Put `limit` in place of each output limit in `extra`, so that none can lift a budget."""
    result = dict(extra)
    for name, value in extra.items():
        if name in _LIMIT_FIELDS:
            result[name] = limit
        elif name in _LIMIT_TABLES and isinstance(value, dict):
            result[name] = with_limit(value, limit)
    return result
