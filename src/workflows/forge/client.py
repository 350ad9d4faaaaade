"""Reading from GitHub and Gitea, whose APIs differ little. All writes are in carrier.py."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from ...base.errors import ConfigError
from ...base.text import to_json, well_formed
from ...core.messages import Json
from ..settings import Site, require_repo
from .http import Api, ApiError

_HEADERS = {
    "github": {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"},
    "gitea": {"accept": "application/json"},
}
_SEARCH_RESULTS = 30


class Issue(NamedTuple):
    """Anyone may have written its text."""

    number: int
    title: str
    body: str
    labels: tuple[str, ...]
    is_open: bool

    @classmethod
    def of(cls, data: Json) -> Issue:
        labels = (one if isinstance(one, str) else one["name"] for one in data["labels"] or ())
        title, body = well_formed(data["title"]), well_formed(data.get("body") or "")
        return cls(int(data["number"]), title, body, tuple(labels), data["state"] == "open")

    @property
    def digest(self) -> str:
        return hashlib.sha256(to_json([self.title, self.body]).encode()).hexdigest()


class Pull(NamedTuple):
    number: int
    url: str
    commit: str
    base: str
    is_open: bool
    is_merged: bool

    @classmethod
    def of(cls, data: Json) -> Pull:
        head, base, state = data["head"]["sha"], data["base"]["ref"], data["state"]
        merged = bool(data.get("merged_at"))
        return cls(int(data["number"]), data["html_url"], head, base, state == "open", merged)


class Repository(NamedTuple):
    name: str
    url: str
    branch: str
    description: str
    language: str
    licences: tuple[str, ...]  # SPDX ids
    active: datetime
    is_archived: bool
    is_private: bool

    @classmethod
    def of(cls, data: Json) -> Repository:
        licences = data.get("licenses") or [(data.get("license") or {}).get("spdx_id")]
        return cls(
            data["full_name"],
            data["html_url"],
            data["default_branch"],
            data.get("description") or "",
            data.get("language") or "",
            tuple(id for id in licences if id and id != "NOASSERTION"),
            datetime.fromisoformat(data.get("pushed_at") or data["updated_at"]),
            bool(data.get("archived")),
            bool(data.get("private")),
        )


class Forge:
    """Each method raises RemoteError."""

    def __init__(self, site: Site, token: str | None, tell: Callable[[str], None]) -> None:
        self.site, self.token = site, token
        self.api = Api(site.api, token, _HEADERS[site.kind], tell)
        self.is_github = site.kind == "github"

    async def aclose(self) -> None:
        await self.api.aclose()

    async def repository(self, repo: str) -> Repository:
        with self.reading():
            return Repository.of(await self.api.get(path_of(repo)))

    async def find_repository(self, repo: str) -> Repository | None:
        try:
            return await self.repository(repo)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def issue(self, repo: str, number: int) -> Issue:
        with self.reading():
            data = await self.api.get(f"{path_of(repo)}/issues/{number}")
            if data.get("pull_request") is not None:
                raise ConfigError(f"#{number} is a pull request. Give the number of an issue.")
            return Issue.of(data)

    async def open_issues(self, repo: str) -> list[Issue]:
        """Oldest first."""
        with self.reading():
            listed = self._each(f"{path_of(repo)}/issues", state="open")
            found = [Issue.of(one) async for one in listed if one.get("pull_request") is None]
        return sorted({issue.number: issue for issue in found}.values())  # pages can shift

    async def comments(self, repo: str, number: int) -> list[tuple[str, str]]:
        """The text and the address of each."""
        with self.reading():
            listed = self._each(f"{path_of(repo)}/issues/{number}/comments")
            return [(well_formed(one.get("body") or ""), one["html_url"]) async for one in listed]

    async def labels(self, repo: str) -> dict[str, str]:
        """Each with its scope, if on Gitea it takes the place of the others of that scope."""
        with self.reading():
            return {
                one["name"]: one["name"].rpartition("/")[0] if one.get("exclusive") else ""
                async for one in self._each(f"{path_of(repo)}/labels")
            }

    async def pull_from(self, repo: str, branch: str) -> Pull | None:
        """The first from the repository's own branch. A fork may have one of that name."""
        label = f"{repo.partition('/')[0]}:{branch}" if self.is_github else branch
        narrowed = {"head": label} if self.is_github else {}

        def is_ours(head: Json) -> bool:
            source = (head.get("repo") or {}).get("full_name", "")
            return bool((source.lower(), head["label"].lower()) == (repo.lower(), label.lower()))

        with self.reading():
            listed = self._each(f"{path_of(repo)}/pulls", state="all", **narrowed)
            return min([Pull.of(one) async for one in listed if is_ours(one["head"])], default=None)

    async def search(self, words: str) -> list[Repository]:
        with self.reading():
            if self.is_github:
                found = await self.api.get(
                    "/search/repositories", q=words, per_page=_SEARCH_RESULTS
                )
                return [Repository.of(one) for one in found["items"]]
            any_of = ",".join(words.split())  # without commas, Gitea looks for the very phrase
            found = await self.api.get(
                "/repos/search", q=any_of, includeDesc="true", limit=_SEARCH_RESULTS
            )
            return [Repository.of(one) for one in found["data"]]

    def _each(self, path: str, **query: Any) -> AsyncIterator[Json]:
        return self.api.each(path, **query, **{"per_page" if self.is_github else "limit": 100})

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ApiError(
                f"{self.site.url} does not answer as {self.site.kind} does ({error!r:.80}). "
                "Check the forge's kind and URL.",
                in_doubt=True,
            ) from None


def path_of(repo: str) -> str:
    return f"/repos/{require_repo(repo)}"
