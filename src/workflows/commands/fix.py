"""`repo fix`: from an issue to a tested commit, and the requests that would publish it."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from ...base.errors import ConfigError, RefusedError
from ...base.globs import compile_glob
from ...base.text import count, one_line, visible
from ...core.messages import Json
from ...sandbox.paths import Finder
from ..build_step import BuildStep, build
from ..context import RepoContext, RepoRun
from ..forge.client import Issue
from ..gate.actions import Merge, OpenPull, Push
from ..gate.proposals import Proposal, propose, require_no_doubt
from ..git import BareRepository
from ..quoting import as_data, fenced, inert
from ..report import RunOutcome, RunReport
from ..settings import RepoProject
from ..structured_answers import one_of, open_asker, record, some
from ..testgate import described, run_on_commit, tests_among
from .triage import thread

# Even a new one of these can switch the existing tests off.
_ALWAYS_PROTECTED = ("**/conftest.py", "**/pytest.ini", "**/.pytest.ini", "**/sitecustomize.py")
_MOST_GUARDS = 300  # each is a mount
_AUTOMATION = compile_glob("{.github,.gitea,.forgejo,.circleci,.ci}/**")
_BUILD_FILES = compile_glob(
    "**/{Makefile,pyproject.toml,setup.py,setup.cfg,tox.ini,noxfile.py,package.json,Cargo.toml,"
    "build.rs,go.mod,pom.xml,build.gradle,CMakeLists.txt,*.config.*,*.sh}"
)
_WORDS = 30
_CANDIDATES = 60
_PROMPT = """Fix an issue of this repository with the smallest change that is right.
The existing tests cannot be changed. If you can, add a test in a new file that fails without \
the fix. End with a short account of the cause and the change.

Likely files: {files}

