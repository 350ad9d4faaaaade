"""The two ways to a verdict: the runtime's, on a final answer, and the model's, by a tool."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ..base.errors import ConfigError
from ..core import records as r
from ..core.acceptance import AcceptancePolicy
from ..core.inputs import VerifyFinished
from ..tools.tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput
from .check_runner import CheckRunner

if TYPE_CHECKING:
    from .answer_schema import AnswerSchema

_INSTRUCTION = (
    "A check that you cannot see decides whether the work is done. It runs when you give your "
    "final answer, and whenever you call verify_project."
)


class AnswerVerifier:
    def __init__(
        self,
        verifier: CheckRunner | None,
        schema: AnswerSchema | None,
        acceptance: AcceptancePolicy,
    ) -> None:
        self.acceptance = acceptance
        self._verifier = verifier
        self._schema = schema
        self.tools: list[Tool] = []
        self.instructions = [schema.instruction] if schema else []
        if verifier and not verifier.check.grade_only:
            self.tools.append(_tool(verifier))
            self.instructions.append(_INSTRUCTION)

    async def __call__(self, answer: str | None) -> VerifyFinished:
        if self._schema and answer is not None:
            try:
                answer, misfit = await trio.to_thread.run_sync(self._schema.read, answer)
            except ConfigError as error:
                return VerifyFinished(check=r.Verified(None, str(error)))
            if misfit:
                return VerifyFinished(misfit)
        return VerifyFinished(
            check=await self._verifier.run() if self._verifier else None, answer=answer
        )


def _tool(verifier: CheckRunner) -> Tool:
    async def verify_project(context: ToolContext) -> ToolOutput:
        """Run the check that decides whether the work is done. It ends your background jobs and
        empties /tmp."""
        if context.has_running_subagents():
            raise ToolError("Subagents are still changing the files. Wait for them, or stop them.")
        record = await verifier.run()
        await context.record(evolve(record, final=False))
        details = {"exit_code": record.exit_code}
        if record.verified:
            return ToolOutput(f"The check passed.\n{record.evidence}".strip(), details)
        if record.verified is None:
            raise ToolError(record.evidence, "check")
        raise ToolError(f"The check failed.\n{record.evidence}".strip(), "unverified", details)

    return Tool(verify_project, ToolKind.VERIFIES)
