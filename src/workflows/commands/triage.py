"""`repo triage`. A model picks among fixed choices, and code turns them into requests."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...base.errors import RefusedError
from ...base.text import one_line
from ...core.messages import Json
from ..context import RepoContext, RepoRun
from ..embeddings import embed, threshold
from ..forge.client import Forge, Issue
from ..gate.actions import Close, Comment, Label, rival_of
from ..gate.proposals import Proposal, propose, require_no_doubt
from ..quoting import as_data, plain
from ..settings import RepoProject
from ..structured_answers import (
    NoStructuredAnswerError,
    StructuredModel,
    one_of,
    open_asker,
    record,
    some,
    text,
)

KINDS = ("bug", "feature", "question", "documentation", "invalid")
_SHOWN = 6000  # characters of an issue
_SHOWN_BRIEFLY = 1500
_COMMENTS = 5
_CANDIDATES = 3
_FAILURES = 5  # in a row: by then the fault lies with the model, not with an issue
_PROMPT = """Triage an issue of {repo}.
- route: "fix" if it can be worked on as it is, "ask" if facts are missing, and "close" if it is \
spam, off topic or a duplicate.
- labels: those of the repository's that fit.
- questions: for "ask", what its author must answer.
- duplicate_of: the number of a similar issue if that is about the very same thing, else null.
- reason: one polite sentence."""


class Likeness(NamedTuple):
    issue: Issue
    cosine: float


class Triaged(NamedTuple):
    number: int
    title: str
    kind: str | None = None
    route: str | None = None
    labels: Sequence[str] = ()
    duplicate_of: int | None = None  # the first issue of its cluster
    reason: str = ""
    requests: Sequence[str] = ()
    error: str | None = None


async def triage(
    desk: RepoContext, project: RepoProject, number: int | None, duplicates: bool = True
) -> list[Triaged]:
    """With no `number`, each open issue that is new or was edited since it was last judged."""
    site, repo = desk.settings.site(project.forge), project.name
    with desk.working(f"triage {repo}{f'#{number}' if number else ''}") as work:
        async with desk.reader(site) as forge:
            if number and not (one := await forge.issue(repo, number)).is_open:
                raise RefusedError(f"#{number} is closed. Reopen it first.")
            issues = await forge.open_issues(repo) if duplicates or not number else []
            run = _Triage(work, forge, repo, await forge.labels(repo))
            wanted = [one] if number else [issue for issue in issues if run.is_new(issue)]
            alike = await similar(desk, wanted, issues) if duplicates else {}
            async with open_asker(work) as asker:
                done: list[Triaged] = []
                for issue in wanted:
                    done.append(await run.one(asker, issue, alike.get(issue.number, [])))
                    if sum(bool(last.error) for last in done[-_FAILURES:]) == _FAILURES:
                        desk.tell(f"{_FAILURES} issues in a row failed, so the rest are left.")
                        break
        if any(triaged.error for triaged in done):
            work.outcome = "failed"
        return done


async def similar(
    desk: RepoContext, wanted: Sequence[Issue], issues: Sequence[Issue]
) -> dict[int, list[Likeness]]:
    """For each of `wanted`, the older issues that reach the threshold, nearest first."""
    least = threshold(desk.settings)
    newest = max((issue.number for issue in wanted), default=0)
    every = {issue.number: issue for issue in (*issues, *wanted) if issue.number <= newest}
    if len(every) < 2:
        return {}
    texts = [f"{issue.title}\n{issue.body}"[:_SHOWN_BRIEFLY] for issue in every.values()]
    vectors = dict(zip(every, await embed(desk, texts), strict=True))

    def nearest(number: int) -> list[Likeness]:
        found = (
            Likeness(every[other], sum(map(operator.mul, vectors[number], vector)))
            for other, vector in vectors.items()
            if other < number
        )
        near = (likeness for likeness in found if likeness.cosine >= least)
        return sorted(near, key=lambda likeness: -likeness.cosine)[:_CANDIDATES]

    return {issue.number: nearest(issue.number) for issue in wanted}


async def thread(forge: Forge, repo: str, issue: Issue) -> Json:
    """What a model is shown of an issue."""
    comments = (await forge.comments(repo, issue.number))[-_COMMENTS:]
    shown = {"number": issue.number, "title": issue.title, "body": issue.body[:_SHOWN]}
    return shown | {"last_comments": [text[:_SHOWN_BRIEFLY] for text, _ in comments]}


class _Triage:
    def __init__(self, work: RepoRun, forge: Forge, repo: str, labels: dict[str, str]) -> None:
        self._work, self._desk, self._forge, self._repo = work, work.desk, forge, repo
        self._labels = labels

    def is_new(self, issue: Issue) -> bool:
        return self._last(issue.number).get("digest") != issue.digest

    async def one(self, asker: StructuredModel, issue: Issue, alike: list[Likeness]) -> Triaged:
        """One issue's failure spares the others."""
        self._desk.tell(f"Judging #{issue.number}: {one_line(issue.title, 70)}")
        site, topic = self._forge.site, f"triage {issue.number}"
        try:
            require_no_doubt(self._desk, site, self._repo, topic)
            answer = await self._judge(asker, issue, alike)
        except (NoStructuredAnswerError, RefusedError) as error:
            return Triaged(issue.number, issue.title, error=str(error))
        evidence = (
            f"#{issue.number}, {one_line(issue.title)!r}, was judged to be of the kind "
            f"{answer['kind']}. The model's reason: {one_line(answer['reason'], 500)}"
        )
        route, first = answer["route"], None
        for other, cosine in (one for one in alike if one.issue.number == answer["duplicate_of"]):
            route, first = "close", self._first_of(other.number)
            evidence += (
                f"\nIts cosine with #{other.number}, {one_line(other.title)!r}, is {cosine:.2f} by "
                f"{self._desk.settings.embeddings.model}, whose threshold is "
                f"{threshold(self._desk.settings)}."
            )
            if first != other.number:
                evidence += f"\n#{other.number} was itself judged a duplicate of #{first}."
        labels: list[str] = []
        for label in answer["labels"]:
            present = (*issue.labels, *labels)
            if label not in present and not rival_of(label, present, self._labels):
                labels.append(label)
        judged = (answer["kind"], route, labels, first, answer["reason"])
        triaged = Triaged(issue.number, issue.title, *judged)
        proposals = [*_proposals(issue, triaged, answer["questions"], evidence)]
        await self._work.heed_pause()
        with self._desk.book.transaction():
            requests = propose(self._desk, site, self._repo, topic, proposals)
            kept = {"digest": issue.digest, "duplicate_of": first}
            kept["closing"] = requests[-1].id if first else None
            self._desk.book.keep_note(self._key(issue.number), kept)
        return triaged._replace(requests=[request.id for request in requests])

    async def _judge(self, asker: StructuredModel, issue: Issue, alike: list[Likeness]) -> Json:
        schema = record(
            kind=one_of(*KINDS),
            route=one_of("fix", "ask", "close"),
            labels=some(one_of(*self._labels), 5) if self._labels else some({}, 0),
            questions=some(text(), 5),
            duplicate_of=one_of(None, *(one.issue.number for one in alike)),
            reason=text(),
        )
        schema["if"] = {"properties": {"route": one_of("ask")}}
        schema["then"] = {"properties": {"questions": {"minItems": 1}}}
        others = [
            {"number": other.number, "title": other.title, "body": other.body[:_SHOWN_BRIEFLY]}
            for other, _ in alike
        ]
        shown = {"issue": await thread(self._forge, self._repo, issue), "similar_issues": others}
        prompt = f"{_PROMPT.format(repo=self._repo)}\n\n{as_data('The issue', shown)}"
        return await asker.judge(prompt, schema)

    def _first_of(self, number: int) -> int:
        """Of its cluster. A person who declined to close it has taken it out of that."""
        closing = (last := self._last(number)).get("closing")
        stands = closing and self._desk.book.request(closing).state not in ("rejected", "void")
        return int(last["duplicate_of"]) if stands else number

    def _key(self, number: int) -> str:
        return f"triage {self._forge.site.remote(self._repo)} {number}"

    def _last(self, number: int) -> Json:
        return self._desk.book.note(self._key(number)) or {}