{issue}"""


async def fix(
    desk: RepoContext, project: RepoProject, number: int, merge: bool = False
) -> RunOutcome:
    site, repo = desk.settings.site(project.forge), project.name
    if not project.test:
        raise ConfigError(
            f'a fix must pass tests. Add test = "COMMAND" under [projects."{repo}"] '
            f"in {desk.settings.path}."
        )
    with desk.working(f"fix {repo}#{number}") as work:
        require_no_doubt(desk, site, repo, topic := f"fix {number}")
        async with desk.reader(site) as forge:
            if not (issue := await forge.issue(repo, number)).is_open:
                raise RefusedError(f"#{number} is closed. Reopen it first.")
            shown, branch = await thread(forge, repo, issue), (await forge.repository(repo)).branch
            store = await desk.store(site, repo).create()
            base = await store.fetch(site.remote(repo), forge.token, branch)
        report = RunReport(work, f"{repo}#{number}: {inert(issue.title)}")
        repair = _Repair(work, project, store, base, issue, report)
        with report.even_on_error():
            blocked = await repair.run(shown)
        if blocked:
            return report.blocked(blocked)
        proposals = [one async for one in repair.proposals(branch)][: 3 if merge else 2]
        await work.heed_pause()
        return report.passed(repair.commit, propose(desk, site, repo, topic, proposals))


class _Repair:
    def __init__(
        self,
        work: RepoRun,
        project: RepoProject,
        store: BareRepository,
        base: str,
        issue: Issue,
        report: RunReport,
    ) -> None:
        self._work, self._project, self._store, self._base = work, project, store, base
        self._issue, self._report = issue, report
        self._title = f"Fix #{issue.number}: {inert(issue.title)}"
        self._cautions: list[str] = []
        self._public = ""
        self.commit = base

    async def run(self, shown: Json) -> str:
        """Why it is blocked, if it is."""
        work, project, store, base = self._work, self._project, self._store, self._base
        report, paths = self._report, list(await store.files(base))
        protect = guards(paths, project.protect)
        likely = await self._locate(shown, paths)
        report.add("Likely files", fenced("\n".join(likely) or "none was found"))
        work.desk.tell("Running the tests before the change.")
        before = await run_on_commit(work, project, store.path, base, protect)
        report.add(f"Tests before, on {base}", described(before))

        listed = ", ".join(likely) or "not known"
        prompt = _PROMPT.format(files=listed, issue=as_data("The issue", shown))
        step = BuildStep("repair", prompt, self._title, project.commands, protect)
        self.commit, account, blocked = await build(work, project, store, base, step)
        report.add("The model's own account", account := fenced(account[:4000] or "none"))
        if blocked or self.commit == base:
            return blocked or "The agent changed nothing."
        changed = await store.changed(base, self.commit)
        finders = [Finder(pattern, "/copy") for pattern in protect]
        if touched := [
            path for path in changed if any(f.matches(f"/copy/{path}") for f in finders)
        ]:
            return f"The patch changes protected paths: {one_line(', '.join(touched))}"

        # The agent's own copy may have passed thanks to a file that the commit lacks.
        work.desk.tell("Running the tests on a clean copy of the commit.")
        after = await run_on_commit(work, project, store.path, self.commit, protect)
        report.add(f"Tests after, on a clean copy of {self.commit}", described(after))
        if failed := [outcome for outcome in after if not outcome.passed]:
            return f"On a clean copy of the commit, `{failed[0].command}` {failed[0].verdict}."
        kept = count(len(tests_among(paths)), "existing test file")
        report.add("Protected", f"{kept} could not be changed.")
        self._cautions = [*_cautions(changed, all(outcome.passed for outcome in before))]
        if not (tests_among(paths) or project.protect):
            self._cautions.append("No test was found to protect. Name them in repo.toml: protect.")
        if unseen := await store.binaries(base, self.commit):
            self._cautions.append(f"The diff cannot show: {one_line(visible(', '.join(unseen)))}")
        if self._cautions:
            report.add("Cautions", fenced("\n".join(self._cautions)))
        verdicts = "\n".join(
            f"{old.command}\n  before: {old.verdict}\n  after: {new.verdict}"
            for old, new in zip(before, after, strict=True)
        )
        self._public = (
            f"Fixes #{self._issue.number}\n\nA model wrote this change. Its account:\n\n{account}"
            f"\n\nThe checks, with {kept} unchanged:\n\n{fenced(verdicts)}"
        )
        return ""

    async def proposals(self, base_branch: str) -> AsyncIterator[Proposal]:
        commit, tests = self.commit, self._report.evidence
        branch = f"oarlock/fix-{self._issue.number}-{commit[:8]}"
        self._report.add("The change", fenced(visible(await self._store.diff(self._base, commit))))
        cautions = "".join(f"\n{caution}" for caution in self._cautions)
        yield Proposal(
            Push(commit, branch),
            f"Push the fix for #{self._issue.number} as the new branch {branch}",
            self._report.evidence,
            f"A model's code becomes visible, and CI may run it with its secrets.{cautions}",
            f"Delete the branch {branch}.",
        )
        yield Proposal(
            OpenPull(commit, branch, base_branch, self._title, self._public),
            f"Open a pull request from {branch} into {base_branch}",
            tests,
            "Everyone who watches the repository is notified.",
            "Close the pull request. It stays visible.",
            follows=True,
        )
        method = self._project.merge_method
        merge_summary = f"Merge {branch} into {base_branch}"
        if method:
            merge_summary += f" ({method})"
        yield Proposal(
            Merge(commit, branch, base_branch, method),
            merge_summary,
            self._report.evidence,
            f"High: {base_branch} changes for everyone, and may have moved since the tests ran."
            + cautions,
            "Revert what was merged, and reopen the issue.",
            follows=True,
        )

    async def _locate(self, shown: Json, paths: list[str]) -> list[str]:
        """Rare words of the issue narrow the files down, and the small model chooses."""
        words = re.findall(r"[^\W\d]\w{3,}", f"{shown['title']} {shown['body']}".lower())
        scores = defaultdict[str, float](float)
        for word in list(dict.fromkeys(words))[:_WORDS]:
            named = [path for path in paths if word in path.lower()]
            for found in (named, await self._store.files_with(self._base, word)):
                for path in found:
                    scores[path] += 1 / len(found)
        ranked = sorted(filter(str.isprintable, paths), key=lambda path: -scores[path])
        if not ranked:
            return []
        schema = record(files=some(one_of(*ranked[:_CANDIDATES]), 8))
        prompt = f"Which files most likely need a change?\n\n{as_data('The issue', shown)}"
        async with open_asker(self._work) as asker:
            return list(dict.fromkeys((await asker.judge(prompt, schema))["files"]))


def guards(paths: Sequence[str], own: Sequence[str]) -> list[str]:
    """Each existing test by name, so that new ones fit beside them. Of very many, whole folders."""
    guarded = {*tests_among(paths)}
    if len(guarded) > _MOST_GUARDS:
        guarded = {_top_test_folder(path) for path in guarded}
    names = (re.sub(r"([{}\\])", r"[\\\1]", glob.escape(path)) for path in sorted(guarded))
    return [*(f"./{name}" if name[0] == "~" else name for name in names), *_ALWAYS_PROTECTED, *own]


def _top_test_folder(path: str) -> str:
    parts = path.split("/")
    folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
    return next((folder for folder in folders if tests_among([f"{folder}/x"])), path)


def _cautions(changed: Sequence[str], passed_before: bool) -> Iterator[str]:
    if passed_before and not tests_among(changed):
        yield "The tests passed before too, and none was added: they do not show that it is fixed."
    for pattern, what in ((_AUTOMATION, "the forge's automation"), (_BUILD_FILES, "how tests run")):
        if found := [path for path in changed if pattern.fullmatch(path)]:
            yield f"It may change {what}: {one_line(visible(', '.join(found)))}"
