"""The approvals actor: checks each call before it runs, and takes people's answers."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

import trio

from ..base.errors import RefusedError, SandboxError
from ..base.text import to_json, well_formed
from ..core import records as r
from ..core import signals as s
from ..core.messages import Json, ToolResult
from ..tools.builtin.ask_user import form_of
from ..tools.permission import Permission
from ..tools.registry import ToolRegistry
from ..tools.tool import Tool, ToolContext, ToolError, ToolKind
from .inbox import Ack, Inbox
from .messages import Envelope, deliver


class UserDecision(NamedTuple):
    answer: r.Answered
    receipt: Ack


class ApprovalsActor:
    def __init__(
        self,
        permission: Permission,
        toolbox: ToolRegistry,
        context: ToolContext,
        session: Inbox[Envelope],
    ) -> None:
        self.inbox = Inbox[s.Authorize | UserDecision](1)
        self._permission = permission
        self._toolbox = toolbox
        self._context = context
        self._session = session
        self.hooking = trio.CancelScope()  # a cancelled turn does not wait for a slow hook

    async def run(self) -> NoReturn:
        while True:
            for message in await self.inbox.receive():
                if isinstance(message, UserDecision):
                    await self._pass_on(message)
                else:
                    checked = s.Authorized(message.call, await self._verdict(message))
                    await self._session.send(Envelope(checked))

    async def _pass_on(self, message: UserDecision) -> None:
        try:
            await deliver(self._session, message.answer)
        except RefusedError as refusal:
            message.receipt.settle(refusal)
        message.receipt.settle()

    async def _verdict(self, check: s.Authorize) -> ToolResult | r.Asked | None:
        call = check.call
        try:
            tool, arguments = self._toolbox.prepare(call)
            verdict, reason = self._permission.decide(tool.effect, arguments)
            if verdict == "deny":
                raise ToolError(f"Not run: {reason}.", "denied")
            with trio.CancelScope() as self.hooking:
                await self._toolbox.hooks.before_tool(tool.name, arguments)
            if self.hooking.cancelled_caught:
                raise ToolError("Not run: the turn was cancelled.", "interrupted")
            if tool.effect is ToolKind.ASKS:
                return r.Asked(call.id, call, arguments["question"], fields=form_of(arguments))
            if (
                verdict == "allow"
                or (grant := _grant(tool, arguments, self._permission.isolated)) in check.grants
            ):
                return None
            # A call that cannot work fails here, and no one is asked in vain.
            shown = ""
            if tool.preview:
                shown = await tool.preview(self._context._replace(call_id=call.id), **arguments)
        except (ToolError, SandboxError) as error:
            if isinstance(error, SandboxError):  # no later call would fare better
                self._session.flag(Envelope(s.Stop("failed", r.Failed(str(error), error.kind))))
            return ToolResult(call.id, call.name, well_formed(str(error)), error.kind)
        return r.Asked(call.id, call, well_formed(shown), reason, grant)


def _grant(tool: Tool, arguments: Json, isolated: bool) -> str:
    """A yes for the session covers the same command, changes to the same file, or a whole tool."""
    if tool.effect is ToolKind.ACTS:
        return to_json(["tool", tool.name])
    if tool.effect is ToolKind.CHANGES:
        return to_json(["delete" if tool.name == "delete" else "change", arguments["path"]])
    return to_json([tool.name, arguments["command"], bool(arguments.get("network")), isolated])
