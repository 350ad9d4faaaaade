"""This module wraps the tools of extensions and MCP servers, so that they act as Oarlock's do."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

from ..base.text import well_formed
from ..core.messages import Json
from ..core.model import ToolSpec
from ..tools.capture import Capture
from ..tools.tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput

ExternalCall = Callable[[ToolContext, Json], Awaitable[ToolOutput]]


class ExternalTool(Tool):
    """An external tool runs outside the sandbox, and brings its own schema."""

    def __init__(
        self,
        spec: ToolSpec,
        kind: ToolKind,
        call: ExternalCall,
        check_arguments: Callable[[Json], Json] | None = None,
    ) -> None:
        """Without `check_arguments`, the model's arguments are passed on as they are."""
        super().__init__(self._run, kind, _preview)
        self.name = spec.name
        self.spec = spec
        self._call = call
        self._check_arguments = check_arguments

    def check_arguments(self, arguments: Json) -> Json:
        if self._check_arguments is None:
            return arguments
        return self._check_arguments(arguments)

    def brief_spec(self) -> ToolSpec:
        return self.spec

    async def _run(self, context: ToolContext, /, **arguments: object) -> ToolOutput:
        try:
            output = await self._call(context, arguments)
        except ToolError as error:
            failure = _within_limit(context, ToolOutput(str(error), error.details))
            raise ToolError(failure.text, error.kind, failure.details) from None
        return _within_limit(context, output)


async def _preview(context: ToolContext, /, **arguments: object) -> str:
    return json.dumps(arguments, indent=2, ensure_ascii=False)


def _within_limit(context: ToolContext, output: ToolOutput) -> ToolOutput:
    """Cut a long text as a command's output is cut: keep its two ends, and log all of it."""
    capture = Capture(context.limit, context.logs, context.sandbox.plan.policy.limits.log_bytes)
    capture.add(well_formed(output.text).encode())
    capture.close()
    details = output.details | capture.details()
    return ToolOutput(capture.text() or "(no output)", details, output.images)
