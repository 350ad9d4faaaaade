"""This module decides what follows once a final answer has been verified."""

from __future__ import annotations

from typing import NamedTuple

from . import records as r
from .inputs import VerifyFinished


class AcceptancePolicy(NamedTuple):
    """This says how a session with a check or an output schema treats its final answers."""

    retries: int = 3  # how often an answer is sent back
    grade_only: bool = False  # the model learns nothing of the check
    checked_after: tuple[r.TurnStatus, ...] = ()  # a turn that ends so is checked without an answer
    expects_json: bool = False  # there is an output schema

    def objection_to(
        self, outcome: VerifyFinished, rejected_answers: int
    ) -> r.AnswerRejected | r.Failed | None:
        """Return the record that sends an answer back or fails the turn, or None to accept it."""
        may_retry = rejected_answers < self.retries
        if outcome.misfit and may_retry:
            return r.AnswerRejected(f"{outcome.misfit}\nAnswer again, with only JSON that fits.")
        if outcome.misfit:
            cause = outcome.misfit.splitlines()[0]
            remedy = "Simplify the schema, or raise --verify-retries."
            return r.Failed(f"{cause} {remedy}", "output_schema")

        check = outcome.check
        if check is None or check.verified:
            return None
        if check.verified is None:  # it could not run, which another answer would not change
            return r.Failed(check.evidence, "check")
        if may_retry and not self.grade_only:
            return r.AnswerRejected(
                f"Your answer is not accepted yet: the project's check failed.\n{check.evidence}\n"
                "Fix the cause, then answer again."
            )
        return r.Failed("The check failed. Its verification event has the evidence.", "unverified")
