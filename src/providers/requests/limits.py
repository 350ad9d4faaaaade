"""This module chooses the limit on output tokens that a request states."""

from __future__ import annotations

import re

from ...base.startup import lazy_regex
from ...core.model import Endpoint, Request
from ..failures import RejectionError, oversized_for_rate_limit
from .extra_body import stated_limit

_USUAL_LIMIT = 32_000
_CROWDED_LIMIT = 4096  # what is still asked for when the prompt seems to fill the window
_MIN_CEILING = 1024  # no model's own limit is lower
_MIN_USEFUL_LIMIT = 256
# A server's count of the prompt may be above our estimate.
_PROMPT_FACTOR = 1.25
_PROMPT_MARGIN = 256
_AFTER_LIMIT_NAME = lazy_regex(r"max_?(?:completion_|output_?|new_)?tokens(.*)", re.IGNORECASE)
_ABOUT_OUTPUT = lazy_regex(r"max_\w*tokens|in the (completion|output)|output tokens", re.IGNORECASE)
_NUMBER = lazy_regex(r"(?<![\w.-])\d{4,9}(?![\w-])", re.ASCII)


class OutputLimit:
    """This chooses each request's output limit, and lowers it when the server refuses it.

    The limit is the user's or else the model's, capped by what is left of the budget and by what
    fits beside the prompt.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.sent: int | None = None  # in the last request
        self._endpoint = endpoint
        self._users_limit = stated_limit(endpoint.extra_body) or endpoint.max_tokens
        self._named_limit: int | None = None  # the model's limit, according to a refusal
        self._allowance: int | None = None  # the account's tokens a minute, likewise
        self._limit_for_now: int | None = None  # holds until this request ends

    def choose(self, request: Request, required: bool) -> int | None:
        """Return the limit to send. Unless one is `required`, the server's default may do."""
        limit = self._users_limit
        if limit is None:
            if not required and request.max_tokens is None:
                self.sent = None
                return None
            limit = self._models_limit(request)
        bounds = [limit, self._named_limit, self._limit_for_now, request.max_tokens]
        if self._allowance:
            bounds.append(max(_room(self._allowance, request), _MIN_CEILING))
        tightest = min(bound for bound in bounds if bound is not None)
        self.sent = max(tightest, 1)
        return self.sent

    def _models_limit(self, request: Request) -> int:
        window = self._endpoint.context_window
        # A budget's remainder alone may be far more than any model takes.
        limit = self._endpoint.output_limit or min(_USUAL_LIMIT, window // 4)
        # Many servers refuse a request whose prompt and limit together exceed the window.
        room = max(_room(window, request), min(_CROWDED_LIMIT, window // 4))
        return min(limit, room)

    def end_request(self) -> None:
        self._limit_for_now = None

    def lower(self, error: RejectionError) -> str | None:
        """Ask for less if `error` is about the limit, and return a notice, which may be empty.

        Return None if nothing was changed.
        """
        if not self.sent:
            return None
        if error.kind == "request":
            return self._lower_to_named_limit(self.sent, error.body)
        if error.kind == "rate_limit":
            return self._lower_to_allowance(self.sent, error.body)
        if error.kind == "overflow" and self.sent > _CROWDED_LIMIT and not self._users_limit:
            return self._make_room(self.sent, error.body)
        return None

    def _lower_to_named_limit(self, sent: int, complaint: str) -> str | None:
        """Take the largest number below `sent` that follows the limit's name in `complaint`."""
        match = _AFTER_LIMIT_NAME.search(complaint)
        if not match:
            return None
        numbers = map(int, _NUMBER.findall(match[1]))
        lower = [number for number in numbers if _MIN_CEILING <= number < sent]
        if not lower:
            return None
        self._named_limit = max(lower)
        if "(exclusive)" in complaint:
            self._named_limit -= 1
        return f"writes at most {self._named_limit:,} tokens a reply."

    def _lower_to_allowance(self, sent: int, complaint: str) -> str | None:
        """Groq counts the limit against the account's tokens a minute before it writes any."""
        sizes = oversized_for_rate_limit(complaint)
        if not sizes:
            return None
        allowance, requested = sizes
        fitting = sent - (requested - allowance) - _PROMPT_MARGIN
        if fitting < _MIN_USEFUL_LIMIT:
            return None
        was_known = self._allowance == allowance
        self._allowance = allowance
        self._limit_for_now = fitting
        if was_known:
            return ""
        return f"allows this account {allowance:,} tokens a minute, so replies are kept shorter."

    def _make_room(self, sent: int, complaint: str) -> str | None:
        """The prompt is longer than we estimated, but may fit beside a shorter reply."""
        if not _ABOUT_OUTPUT.search(complaint):
            return None
        self._limit_for_now = max(sent // 4, _CROWDED_LIMIT)
        return ""


def _room(total: int, request: Request) -> int:
    """Return how many of `total` tokens the prompt leaves for the reply."""
    return total - int(request.estimated_tokens() * _PROMPT_FACTOR) - _PROMPT_MARGIN
