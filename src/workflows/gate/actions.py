"""Each kind of outward write: what it is, what would stand in its way, and how to tell it was made.

Their names and fields are stored. None of this can write: that is carrier.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from attrs import frozen

from ..forge.client import Forge
from ..git import BareRepository


class ActionTarget(NamedTuple):
    forge: Forge
    repo: str
    store: BareRepository

    @property
    def remote(self) -> str:
        return self.forge.site.remote(self.repo)

    def page(self, path: str) -> str:
        return f"{self.forge.site.url}/{self.repo}/{path}".rstrip("/")

    async def head(self, branch: str) -> str | None:
        return await self.store.remote_head(self.remote, self.forge.token, branch)


@frozen
class Action:
    async def obstacle(self, target: ActionTarget) -> str:
        """Why what was asked no longer fits the forge, if it does not."""
        return ""

    async def look_up(self, target: ActionTarget) -> str | None:
        """Its address, if the forge shows that it was made."""
        raise NotImplementedError


@frozen
class OnIssue(Action):
    issue: int
    issue_digest: str  # of the text that was judged

    async def obstacle(self, target: ActionTarget) -> str:
        issue = await target.forge.issue(target.repo, self.issue)
        if issue.digest != self.issue_digest:
            return f"#{self.issue} was edited after it was judged"
        return "" if issue.is_open else f"#{self.issue} is closed"


@frozen
class Comment(OnIssue):
    body: str  # ends with a random mark, so that no other comment is taken for it

    async def look_up(self, target: ActionTarget) -> str | None:
        mark, comments = self.body.split("\n")[-1], target.forge.comments(target.repo, self.issue)
        return next((url for text, url in await comments if mark in text), None)


@frozen
class Label(OnIssue):
    labels: list[str]

    async def obstacle(self, target: ActionTarget) -> str:
        if obstacle := await super().obstacle(target):
            return obstacle
        known = await target.forge.labels(target.repo)
        present = (await target.forge.issue(target.repo, self.issue)).labels
        for label in self.labels:
            if label not in known:  # GitHub would create it
                return f"the label {label!r} no longer exists"
            if rival := rival_of(label, present, known):
                return f"the label {label!r} would remove {rival!r}"
        return ""

    async def look_up(self, target: ActionTarget) -> str | None:
        issue = await target.forge.issue(target.repo, self.issue)
        return target.page(f"issues/{self.issue}") if {*self.labels} <= {*issue.labels} else None


def rival_of(label: str, others: Iterable[str], scopes: Mapping[str, str]) -> str | None:
    """The one among `others` that an issue would lose by getting `label`."""
    scope = scopes[label]
    return next(
        (one for one in others if scope and one != label and scopes.get(one) == scope), None
    )


@frozen
class Close(OnIssue):
    async def look_up(self, target: ActionTarget) -> str | None:
        issue = await target.forge.issue(target.repo, self.issue)
        return None if issue.is_open else target.page(f"issues/{self.issue}")


@frozen
class Push(Action):
    commit: str
    branch: str

    async def look_up(self, target: ActionTarget) -> str | None:
        return target.page("") if await target.head(self.branch) == self.commit else None


@frozen
class OpenPull(Action):
    commit: str
    branch: str
    base: str
    title: str
    body: str

    async def obstacle(self, target: ActionTarget) -> str:
        is_same = await target.head(self.branch) == self.commit
        return "" if is_same else f"{self.branch} is no longer at the commit that was tested"

    async def look_up(self, target: ActionTarget) -> str | None:
        pull = await target.forge.pull_from(target.repo, self.branch)
        return pull.url if pull else None


@frozen
class Merge(Action):
    commit: str
    branch: str
    base: str
    method: str | None = None  # None stands for the first that the repository allows

    async def obstacle(self, target: ActionTarget) -> str:
        pull = await target.forge.pull_from(target.repo, self.branch)
        if not (pull and pull.is_open):
            return f"no pull request from {self.branch} is open"
        is_same = (pull.commit, pull.base) == (self.commit, self.base)
        return "" if is_same else f"#{pull.number} has another commit or base than was tested"

    async def look_up(self, target: ActionTarget) -> str | None:
        pull = await target.forge.pull_from(target.repo, self.branch)
        return pull.url if pull and pull.is_merged else None


@frozen
class CreateRepository(Action):
    description: str
    private: bool

    async def obstacle(self, target: ActionTarget) -> str:
        found = await target.forge.find_repository(target.repo)
        return f"{target.repo} exists already" if found else ""

    async def look_up(self, target: ActionTarget) -> str | None:
        found = await target.forge.find_repository(target.repo)
        # Someone else made a public one, and the push that follows must not go there.
        return found.url if found and (found.is_private or not self.private) else None


KINDS: dict[str, type[Action]] = {
    "comment": Comment,
    "label": Label,
    "close": Close,
    "push": Push,
    "pull_request": OpenPull,
    "merge": Merge,
    "repository": CreateRepository,
}
