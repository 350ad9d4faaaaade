"""What a provider's error means, however it is worded."""

from __future__ import annotations

import email.utils
import json
import math
import re
import time
from collections.abc import Mapping
from datetime import MAXYEAR
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ..base.text import one_line
from ..core.model import Endpoint, ModelError

_SPENT_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance[_ ](is too low|exhausted)"
    r"|(spend|spending|usage)[_ ](limit|cap)|exceeded_current_quota|available credits"
    r"|credits are depleted|key limit exceeded|arrearage|free allocated quota|余额不足"
    r'|"code":\s*"?(1113|1304|1308|1309|1310|1311)\b',  # Z.ai's codes for a spent plan
    re.IGNORECASE,
)
_PER_DAY = re.compile(r"per[ _-]?day|daily (limit|quota)|\blimit: 0\b", re.IGNORECASE)
_PER_MINUTE = re.compile(r"per[ _-]?(min|sec)", re.IGNORECASE)
_LONGEST_USEFUL_WAIT = 300
_POLICY_BLOCK = re.compile(
    r'"code":\s*"(bio_policy|cyber_policy|misalignment_policy_violation|content_policy_violation'
    r'|content_filter|data_inspection_failed|1301)"'
)
_BAD_GENERATION = re.compile(r'"code":\s*"(tool_use_failed|output_parse_failed)"')  # Groq's
_INVALID_REQUEST = re.compile(r'invalid_(request|prompt)|data_residency|"code":\s*"\w*image\w*"')
_OVERSIZED = re.compile(r"Limit (\d{1,12}), Requested (\d{1,12})")
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_DURATION = (
    r"(\d{1,9}(?:\.\d+)?) ?(ms|mil|sec|min|[smh])(?:liseconds?|onds?|utes?|ours?|s)?(?![a-z])"
)
_STATED_WAIT = re.compile(rf"(?:(?:again|retry) (?:in|after)|wait) ((?:{_DURATION} ?)+)")
# The first row that matches wins. Rate limits also speak of "too many tokens", and Groq's
# complaint of an output limit speaks of the context window.
_BY_WORDING = {
    "rate_limit": r"rate[_ ]?limit|too many requests|resource[_ ]exhausted|throttl|per min",
    "request": r"max_(completion_)?tokens\W+must be less than",
    "overflow": (
        r"context[_ ](length|window|size|limit)|(prompt|input|request)[_ ](is )?too[_ ](long|large)"
        r"|maximum prompt length|token count.*exceeds|too many tokens|token limit"
        r"|reduce the length of the messages|range of input length|max_model_len"
        r"|prompt exceeds max length|maximum allowed input length|\+ .?max_new_tokens.? must be"
    ),
    "auth": (
        r"(invalid|incorrect)[_ ](x-)?api[_ -]key|api key not valid|authentication|unauthori[sz]ed"
    ),
    "not_found": (
        r"model[_ ](not[_ ](found|exist)|decommissioned)|(invalid|unknown)[_ ]model\b"
        r"|not a valid model|model identifier is invalid"
    ),
    "server": r"overloaded|server[_ ]error|unavailable|time(d )?out|try again",
}
_BY_STATUS = {401: "auth", 402: "quota", 403: "auth", 404: "not_found", 413: "overflow"}
_MESSAGE_KEYS = ("error", "message", "Message", "detail", "msg")
_LEAST_SECRET = 8
_RETRYABLE = ("rate_limit", "server", "protocol")
_REMEDIES = {
    "quota": "Add credit with the provider, wait for the quota to reset, or choose another model.",
    "refusal": "The provider's policy blocked the request. Reword it.",
    "protocol": "Resume to try again.",
    "rate_limit": "Wait, then resume.",
    "overflow": "Shorten the prompt, or choose a model with a larger window.",
    "not_found": "Check the model's id and the base URL, which often ends in /v1.",
    "server": "Try again later.",
    "request": "Check the model's id and settings.",
}


class RejectionError(ModelError):
    """The provider found fault with the request. `body` may say with which field."""

    status = 0
    body = ""
    cause = ""  # the text without its remedy


def classify(
    endpoint: Endpoint, status: int, headers: Mapping[str, str], body: str
) -> RejectionError:
    """`status` is 200 for an error inside a stream."""
    message, code = _read(body)
    kind = _kind(code if status == 200 else status, body)
    remedy = _REMEDIES.get(kind, f"Check the key in {endpoint.key_source}.")
    retryable = kind in _RETRYABLE
    if kind == "rate_limit" and oversized_for_rate_limit(body):
        retryable = False
        remedy = "One request exceeds the rate limit. Raise that, or lower --context-window."
    if 300 <= status < 400:
        remedy = "It redirects; use the address that it leads to as the base URL."
    what = "sent an error" if status == 200 else f"answered {status}"
    detail = one_line(_without_secrets(message, endpoint), 300).rstrip(".") or "no detail"
    cause = f"{endpoint.name} {what}: {detail}."
    error = RejectionError(
        kind, f"{cause} {remedy}", retryable=retryable, retry_after=_delay(headers, body)
    )
    error.status = status
    error.body = body
    error.cause = cause
    return error


