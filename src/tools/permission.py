"""The one place that decides what needs a yes. What is possible at all is the sandbox's matter."""

from __future__ import annotations

from typing import NamedTuple

from ..core.messages import Json
from ..sandbox.policy.definition import Policy
from ..sandbox.policy.rules import Decision, judge_command
from .tool import WRITING, ToolKind


class Permission(NamedTuple):
    mode: str
    isolated: bool
    online: bool
    unsafe_no_ask: bool
    policy: Policy

    def decide(self, effect: ToolKind, arguments: Json) -> Decision:
        if effect is ToolKind.EXECUTES:
            return self._command(arguments["command"], bool(arguments.get("network")))
        if effect in WRITING and self.mode == "read-only":
            return Decision("deny", "this run is read-only")
        if effect is ToolKind.ACTS and self.mode != "allow":
            return Decision("ask", "it runs outside the sandbox")
        return (
            Decision("ask")
            if effect is ToolKind.ASKS
            else self._by_mode(effect is ToolKind.CHANGES)
        )

    def _command(self, command: str, wants_network: bool) -> Decision:
        rule = judge_command(self.policy, command)
        if rule.verdict == "deny" or (rule.verdict == "unclear" and self.mode == "allow"):
            return Decision("deny", rule.reason)
        if not self.isolated and self.mode == "read-only":
            return Decision("deny", "this run is read-only, and no sandbox holds a command to that")
        widens = wants_network and not self.online
        if self.mode == "allow":
            reason = "the policy sets the network, and this mode asks no one"
            return Decision("deny", reason) if widens else Decision("allow")
        reasons = [rule.reason] * (rule.verdict in ("ask", "unclear"))
        reasons += ["it wants the host's network"] * widens
        reasons += ["there is no sandbox"] * (not self.isolated and not self.unsafe_no_ask)
        if reasons:
            return Decision("ask", "; ".join(reasons))
        return self._by_mode(rule.verdict != "allow")

    def _by_mode(self, may_ask: bool) -> Decision:
        asks = may_ask and self.mode == "ask"
        return Decision("ask", "the permission mode is ask") if asks else Decision("allow")
