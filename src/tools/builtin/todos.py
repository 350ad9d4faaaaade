"""write_todos."""

from typing import Literal, TypedDict

from ..tool import ToolContext, ToolKind, tool

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


@tool(ToolKind.PLANS)
async def write_todos(context: ToolContext, todos: list[Todo]) -> str:
    """Replace your plan, which the user sees. Use it for work of several steps, and keep one
    item in_progress."""
    return "\n".join(f"{_MARKS[t['status']]} {t['content']}" for t in todos) or "The plan is empty."
