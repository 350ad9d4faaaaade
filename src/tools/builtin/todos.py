"""write_todos."""

from typing import Literal, TypedDict

from ..tool import Context, Effect, tool

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


@tool(Effect.PLANS)
async def write_todos(context: Context, todos: list[Todo]) -> str:
    """Replace your plan, which the user sees. Use it for work of several steps, and keep one
    item in_progress."""
    return "\n".join(f"{_MARKS[t['status']]} {t['content']}" for t in todos) or "The plan is empty."
