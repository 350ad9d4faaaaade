"""This is the tool `request_human_input`. A person's answer is its result, so it never runs."""

from typing import Literal, NotRequired, TypedDict

from ...core.messages import Json
from ..tool import ToolContext, ToolError, ToolKind, tool


class FormField(TypedDict):
    name: str
    type: Literal["text", "multiline", "boolean", "choice", "multi_choice"]
    label: NotRequired[str]
    options: NotRequired[list[str]]
    required: NotRequired[bool]


@tool(ToolKind.ASKS)
async def request_human_input(
    context: ToolContext, question: str, fields: list[FormField] | None = None
) -> str:
    """Ask the user something that you cannot find out or safely assume, and wait for the answer.
    Without fields, the answer is free text. A choice needs options."""
    raise AssertionError("the turn machine answers this call")


def form_fields(arguments: Json) -> tuple[Json, ...]:
    """Return the fields of a call, with their defaults filled in. Raises ToolError."""
    fields = arguments.get("fields") or [{"name": "answer", "type": "multiline"}]
    names = [field["name"] for field in fields]
    has_duplicate = len(set(names)) < len(names)
    # On the command line, an answer is written NAME=VALUE.
    has_unusable_name = any(not name or "=" in name for name in names)
    if has_duplicate or has_unusable_name:
        raise ToolError("Each field needs a name of its own, without '='.", "bad_arguments")
    return tuple(_with_defaults(field) for field in fields)


def _with_defaults(field: Json) -> Json:
    if field["type"] in ("choice", "multi_choice") and not field.get("options"):
        raise ToolError(f"The field {field['name']!r} needs options.", "bad_arguments")
    return {"label": field["name"], "required": True} | field
