"""This is what the `agent` tool needs from the runtime, which runs the subagents."""

from __future__ import annotations

from typing import Protocol

from ..core.messages import Json


class SubagentActions(Protocol):
    """Each method returns the text for the model, or raises ToolError.

    A `reference` is a subagent's id or its name.
    """

    async def start(self, message: str, name: str | None, options: Json, files: list[str]) -> str:
        """Start a subagent. `options` may have `model`, `thinking`, `folder` and `tools`."""

    async def resume(self, reference: str, message: str) -> str: ...

    async def send(self, reference: str, message: str, follow_up: bool) -> str: ...

    async def stop(self, reference: str) -> str: ...

    async def rename(self, reference: str, name: str) -> str: ...

    def describe(self, reference: str) -> str: ...

    def describe_all(self) -> str: ...

    def read(self, reference: str, cycle: int | None, offset: int, size: int) -> str: ...
