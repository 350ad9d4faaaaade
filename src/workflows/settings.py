"""repo.toml. Only the user's own is read: an agent can change a project's files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from attrs import Factory, evolve, field, frozen

from ..base.errors import ConfigError, require_choice, suggest
from ..base.folders import Folders
from ..base.proxy import is_loopback
from ..base.tomlfile import Key, TomlFile
from ..config.settings import url_fault
from ..sandbox.paths import within
from ..sandbox.policy.definition import BUILT_IN

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_WORD = r"(?!\.\.?(?:/|$))(?!-)[A-Za-z0-9_.-]{1,100}"
_REPO = re.compile(f"{_WORD}/{_WORD}")
_INTERNAL = {"internal": True}


@frozen
class Site:
    """A forge, and where it is."""

    kind: Literal["github", "gitea"]
    url: str
    name: str = field(default="", metadata=_INTERNAL)

    @property
    def api(self) -> str:
        if self.kind == "gitea":
            return f"{self.url}/api/v1"
        is_public = urlsplit(self.url).hostname == "github.com"
        return "https://api.github.com" if is_public else f"{self.url}/api/v3"

    def remote(self, repo: str) -> str:
        return f"{self.url}/{require_repo(repo)}.git"


@frozen
class RepoProject:
    forge: str = ""
    folder: str | None = None
    test: str | None = None
    acceptance: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    setup: str | None = None
    setup_policy: str | None = None
    policy: str = "default"
    merge_method: Literal["merge", "squash", "rebase"] | None = None
    name: str = field(default="", metadata=_INTERNAL)

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.test, *self.acceptance)))


@frozen
class Embeddings:
    api: Literal["local", "openai", "ollama"] = "local"
    model: str = LOCAL_MODEL
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    thresholds: dict[str, float] = Factory(dict)  # by model


@frozen
class RepoSettings:
    small_model: str | None = None
    strong_model: str | None = None
    forges: dict[str, Site] = Factory(dict)
    projects: dict[str, RepoProject] = Factory(dict)
    embeddings: Embeddings = Factory(Embeddings)
    path: Path = field(default=Path(), metadata=_INTERNAL)

    def site(self, name: str | None) -> Site:
        if not self.forges:
            raise ConfigError(f"no forge is set up. Add [forges.NAME] to {self.path}.")
        if not name and len(self.forges) > 1:
            raise ConfigError(f"there are several forges. Name one of {', '.join(self.forges)}.")
        require_choice("forge", name := name or next(iter(self.forges)), self.forges)
        return self.forges[name]

    def project(self, name: str | None, workspace: str) -> RepoProject:
        """The one that is named, else the one whose folder this is, else the only one."""
        if not self.projects:
            raise ConfigError(f'no project is set up. Add [projects."OWNER/NAME"] to {self.path}.')
        if name:
            require_choice("project", name, self.projects)
            return self.projects[name]
        if here := self.project_at(workspace):
            return here
        if len(self.projects) > 1:
            raise ConfigError(f"say which project. Add --repo: {', '.join(self.projects)}.")
        return next(iter(self.projects.values()))

    def project_at(self, workspace: str) -> RepoProject | None:
        around = [p for p in self.projects.values() if p.folder and within(workspace, p.folder)]
        return max(around, key=lambda project: len(project.folder or ""), default=None)


def settings_path(folders: Folders) -> Path:
    return folders.config / "repo.toml"


def load_repo_settings(folders: Folders) -> RepoSettings:
    """Raises ConfigError."""
    if not os.path.lexists(path := settings_path(folders)):
        return RepoSettings(path=path)
    read = (file := TomlFile(path)).structure(RepoSettings)
    for key, problem in _faults(read):
        raise file.error(key, problem)

    def policy(name: str) -> str:
        return name if name in BUILT_IN else str(file.beside(name))

    forges = {n: evolve(site, name=n, url=site.url.rstrip("/")) for n, site in read.forges.items()}
    projects = {
        name: evolve(
            project,
            name=name,
            forge=project.forge or next(iter(forges)),
            folder=project.folder and os.path.realpath(file.beside(project.folder)),
            policy=policy(project.policy),
            setup_policy=project.setup_policy and policy(project.setup_policy),
        )
        for name, project in read.projects.items()
    }
    return evolve(read, forges=forges, projects=projects, path=path)


def _faults(settings: RepoSettings) -> Iterator[tuple[Key, str]]:
    for name, site in settings.forges.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            yield ("forges", name), "this cannot name a forge; use letters, digits, - and _"
        if problem := _address_fault(site.url, has_secret=True):
            yield ("forges", name, "url"), problem
    for name, project in settings.projects.items():
        if not _REPO.fullmatch(name):
            yield ("projects", name), "this is not a repository; write OWNER/NAME"
        if not settings.forges:
            yield ("projects", name), "there is no forge for it; add [forges.NAME]"
        if project.forge not in settings.forges and (project.forge or len(settings.forges) > 1):
            remedy = suggest(project.forge, settings.forges)
            yield ("projects", name, "forge"), f"it must name a forge; {remedy}"
        for key in ("test", "setup", "acceptance", "protect"):
            value = getattr(project, key)
            for text in [value] if isinstance(value, str) else value or ():
                if not text.strip() or "\0" in text:
                    yield ("projects", name, key), "an entry is empty; fill it in or remove it"
    embeddings = settings.embeddings
    if embeddings.api == "local":
        if embeddings.url:
            yield ("embeddings", "url"), 'a local model has none; set api = "openai" or "ollama"'
    elif embeddings.model == LOCAL_MODEL or not embeddings.url:
        yield ("embeddings", "api"), "an endpoint needs url and model; add them"
    elif problem := _address_fault(embeddings.url, bool(embeddings.api_key)):
        yield ("embeddings", "url"), problem
    for model, threshold in embeddings.thresholds.items():
        if not 0 < threshold <= 1:
            yield ("embeddings", "thresholds", model), "write a cosine above 0, and at most 1"


def _address_fault(url: str, has_secret: bool) -> str:
    if url_fault(url) or not url.isascii() or {"@", "?", "#"} & set(url):
        return "write a URL with no login or query, such as https://git.example.com"
    if has_secret and urlsplit(url).scheme == "http" and not is_loopback(url):
        return "http would show the token to the network; use https"
    return ""


def require_repo(name: str) -> str:
    if not _REPO.fullmatch(name):
        raise ConfigError(f"{name!r:.80} is not a repository. Write OWNER/NAME.")
    return name
