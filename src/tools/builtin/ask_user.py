"""request_human_input. A person's answer is its result, so it never runs."""

from typing import Literal, NotRequired, TypedDict

from ...core.messages import Json
from ..tool import ToolContext, ToolError, ToolKind, tool


class Field(TypedDict):
    name: str
    type: Literal["text", "multiline", "boolean", "choice", "multi_choice"]
    label: NotRequired[str]
    options: NotRequired[list[str]]
    required: NotRequired[bool]


@tool(ToolKind.ASKS)
async def request_human_input(
    context: ToolContext, question: str, fields: list[Field] | None = None
) -> str:
    """Ask the user something that you cannot find out or safely assume, and wait for the answer.
    Without fields, the answer is free text. A choice needs options."""
    raise AssertionError("the turn machine answers this call")


def form_of(arguments: Json) -> tuple[Json, ...]:
    """The call's fields, with their defaults. Raises ToolError."""
    fields = arguments.get("fields") or [{"name": "answer", "type": "multiline"}]
    names = [field["name"] for field in fields]
    if len(set(names)) < len(names) or not all(name and "=" not in name for name in names):
        raise ToolError("Each field needs a name of its own, without '='.", "bad_arguments")
    for field in fields:
        if field["type"].endswith("choice") and not field.get("options"):
            raise ToolError(f"The field {field['name']!r} needs options.", "bad_arguments")
    return tuple({"label": field["name"], "required": True} | field for field in fields)
