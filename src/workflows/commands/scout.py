"""`repo scout`: find what exists already. It only reads, and runs none of the code it finds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...base.text import one_line, printable, well_formed
from ..context import RepoContext, RepoRun
from ..forge.client import Forge, Repository
from ..git import BareRepository
from ..quoting import as_data
from ..settings import Site
from ..structured_answers import (
    NoStructuredAnswerError,
    StructuredModel,
    one_of,
    open_asker,
    record,
    some,
    text,
)
from ..testgate import tests_among
from .new import hand_over, require_free

PERMISSIVE = ("MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "0BSD", "Unlicense")
_SCORED = 5
_LEAST_FIT = 3
_EXCERPTS = 6
_EXCERPT_CHARACTERS = 3000
_LARGEST_READ = 500_000
_SOURCE = re.compile(
    r".*\.(py|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|rb|php|cs|swift|sh|lua|exs?|hs|zig|scala)"
)
_LICENCE_FILE = re.compile(r"(un)?licen[cs]e[^/]*|copying[^/]*", re.IGNORECASE)
_SCORE = """A person needs this: {need}

Score a project from its code, each from 0 to 5. `fit`: how much of the need the code itself \
meets, whatever its description claims. `quality`: how clear, careful and tested it is."""


class Filters(NamedTuple):
    licences: Sequence[str] = PERMISSIVE
    language: str | None = None
    days: int = 730

    def objection(self, found: Repository, now: datetime) -> str:
        if not found.licences:
            return "its licence is not known"
        if not {id.lower() for id in found.licences} <= {id.lower() for id in self.licences}:
            return f"its licence is {', '.join(found.licences)}"
        if found.is_archived:
            return "it is archived"
        if (idle := (now - found.active).days) > self.days:
            return f"it has been idle for {idle:,} days"
        if self.language and found.language.lower() != self.language.lower():
            return f"its language is {found.language or 'not known'}"
        return ""


class Candidate(NamedTuple):
    name: str
    url: str
    licence: str
    reason: str
    fit: int | None = None  # None if it was not scored
    quality: int | None = None
    commit: str | None = None


class Scouted(NamedTuple):
    candidates: list[Candidate]  # best first
    folder: str | None  # where the first one is, if it was good enough
    note: str | None


async def scout(
    desk: RepoContext, site: Site, need: str, filters: Filters, out: Path | None
) -> Scouted:
    if not (need := well_formed(need).strip()):
        raise ConfigError("the need is empty. Say in a sentence what you look for.")
    if out:
        require_free(out)
    with desk.working("scout") as work:
        async with desk.reader(site) as forge, open_asker(work) as asker:
            found, now = await _search(asker, forge, need, filters), datetime.now(UTC)
            store = await BareRepository(work.scratch.absolute() / "all.git").create()
            candidates, failures = list[Candidate](), list[NoStructuredAnswerError]()
            for one in found.values():
                listed = Candidate(one.name, one.url, ", ".join(one.licences), "")
                if objection := filters.objection(one, now):
                    listed = listed._replace(reason=objection)
                elif len(failures) + sum(other.fit is not None for other in candidates) >= _SCORED:
                    listed = listed._replace(reason=f"only {_SCORED} are read")
                else:
                    try:
                        listed = await _score(work, asker, forge, store, need, one, listed)
                    except NoStructuredAnswerError as error:  # a stranger's code can derail a model
                        failures.append(error)
                        listed = listed._replace(reason=f"it could not be scored: {error}")
                candidates.append(listed)
        if failures and all(one.fit is None for one in candidates):
            raise failures[0]
        candidates.sort(key=lambda one: (one.fit is None, -(one.fit or 0), -(one.quality or 0)))
        if not candidates or (candidates[0].fit or 0) < _LEAST_FIT:
            return Scouted(candidates, None, None)
        folder = out or Path(candidates[0].name.partition("/")[2].lstrip(".") or "pick")
        note = await _fetch(store, candidates[0], found[candidates[0].name].branch, folder)
        return Scouted(candidates, str(folder), str(note))


async def _search(
    asker: StructuredModel, forge: Forge, need: str, filters: Filters
) -> dict[str, Repository]:
    prompt = f"Give searches of one to three keywords, to find repositories for this need: {need}"
    queries = (await asker.judge(prompt, record(queries=some(text(60), 3, 1))))["queries"]
    narrowed = ""
    if forge.is_github and filters.language:
        narrowed = f' language:"{filters.language.replace(chr(34), "")}"'
    found: dict[str, Repository] = {}
    for query in queries:
        if words := " ".join(re.findall(r"\w[\w.+#-]*", query.lower())):  # no qualifier or operator
            found = found | {one.name: one for one in await forge.search(words + narrowed)}
    return found


async def _score(
    work: RepoRun,
    asker: StructuredModel,
    forge: Forge,
    store: BareRepository,
    need: str,
    found: Repository,
    listed: Candidate,
) -> Candidate:
    work.desk.tell(f"Reading {found.name}.")
    try:
        commit = await store.fetch(forge.site.remote(found.name), forge.token, found.branch, True)
    except OarlockError as error:
        return listed._replace(reason=f"it could not be fetched: {one_line(str(error))}")
    sizes = {path: size for path, size in (await store.files(commit)).items() if path.isprintable()}
    tests, words = set(tests_among(sizes)), set(re.findall(r"\w{4,}", need.lower()))
    sources = [p for p in sizes if _SOURCE.fullmatch(p) and sizes[p] < _LARGEST_READ]
    if not sources:
        return listed._replace(reason="it has no source in a known language")
    sources.sort(key=lambda p: (p in tests, -sum(word in p.lower() for word in words), -sizes[p]))
    excerpts = {
        path: (await store.text("cat-file", "blob", f"{commit}:{path}"))[:_EXCERPT_CHARACTERS]
        for path in sources[:_EXCERPTS]
    }
    shown = {"name": found.name, "description": well_formed(found.description)}
    facts = {"source_files": len(sources), "test_files": len(tests), "excerpts": excerpts}
    schema = record(fit=one_of(*range(6)), quality=one_of(*range(6)), reason=text())
    prompt = f"{_SCORE.format(need=need)}\n\n{as_data('The project', shown | facts)}"
    return listed._replace(commit=commit, **await asker.judge(prompt, schema))


async def _fetch(store: BareRepository, pick: Candidate, branch: str, folder: Path) -> Path:
    """The note lies beside the folder, whose content is a stranger's."""
    assert pick.commit
    require_free(folder)
    require_free(note := folder.with_name(f"{folder.name}.licence.txt"))
    texts = ", ".join(filter(_LICENCE_FILE.fullmatch, await store.files(pick.commit)))
    await hand_over(store, pick.commit, folder, branch)
    lines = (
        f"Source: {pick.url}",
        f"Commit: {pick.commit}",
        f"Licence, as the forge detects it: {pick.licence}",
        f"Its text: {texts or 'no licence file was found'}",
    )
    note.write_text("".join(f"{printable(line)}\n" for line in lines), "utf-8")
    return note
