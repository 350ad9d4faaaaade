"""`repo scout` finds projects that meet a need. It only reads, and runs none of their code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...base.text import one_line, printable, well_formed
from ...core.messages import Json
from ..context import RepoContext, RepoRun
from ..forge.client import Forge, Repository
from ..git import BareRepository
from ..quoting import as_data
from ..settings import Site
from ..structured_answers import (
    NoStructuredAnswerError,
    StructuredModel,
    array_schema,
    enum_schema,
    object_schema,
    open_structured_model,
    text_schema,
)
from ..testgate import is_test_file, tests_among
from .new import check_out_whole, require_free

PERMISSIVE_LICENCES = (
    "MIT",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "0BSD",
    "Unlicense",
)
_MAX_SCORED = 5
_MIN_FIT = 3
_MAX_EXCERPTS = 6
_EXCERPT_CHARACTERS = 3000
_MAX_SOURCE_BYTES = 500_000
_SOURCE_FILE = re.compile(
    r".*\.(py|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|rb|php|cs|swift|sh|lua|exs?|hs|zig|scala)"
)
_LICENCE_FILE = re.compile(r"(un)?licen[cs]e[^/]*|copying[^/]*", re.IGNORECASE)
_KEYWORD = re.compile(r"\w[\w.+#-]*")  # in lower case, this is never a qualifier or an operator

_QUERIES_PROMPT = (
    "Give searches of one to three keywords, to find repositories for this need: {need}"
)
_QUERIES_SCHEMA = object_schema(queries=array_schema(text_schema(60), min_items=1, max_items=3))
_SCORE_PROMPT = """A person needs this: {need}

