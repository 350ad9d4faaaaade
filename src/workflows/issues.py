"""This module prepares issues for a model: their text, and the older issues that resemble them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base.errors import RefusedError
from ..core.messages import Json
from .context import RepoContext
from .embeddings import cosine, duplicate_threshold, embed
from .forge.client import Forge, Issue

EXCERPT_CHARACTERS = 1500
_BODY_CHARACTERS = 6000
_MAX_COMMENTS = 5
_MAX_SIMILAR = 3


class SimilarIssue(NamedTuple):
    issue: Issue
    cosine: float


async def fetch_open_issue(forge: Forge, repo: str, number: int) -> Issue:
    """Return an issue, or raise RefusedError if it is closed."""
    issue = await forge.issue(repo, number)
    if not issue.is_open:
        raise RefusedError(f"#{number} is closed. Reopen it first.")
    return issue


async def fetch_thread(forge: Forge, repo: str, issue: Issue) -> Json:
    """Return what a model is shown of an issue and its latest comments."""
    comments = await forge.comments(repo, issue.number)
    latest = comments[-_MAX_COMMENTS:]
    return {
        "number": issue.number,
        "title": issue.title,
        "body": issue.body[:_BODY_CHARACTERS],
        "last_comments": [comment.body[:EXCERPT_CHARACTERS] for comment in latest],
    }


async def find_similar(
    context: RepoContext, wanted: Sequence[Issue], others: Sequence[Issue]
) -> dict[int, list[SimilarIssue]]:
    """Return, for each of `wanted`, the older issues that reach the threshold, nearest first."""
    min_cosine = duplicate_threshold(context.settings)
    newest = max((issue.number for issue in wanted), default=0)
    issues = {issue.number: issue for issue in (*others, *wanted) if issue.number <= newest}
    if len(issues) < 2:
        return {}
    texts = [f"{issue.title}\n{issue.body}"[:EXCERPT_CHARACTERS] for issue in issues.values()]
    vectors = dict(zip(issues, await embed(context, texts), strict=True))

    def nearest_to(number: int) -> list[SimilarIssue]:
        older = [
            SimilarIssue(other, cosine(vectors[number], vectors[other.number]))
            for other in issues.values()
            if other.number < number
        ]
        near = [similar for similar in older if similar.cosine >= min_cosine]
        near.sort(key=lambda similar: similar.cosine, reverse=True)
        return near[:_MAX_SIMILAR]

    return {issue.number: nearest_to(issue.number) for issue in wanted}
