"""This module reads a prompt from ACP's content blocks, and writes our text as its Markdown."""

from __future__ import annotations

import re
from urllib.parse import unquote

from ...base.text import printable
from ...core.messages import Json
from .rpc import INVALID_PARAMS, RpcError, member


def read_prompt(blocks: list[object]) -> tuple[str, list[str]]:
    """Return the text, and the images in base64. Raises RpcError."""
    text = ""
    attachments = ""
    images = []
    previous_kind = None
    for block in blocks:
        kind = member(block, "type", str)
        match kind:
            case "text":
                if previous_kind == "text":
                    text += "\n"
                text += member(block, "text", str)
            case "image":
                images.append(member(block, "data", str))
            case "resource_link":
                text = _with_mention(text, _location(block))
            case "resource":
                resource = member(block, "resource", dict)
                location = _location(resource)
                text = _with_mention(text, location)
                if "text" in resource:
                    attachments += f"\n\n{location}:\n{_fenced(member(resource, 'text', str))}"
                elif member(resource, "mimeType", str, "").startswith("image/"):
                    images.append(member(resource, "blob", str))
                else:
                    problem = f"{location} is neither text nor an image. Name its path instead."
                    raise RpcError(INVALID_PARAMS, problem)
            case _:
                raise RpcError(INVALID_PARAMS, f"a prompt cannot hold {kind!r}. Send text.")
        previous_kind = kind
    return text + attachments, images


def _location(resource: object) -> str:
    """Return a local file's path, or any other resource's URI."""
    uri = member(resource, "uri", str)
    if uri.startswith("file:///"):
        return unquote(uri.removeprefix("file://"))
    return uri


def _with_mention(text: str, location: str) -> str:
    if text and not text[-1].isspace():
        text += " "
    return f"{text}`{location}`"


def _fenced(text: str, language: str = "") -> str:
    """Put `text` in a code block, whose fence is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def verbatim(text: str, language: str = "") -> Json:
    """Return content for a tool call, which the editor will not take for Markdown."""
    return {"type": "content", "content": text_block(_fenced(text, language))}


def aside(text: str) -> str:
    """Return Oarlock's own words as a quotation, which sets them apart from the model's."""
    escaped = re.sub(r"[\\`*_\[\]<>&~|#]", r"\\\g<0>", " ".join(printable(text).split()))
    return f"\n\n> {escaped}\n\n"
