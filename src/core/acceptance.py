"""What follows when a final answer has been judged."""

from __future__ import annotations

from typing import NamedTuple

from . import records as r
from .signals import VerifyFinished


class AcceptancePolicy(NamedTuple):
    retries: int = 3  # how often an answer is sent back
    grade_only: bool = False  # the model learns nothing of the check
    checked_after: tuple[str, ...] = ()  # the statuses without an answer that get a check too
    expects_json: bool = False  # there is an output schema

    def ruling(self, judged: VerifyFinished, sent_back: int) -> r.AnswerRejected | r.Failed | None:
        """None accepts the answer."""
        may_retry, check = sent_back < self.retries, judged.check
        if judged.misfit and may_retry:
            return r.AnswerRejected(f"{judged.misfit}\nAnswer again, with only JSON that fits.")
        if judged.misfit:
            remedy = "Simplify the schema, or raise --verify-retries."
            return r.Failed(f"{judged.misfit.splitlines()[0]} {remedy}", "output_schema")
        if check is None or check.verified:
            return None
        if check.verified is None:
            return r.Failed(check.evidence, "check")
        if may_retry and not self.grade_only:
            return r.AnswerRejected(
                f"Your answer is not accepted yet: the project's check failed.\n{check.evidence}\n"
                "Mend the cause, then answer again."
            )
        return r.Failed("The check failed. Its verification event has the evidence.", "unverified")
