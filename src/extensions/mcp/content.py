"""From an MCP tool's result to text and images for the model."""

from __future__ import annotations

import base64
import binascii
import io
import json

import mcp_types as types

from ...store.images import ImageStore
from ...tools.tool import ToolOutput


def output_of(result: types.CallToolResult, keeper: ImageStore) -> ToolOutput:
    """Blocks. What cannot be passed on is named."""
    lines, images = [], []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent):
            lines.append(part.text)
        elif isinstance(part, types.TextResourceContents):
            lines.append(f"[{part.uri}]\n{part.text}")
        elif isinstance(part, types.ResourceLink):
            lines.append(f"[{part.name}: {part.uri}] {part.description or ''}".rstrip())
        elif (part.mime_type or "").startswith("image/"):
            data = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            try:
                images.append(keeper.keep(io.BytesIO(base64.b64decode(data))))
                lines.append("[an image]")
            except binascii.Error:
                lines.append("[Left out: an image that is not valid base64.]")
            except ValueError as error:
                lines.append(f"[Left out: this {error}]")
        else:
            lines.append(f"[Left out: data of the type {part.mime_type}.]")
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    return ToolOutput("\n".join(lines), {}, tuple(images))
