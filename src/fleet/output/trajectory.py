"""A session in the Agent Trajectory Interchange Format (ATIF), which Harbor reads."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

from attrs import asdict

from ... import __version__
from ...core import records as r
from ...core.messages import Json, UserMessage
from ...core.model import Request
from ...core.transcript import message_of

VERSION = "ATIF-v1.6"


def trajectory(result: Json, prompt: str, request: Request, entries: Sequence[r.Entry]) -> Json:
    """`request` has the system prompt and the tools. A task that never began has no entries."""
    steps: list[Json] = [{"source": "system", "message": request.system}] * bool(request.system)
    results: list[Json] = []  # of the last reply's calls
    for entry in entries:
        record = entry.record
        if isinstance(record, r.CallEnded):
            results.append({"source_call_id": record.result.call_id, "content": record.result.text})
        elif step := _step(record):
            if "tool_calls" in step:
                step["observation"] = {"results": (results := [])}
            steps.append({"timestamp": datetime.fromtimestamp(entry.ts, UTC).isoformat()} | step)
    steps = steps or [{"source": "user", "message": prompt}]
    tools = [
        {"type": "function", "function": asdict(tool, recurse=False)} for tool in request.tools
    ]
    totals = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
    return {
        "schema_version": VERSION,
        "session_id": result["session"] or result["id"],
        "agent": {
            "name": "oarlock",
            "version": __version__,
            "model_name": result["model"],
            "tool_definitions": tools,
        },
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "final_metrics": {f"total_{name}": result["usage"][name] for name in totals}
        | {"total_steps": len(steps)},
        "extra": {name: result[name] for name in ("id", "status", "verified", "error_kind")},
    }


def _step(record: r.Record) -> Json | None:
    match record:
        case r.Replied(message, tokens=tokens, cost=cost):
            step: Json = {"source": "agent", "model_name": message.model, "message": message.text}
            if message.thinking:
                step["reasoning_content"] = message.thinking
            if message.calls:
                step["tool_calls"] = [
                    {"tool_call_id": c.id, "function_name": c.name, "arguments": c.shown()}
                    for c in message.calls
                ]
            counts = {"prompt_tokens": tokens.prompt, "completion_tokens": tokens.completion}
            return step | {"metrics": counts | {"cached_tokens": tokens.cached, "cost_usd": cost}}
        case r.Compacted(summary, evicted):
            return {"source": "system", "message": summary, "extra": {"replaces_messages": evicted}}
        case r.OutputDropped(placeholders):
            text = "Old tool output was dropped to save room."
            return {
                "source": "system",
                "message": text,
                "extra": {"replaces_results": placeholders},
            }
    said = message_of(record)
    return {"source": "user", "message": said.text} if isinstance(said, UserMessage) else None