def _proposals(
    issue: Issue, triaged: Triaged, questions: list[str], evidence: str
) -> Iterator[Proposal]:
    number, on = issue.number, (issue.number, issue.digest)

    def comment(summary: str, body: str) -> Proposal:
        return Proposal(
            Comment(*on, f"{body}\n\n<!-- oarlock {os.urandom(8).hex()} -->"),
            summary,
            evidence,
            "Everyone who follows the issue is notified, in the token owner's name.",
            "Delete the comment. Notifications cannot be recalled.",
        )

    if triaged.labels:
        yield Proposal(
            Label(*on, list(triaged.labels)),
            f"Label #{number}: {', '.join(triaged.labels)}",
            evidence,
            "Low, unless a label starts one of the repository's automations.",
            "Remove the labels.",
        )
    if triaged.route == "ask":
        listed = "".join(f"\n- {plain(question)}" for question in questions)
        yield comment(f"Ask the author of #{number}", f"To go on, we need to know:\n{listed}")
    if triaged.route == "close":
        first = triaged.duplicate_of
        why = f"Duplicate of #{first}" if first else f"Closing this: {plain(triaged.reason)}"
        yield comment(f"Say on #{number} why it is closed", why)
        yield Proposal(
            Close(*on),
            f"Close #{number}" + f" as a duplicate of #{first}" * bool(first),
            evidence,
            "If the judgement is wrong, a real report is lost from view.",
            "Reopen the issue.",
            follows=True,
        )
