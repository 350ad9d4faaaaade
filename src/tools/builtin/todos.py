"""This is the tool `write_todos`, with which the model keeps a plan."""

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
    if not todos:
        return "The plan is empty."
    return "\n".join(f"{_MARKS[todo['status']]} {todo['content']}" for todo in todos)