Score a project from its code, each from 0 to 5. `fit`: how much of the need the code itself \
meets, whatever its description claims. `quality`: how clear, careful and tested it is."""
_GRADE_SCHEMA = enum_schema(0, 1, 2, 3, 4, 5)
_SCORE_SCHEMA = object_schema(fit=_GRADE_SCHEMA, quality=_GRADE_SCHEMA, reason=text_schema())


class Filters(NamedTuple):
    """A repository must pass these before a model reads it."""

    licences: Sequence[str] = PERMISSIVE_LICENCES
    language: str | None = None
    max_idle_days: int = 730

    def objection(self, repository: Repository, now: datetime) -> str | None:
        """Return why a repository is ruled out, or None if it passes."""
        if not repository.licences:
            return "its licence is not known"
        allowed = {licence.lower() for licence in self.licences}
        if any(licence.lower() not in allowed for licence in repository.licences):
            return f"its licence is {', '.join(repository.licences)}"
        if repository.is_archived:
            return "it is archived"
        idle_days = (now - repository.last_active).days
        if idle_days > self.max_idle_days:
            return f"it has been idle for {idle_days:,} days"
        if self.language and repository.language.lower() != self.language.lower():
            return f"its language is {repository.language or 'not known'}"
        return None


class Candidate(NamedTuple):
    """This is a repository that a search found. Its fields are keys of `--json`."""

    name: str
    url: str
    licence: str
    reason: str  # for its scores, or for having none
    fit: int | None = None  # None if it was not scored
    quality: int | None = None
    commit: str | None = None


class Scouted(NamedTuple):
    """This is the result of scouting. The best candidate is checked out if it fits well enough."""

    candidates: list[Candidate]  # best first
    folder: str | None  # where the best one is
    note: str | None  # the path of the note on its source and licence


async def scout(
    context: RepoContext, site: Site, need: str, filters: Filters, out: Path | None
) -> Scouted:
    need = well_formed(need).strip()
    if not need:
        raise ConfigError("the need is empty. Say in a sentence what you look for.")
    if out:
        require_free(out)
    with context.recorded_run("scout") as run:
        async with context.open_reader(site) as forge, open_structured_model(run) as model:
            repositories = await _search(model, forge, need, filters)
            store = await BareRepository(run.scratch.absolute() / "all.git").create()
            scorer = _CandidateScorer(run, model=model, forge=forge, store=store, need=need)
            candidates = await scorer.score_all(repositories.values(), filters)
        if scorer.failures and all(candidate.fit is None for candidate in candidates):
            raise scorer.failures[0]

        candidates.sort(key=_rank, reverse=True)
        if not candidates or (candidates[0].fit or 0) < _MIN_FIT:
            return Scouted(candidates, folder=None, note=None)
        best = candidates[0]
        folder = out or _default_folder(best)
        note = await _check_out_with_note(store, best, repositories[best.name].branch, folder)
        return Scouted(candidates, folder=str(folder), note=str(note))


async def _search(
    model: StructuredModel, forge: Forge, need: str, filters: Filters
) -> dict[str, Repository]:
    """Run the searches that the model suggests, and return the repositories by name."""
    answer = await model.ask_small(_QUERIES_PROMPT.format(need=need), _QUERIES_SCHEMA)
    qualifier = ""
    if forge.is_github and filters.language:
        language = filters.language.replace('"', "")
        qualifier = f' language:"{language}"'
    repositories = {}
    for query in answer["queries"]:
        keywords = " ".join(_KEYWORD.findall(query.lower()))
        if not keywords:
            continue
        for repository in await forge.search(keywords + qualifier):
            repositories[repository.name] = repository
    return repositories


class _CandidateScorer:
    """This fetches repositories into `store`, and has the model score excerpts of their code."""

    def __init__(
        self,
        run: RepoRun,
        *,
        model: StructuredModel,
        forge: Forge,
        store: BareRepository,
        need: str,
    ) -> None:
        self._run = run
        self._model = model
        self._forge = forge
        self._store = store
        self._need = need
        self._times_asked = 0
        self.failures: list[NoStructuredAnswerError] = []

    async def score_all(
        self, repositories: Iterable[Repository], filters: Filters
    ) -> list[Candidate]:
        now = datetime.now(UTC)
        candidates = []
        for repository in repositories:
            objection = filters.objection(repository, now)
            if objection:
                candidates.append(_candidate(repository, objection))
            elif self._times_asked >= _MAX_SCORED:
                candidates.append(_candidate(repository, f"only {_MAX_SCORED} are read"))
            else:
                candidates.append(await self._score(repository))
        return candidates

    async def _score(self, repository: Repository) -> Candidate:
        self._run.context.notify(f"Reading {repository.name}.")
        try:
            url = self._forge.site.remote(repository.name)
            commit = await self._store.fetch(
                url, self._forge.token, repository.branch, shallow=True
            )
        except OarlockError as error:
            return _candidate(repository, f"it could not be fetched: {one_line(str(error))}")
        sample = await self._sample_code(repository, commit)
        if sample is None:
            return _candidate(repository, "it has no source in a known language")

        prompt = f"{_SCORE_PROMPT.format(need=self._need)}\n\n{as_data('The project', sample)}"
        self._times_asked += 1
        try:
            answer = await self._model.ask_small(prompt, _SCORE_SCHEMA)
        except NoStructuredAnswerError as error:  # a stranger's code can derail a model
            self.failures.append(error)
            return _candidate(repository, f"it could not be scored: {error}")
        candidate = _candidate(repository, answer["reason"])
        return candidate._replace(fit=answer["fit"], quality=answer["quality"], commit=commit)

    async def _sample_code(self, repository: Repository, commit: str) -> Json | None:
        """Return what the model is shown of a repository, or None if it has no source files."""
        all_sizes = await self._store.file_sizes(commit)
        sizes = {path: size for path, size in all_sizes.items() if path.isprintable()}
        sources = _sources_by_relevance(sizes, self._need)
        if not sources:
            return None
        excerpts = {}
        for path in sources[:_MAX_EXCERPTS]:
            text = await self._store.read_text(commit, path)
            excerpts[path] = text[:_EXCERPT_CHARACTERS]
        return {
            "name": repository.name,
            "description": well_formed(repository.description),
            "source_files": len(sources),
            "test_files": len(tests_among(sizes)),
            "excerpts": excerpts,
        }


def _candidate(repository: Repository, reason: str) -> Candidate:
    licence = ", ".join(repository.licences)
    return Candidate(repository.name, repository.url, licence=licence, reason=reason)


def _sources_by_relevance(sizes: Mapping[str, int], need: str) -> list[str]:
    """Sort the source files: tests last, then by the need's words in the path, then by size."""
    words = set(re.findall(r"\w{4,}", need.lower()))

    def relevance(path: str) -> tuple[bool, int, int]:
        words_in_path = [word for word in words if word in path.lower()]
        return (not is_test_file(path), len(words_in_path), sizes[path])

    sources = [
        path
        for path, size in sizes.items()
        if _SOURCE_FILE.fullmatch(path) and size < _MAX_SOURCE_BYTES
    ]
    return sorted(sources, key=relevance, reverse=True)


def _rank(candidate: Candidate) -> tuple[bool, int, int]:
    is_scored = candidate.fit is not None
    return (is_scored, candidate.fit or 0, candidate.quality or 0)


def _default_folder(candidate: Candidate) -> Path:
    """Return a folder named after the repository, but never a hidden one."""
    name = candidate.name.partition("/")[2]
    return Path(name.lstrip(".") or "pick")


async def _check_out_with_note(
    store: BareRepository, candidate: Candidate, branch: str, folder: Path
) -> Path:
    """Check a candidate out, and return the path of a note on its source and licence.

    The note lies beside the folder, because what is inside the folder is a stranger's.
    """
    assert candidate.commit
    require_free(folder)
    note = folder.with_name(f"{folder.name}.licence.txt")
    require_free(note)
    paths = await store.file_sizes(candidate.commit)
    licence_files = ", ".join(path for path in paths if _LICENCE_FILE.fullmatch(path))
    await check_out_whole(store, candidate.commit, folder, branch)
    lines = (
        f"Source: {candidate.url}",
        f"Commit: {candidate.commit}",
        f"Licence, as the forge detects it: {candidate.licence}",
        f"Its text: {licence_files or 'no licence file was found'}",
    )
    note.write_text("".join(f"{printable(line)}\n" for line in lines), "utf-8")
    return note
