"""This is the `agent` tool. runtime/subagents does its work, and is imported on use."""

from __future__ import annotations

from typing import Annotated, Literal, assert_never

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
    match action:
        case "start":
            chosen = {"model": model, "thinking": thinking, "folder": folder, "tools": tools}
            options = {key: value for key, value in chosen.items() if value not in (None, "")}
            return await subagents.start(_required("message", message), name, options, files or [])
        case "list":
            return subagents.describe_all()
        case "status":
            return subagents.describe(_required("agent_id", agent_id))
        case "send":
            reference = _required("agent_id", agent_id)
            return await subagents.send(reference, _required("message", message), follow_up)
        case "resume":
            reference = _required("agent_id", agent_id)
            return await subagents.resume(reference, _required("message", message))
        case "rename":
            reference = _required("agent_id", agent_id)
            return await subagents.rename(reference, _required("name", name))
        case "read":
            reference = _required("agent_id", agent_id)
            return subagents.read(reference, cycle, offset, size=context.limit // 2)
        case "stop":
            return await subagents.stop(_required("agent_id", agent_id))
        case _:
            assert_never(action)


def _required(name: str, value: str | None) -> str:
    if value is None or not value.strip():
        raise ToolError(f"This action needs {name}.", "bad_arguments")
    return value
