"""This module offers a sandbox to plain tests, which do not use Trio."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.threaded import Caller
from ..sandbox.api import Completed, Sandbox
from ..sandbox.report.policy_test import try_command


class SandboxUnderTest:
    """This is what the `oarlock_sandbox` fixture gives. It closes with the test."""

    def __init__(self, sandbox: Sandbox, call: Caller) -> None:
        self._sandbox = sandbox
        self._call = call

    def run(self, command: str | Sequence[str], *, timeout: float | None = None) -> Completed:
        """Run a command to its end, as `Sandbox.run` does."""
        return self._call(self._sandbox.run, command, timeout=timeout)

    def assert_allowed(self, command: str) -> None:
        """The command must succeed."""
        self._expect("allowed", command)

    def assert_denied(self, command: str) -> None:
        """The command must fail, and not for a missing program or a syntax error."""
        self._expect("denied", command)

    def _expect(self, wanted: str, command: str) -> None:
        outcome, detail = self._call(try_command, self._sandbox._warm, command)
        if outcome != wanted:
            raise AssertionError(f"{command!r} should be {wanted}; found {outcome}: {detail}")
