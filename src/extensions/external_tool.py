"""A tool that is not ours: it runs outside the sandbox, and brings its own schema."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

from ..base.text import well_formed
from ..core.messages import Json
from ..core.model import ToolSpec
from ..tools.capture import Capture
from ..tools.tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput

Call = Callable[[ToolContext, Json], Awaitable[ToolOutput]]


class ExternalTool(Tool):
    def __init__(
        self,
        spec: ToolSpec,
        effect: ToolKind,
        call: Call,
        check: Callable[[Json], Json] = lambda arguments: arguments,
    ) -> None:
        async def run(context: ToolContext, /, **arguments: object) -> ToolOutput:
            try:
                return await _fitted(context, await call(context, arguments))
            except ToolError as error:
                text, details, _ = await _fitted(context, ToolOutput(str(error), error.details))
                raise ToolError(text, error.kind, details) from None

        async def preview(context: ToolContext, /, **arguments: object) -> str:
            return json.dumps(arguments, indent=2, ensure_ascii=False)

        super().__init__(run, effect, preview)
        self.name, self.spec, self._check = spec.name, spec, check

    def checked(self, arguments: Json) -> Json:
        return self._check(arguments)

    def brief_spec(self) -> ToolSpec:
        return self.spec


async def _fitted(context: ToolContext, output: ToolOutput) -> ToolOutput:
    """As for a command: the two ends of a long text, and the whole in a log."""
    capture = Capture(context.limit, context.logs, context.sandbox.plan.policy.limits.log_bytes)
    capture.add(well_formed(output.text).encode())
    capture.close()
    log = str(capture.log_path) if capture.log_path else None
    details = output.details | {"truncated": capture.truncated, "log_path": log}
    return ToolOutput(capture.text() or "(no output)", details, output.images)
