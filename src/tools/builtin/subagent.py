"""This is the `agent` tool. runtime/subagents does its work, and is imported on use."""

from __future__ import annotations

from typing import Annotated, Literal

from ..tool import ToolContext, ToolError, ToolKind, tool


@tool(ToolKind.DELEGATES)
async def agent(
    context: ToolContext,
    action: Literal["start", "send", "status", "list", "rename", "read", "stop", "resume"],
    message: Annotated[str | None, "For start, send and resume"] = None,
    agent_id: Annotated[str | None, "Its id or its name"] = None,
    name: Annotated[str | None, "For start and rename"] = None,
    model: Annotated[str | None, "For start; yours by default"] = None,
    thinking: Annotated[str | None, "For start: off, low, medium, high or max"] = None,
    folder: Annotated[str | None, "For start: where in the workspace it works"] = None,
    tools: Annotated[list[str] | None, "For start: some of yours"] = None,
    files: Annotated[list[str] | None, "For start: shown to it with the message"] = None,
    follow_up: Annotated[bool, "For send: after its current work, not during it"] = False,
    cycle: Annotated[int | None, "For read; the last finished one by default"] = None,
    offset: Annotated[int, "For read: characters to skip"] = 0,
) -> str:
    """Delegate to subagents, which work beside you on the same files. Each knows nothing of this
    conversation, so put all that it needs in the message. start returns at once, and you are told
    when one ends: to wait for that, reply without a tool call. resume gives a finished one a new
    message."""
    if not context.subagents:
        raise ToolError("A subagent cannot delegate. Do it yourself.", "denied")
    subagents = context.subagents()
    if action == "list":
        return subagents.describe_all()
    if action == "start":
        chosen = {"model": model, "thinking": thinking, "folder": folder, "tools": tools}
        options = {key: value for key, value in chosen.items() if value not in (None, "")}
        return await subagents.start(_given("message", message), name, options, files or [])
    child = _given("agent_id", agent_id)
    match action:
        case "send":
            return await subagents.send(child, _given("message", message), follow_up)
        case "resume":
            return await subagents.resume(child, _given("message", message))
        case "rename":
            return await subagents.rename(child, _given("name", name))
        case "read":
            return subagents.read(child, cycle, offset, context.limit // 2)
        case "stop":
            return await subagents.stop(child)
    return subagents.describe(child)


def _given(name: str, value: str | None) -> str:
    if not (value and value.strip()):
        raise ToolError(f"This action needs {name}.", "bad_arguments")
    return value