def oversized_for_rate_limit(body: str) -> tuple[int, int] | None:
    """Return the tokens allowed a minute and those requested, if no wait would make them fit."""
    sizes = _OVERSIZED.search(body)
    if not sizes or int(sizes[2]) <= int(sizes[1]):
        return None
    return int(sizes[1]), int(sizes[2])


def _without_secrets(text: str, endpoint: Endpoint) -> str:
    """Servers quote what they were sent: the key, a header's last word, or the URL."""
    url = urlsplit(endpoint.base_url)
    others = [value.rpartition(" ")[2] for value in endpoint.headers.values()]
    others += [url.password or "", *(pair.partition("=")[2] for pair in url.query.split("&"))]
    secrets = {endpoint.key or "", *(value for value in others if len(value) >= _LEAST_SECRET)}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        forms = {secret, unquote(secret), quote(secret, safe=""), secret.replace("/", "\\/")}
        pattern = "|".join(map(re.escape, forms))
        if len(secret) < _LEAST_SECRET:  # such as "x", which is also part of many words
            pattern = rf"(?<![\w-])({pattern})(?![\w-])"
        text = re.sub(pattern, "[hidden]", text)
    return text


def _kind(status: int, body: str) -> str:
    # This comes first because the body quotes the model, whose words would mislead.
    if _BAD_GENERATION.search(body):
        return "protocol"
    if _POLICY_BLOCK.search(body):
        return "refusal"
    if "error-code#token-limit" in body:  # DashScope's limit per minute, worded as a spent quota
        return "rate_limit"
    if status < 500 and _is_quota_spent(body):
        return "quota"
    worded = next((k for k, words in _BY_WORDING.items() if re.search(words, body, re.I)), None)
    if status == 429 or (status == 413 and worded == "rate_limit"):
        return "rate_limit"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status == 400 and not body.strip():
        return "overflow"
    if status >= 500 or status in (408, 409, 498):  # Groq's 498 says that it is at capacity
        return worded if worded in ("overflow", "rate_limit") else "server"
    if status >= 300:
        return "request" if worded in (None, "server") else str(worded)
    return worded or ("request" if _INVALID_REQUEST.search(body) else "server")


def _is_quota_spent(body: str) -> bool:
    if _PER_DAY.search(body):
        # Groq's and OpenAI's daily limits refill gradually, and they say when to "try again".
        # Google names a short delay even when nothing will work until midnight.
        wait = _stated_wait(body) if "try again in" in body else None
        return wait is None or wait > _LONGEST_USEFUL_WAIT
    return bool(_SPENT_QUOTA.search(body)) and not _PER_MINUTE.search(body)


def _read(body: str) -> tuple[str, int]:
    """Return the message in an error body, and the status that it claims for itself."""
    try:
        value: Any = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^>]*>", " ", body[:4000]), 0
    code = 0
    explanation = ""
    while isinstance(value, dict | list) and value:
        if isinstance(value, list):
            value = value[0]
            continue
        code = value["code"] if isinstance(value.get("code"), int) else code
        explanation = _explanation(value) or explanation
        value = next((value[key] for key in _MESSAGE_KEYS if value.get(key)), body)
    message = str(value)
    if explanation:
        message = f"{message.rstrip('.')}: {explanation}"
    return message, code if 400 <= code < 600 else 0


def _explanation(error: dict[str, Any]) -> str:
    """Return what OpenRouter's upstream provider said, or why OpenAI blocked a request."""
    for table, key in (("metadata", "raw"), ("misalignment", "detailed_explanation")):
        details = error.get(table)
        if not isinstance(details, dict) or not details.get(key):
            continue
        said = details[key]
        message, _ = _read(said if isinstance(said, str) else json.dumps(said))
        return message
    return ""


def _delay(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(text := headers.get(name, "")) * unit
        except ValueError:
            if not (date := email.utils.parsedate_tz(text)) or not 0 < date[0] <= MAXYEAR:
                continue
            seconds = email.utils.mktime_tz(date) - time.time()
        if math.isfinite(seconds):
            return max(seconds, 0)
    in_body = re.search(r'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"', body)  # Google's way
    if in_body:
        return float(in_body[1])
    return _stated_wait(body)


def _stated_wait(body: str) -> float | None:
    """Return the seconds in a phrase such as "try again in 1m19.2s" or "retry after 6 seconds"."""
    phrase = _STATED_WAIT.search(body.lower())
    if not phrase:
        return None
    parts = re.findall(_DURATION, phrase[1])
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
