"""This module decides which images to leave out when a server refuses one, or takes none."""

from __future__ import annotations

import base64
import json
import re
from http import HTTPStatus
from typing import Any

from ...base.startup import lazy_regex
from ...core.messages import Image, UserMessage
from ...core.model import ModelError, Request
from ..failures import RejectionError

_ABOUT_IMAGES = lazy_regex(r"\bimage|invalid_image|multi-?modal|\bvision\b", re.IGNORECASE)
_ABOUT_ONE_IMAGE = lazy_regex(
    r"too[_ ](large|big|small)|exceed|dimension|pixels|resolution|\d ?Mi?B\b"
    r"|(could not|unable to|failed to) (process|decode)|corrupt|image_parse_error",
    re.IGNORECASE,
)
# This matches a place in a request, such as `messages.2.content.0` or `input[2].content[0]`.
_PLACE = lazy_regex(r"\b(?:messages|input|contents)(?:\.?\[\d+\]|\.\w+)+")


def is_about_images(error: RejectionError) -> bool:
    if not _ABOUT_IMAGES.search(error.body):
        return False
    if error.kind in ("not_found", "server"):
        return "support" in error.body  # a text-only model at OpenRouter, or in llama.cpp
    if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return True
    return error.kind == "request"


class RefusedImages:
    """This tracks the images that a model has refused, so that they do not fail later requests."""

    def __init__(self) -> None:
        self._refused: set[Image] = set()
        self._suspects: list[Image] = []  # left out of this request, to see whether that helps

    def shown(self, request: Request) -> set[Image]:
        return request.images.keys() - self._refused - set(self._suspects)

    def end_request(self, succeeded: bool) -> None:
        """Blame the last suspect if leaving it out helped. The others are sent again next time."""
        if succeeded and self._suspects:
            self._refused.add(self._suspects[-1])
        self._suspects.clear()

    def leave_out(self, request: Request, body: bytes, error: RejectionError) -> str | None:
        """Stop sending the images that `error` is about. Return a notice, or None if none was sent.

        Raises ModelError rather than leave out an image that the user has just given.
        """
        sent = self.shown(request)
        if not sent:
            return None
        just_given = _just_given(request)
        if not _ABOUT_ONE_IMAGE.search(error.body):
            if sent <= just_given:
                remedy = "Choose a model that sees images, or give a smaller PNG or JPEG."
                raise ModelError("request", f"{error.cause} {remedy}") from error
            self._refused |= sent - just_given
            return f"refuses images, so they are left out. {error.cause}"

        named = _named_image(request, body, error.body)
        largest = max(sent, key=lambda image: len(request.images[image]))
        if (named or largest) in just_given:
            raise ModelError("request", f"{error.cause} Give a smaller PNG or JPEG.") from error
        if named:
            self._refused.add(named)
        else:
            self._suspects.append(largest)
        return f"refuses an image, so that one is left out. {error.cause}"


def _just_given(request: Request) -> set[Image]:
    last = request.messages[-1]
    if isinstance(last, UserMessage):
        return set(last.images)
    return set()


def _named_image(request: Request, body: bytes, complaint: str) -> Image | None:
    """Return the image at the place in `body` that the complaint names, if only one is there."""
    place = _PLACE.search(complaint)
    if not place:
        return None
    part: Any = json.loads(body)
    for step in re.findall(r"\w+", place[0]):
        # Anthropic's paths also name each block's type, which is no key.
        if isinstance(part, dict):
            part = part.get(step, part)
        elif isinstance(part, list) and step.isdecimal() and int(step) < len(part):
            part = part[int(step)]
    encoded = json.dumps(part)
    found = [
        image
        for image, data in request.images.items()
        if f'{base64.b64encode(data).decode()}"' in encoded
    ]
    if len(found) != 1:
        return None
    return found[0]
