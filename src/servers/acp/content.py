"""ACP's content blocks: from an editor into a prompt, and from our text into its Markdown."""

from __future__ import annotations

import re
from urllib.parse import unquote

from ...base.text import printable
from ...core.messages import Json
from .rpc import INVALID_PARAMS, RpcError, member


def read_prompt(blocks: list[object]) -> tuple[str, list[str]]:
    """The text, and the images in base64. Raises RpcError."""
    words, attached, images = "", "", []
    after_text = False
    for block in blocks:
        match kind := member(block, "type", str):
            case "text":
                words += "\n" * after_text + member(block, "text", str)
            case "image":
                images.append(member(block, "data", str))
            case "resource_link":
                words = _mention(words, _place(block))
            case "resource":
                resource = member(block, "resource", dict)
                words = _mention(words, place := _place(resource))
                if "text" in resource:
                    attached += f"\n\n{place}:\n{_fence(member(resource, 'text', str))}"
                elif member(resource, "mimeType", str, "").startswith("image/"):
                    images.append(member(resource, "blob", str))
                else:
                    problem = f"{place} is neither text nor an image. Name its path instead."
                    raise RpcError(INVALID_PARAMS, problem)
            case _:
                raise RpcError(INVALID_PARAMS, f"a prompt cannot hold {kind!r}. Send text.")
        after_text = kind == "text"
    return words + attached, images


def _place(resource: object) -> str:
    uri = member(resource, "uri", str)
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def _mention(words: str, place: str) -> str:
    return f"{words}{' ' * bool(words[-1:].strip())}`{place}`"


def _fence(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def verbatim(text: str, language: str = "") -> Json:
    """A tool call's content, which the editor will not take for Markdown."""
    return {"type": "content", "content": text_block(_fence(text, language))}


def aside(text: str) -> str:
    """Oarlock's own words, set apart from the model's."""
    escaped = re.sub(r"[\\`*_\[\]<>&~|#]", r"\\\g<0>", " ".join(printable(text).split()))
    return f"\n\n> {escaped}\n\n"
