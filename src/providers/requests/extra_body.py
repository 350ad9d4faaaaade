"""The user's `extra_body`: fields that are merged into each request, after Oarlock's own."""

from __future__ import annotations

from ...core.messages import Json

# Every name that a server has for the limit on output tokens. Google's are in a table.
_LIMIT_FIELDS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
    *("max_new_tokens", "n_predict"),
)
_LIMIT_TABLES = ("generationConfig", "generation_config")


def merged(base: Json, extra: Json) -> Json:
    """Merge objects key by key. Any other value in `extra` replaces the one in `base`."""
    result = dict(base)
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def stated_limit(extra: Json) -> int | None:
    """Return the output limit that `extra` sets, if it sets one."""
    for name, value in extra.items():
        if name in _LIMIT_TABLES and isinstance(value, dict):
            value = stated_limit(value)
        elif name not in _LIMIT_FIELDS:
            continue
        if isinstance(value, int) and value > 0:
            return value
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
