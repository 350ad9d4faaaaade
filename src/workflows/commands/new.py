"""`repo new`: from a spec to a project, with a commit for each stage."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...base.errors import ConfigError, OarlockError
from ...base.text import one_line, unified_diff, visible
from ...workspace.fs import built_in_place_of
from ..build_step import BuildStep, build
from ..context import RepoContext, RepoRun
from ..gate.actions import CreateRepository, Push
from ..gate.proposals import Proposal, propose, require_no_doubt
from ..git import BareRepository
from ..quoting import fenced
from ..report import RunOutcome, RunReport
from ..settings import RepoProject, Site
from ..spec import Spec
from ..testgate import described, run_on_commit, tests_among

_SPEC_FILE = "spec.toml"
_BRANCH = "main"
_STAGES = {
    "skeleton": "Lay out the project: its folders, build files, .gitignore and a short README.md. "
    "Implement nothing yet.",
    "implementation": "Implement every requirement, so that the acceptance checks pass.",
    "tests": "Write tests of every requirement, which the spec's test command runs. Mend what "
    "they find.",
}


class ProjectDestination(NamedTuple):
    """Where a new project is to be published."""

    site: Site
    repo: str
    private: bool


def require_free(folder: Path) -> None:
    if os.path.lexists(folder):
        raise ConfigError(f"{folder} exists, and is not overwritten. Choose another --out.")


async def hand_over(store: BareRepository, commit: str, folder: Path, branch: str) -> None:
    try:
        with built_in_place_of(folder.absolute()) as draft:
            await store.check_out(commit, draft, branch)
            draft.chmod(draft.joinpath(".git").stat().st_mode)  # as the umask has it
    except OSError as error:
        raise OarlockError(
            f"cannot make {folder}: {error.strerror}. The commit {commit} is in {store.path}."
        ) from None


async def new(
    desk: RepoContext,
    spec: Spec,
    folder: Path,
    home: ProjectDestination | None,
    setup_policy: str | None = None,
) -> RunOutcome:
    require_free(folder)
    with desk.working(f"new {spec.name}") as work:
        store = BareRepository(work.folder.absolute() / "project.git")
        if home:
            require_no_doubt(desk, home.site, home.repo, "new")
            async with desk.reader(home.site) as forge:
                if await forge.find_repository(home.repo):
                    raise ConfigError(f"{home.repo} exists already. Choose another --publish.")
            store = desk.store(home.site, home.repo)
        checks = tuple(check.run for check in spec.checks)
        project = RepoProject(
            test=spec.test, acceptance=checks, setup=spec.setup, setup_policy=setup_policy
        )
        report = RunReport(work, spec.name)
        with report.even_on_error():
            commit, blocked = await _build(work, project, await store.create(), spec, report)
        if blocked:
            return report.blocked(blocked)
        await hand_over(store, commit, folder, _BRANCH)
        if not home:
            return report.passed(commit, [])
        proposals = _proposals(spec, home, commit, report, await store.history(commit))
        await work.heed_pause()
        return report.passed(commit, propose(desk, home.site, home.repo, "new", [*proposals]))


async def _build(
    work: RepoRun, project: RepoProject, store: BareRepository, spec: Spec, report: RunReport
) -> tuple[str, str]:
    """The last commit, and why it is blocked, if it is."""
    text = spec.as_toml()
    patch = unified_diff("", text, "/dev/null", f"b/{_SPEC_FILE}")
    commit = await store.commit(None, patch.encode(), "Add the spec")
    checks = {"implementation": project.acceptance, "tests": project.commands}
    for stage, task in _STAGES.items():
        prompt = f"{task}\n\nThe spec, which is also in {_SPEC_FILE}:\n\n{text}"
        step = BuildStep(stage, prompt, f"Add the {stage}", checks.get(stage, ()), [_SPEC_FILE])
        # Before the skeleton, there is nothing that setup could install from.
        terms = RepoProject() if stage == "skeleton" else project
        commit, account, blocked = await build(work, terms, store, commit, step)
        report.add(f"The {stage}, in the model's words", fenced(account[:4000] or "none"))
        report.add("Built so far", fenced(f"{commit} in {store.path}"))
        if blocked:
            return commit, blocked
    if not tests_among(await store.files(commit)):
        return commit, "No test was written, so the test command proves nothing."
    outcomes = await run_on_commit(work, project, store.path, commit, [_SPEC_FILE])
    report.add(f"Tests and acceptance checks, on a clean copy of {commit}", described(outcomes))
    for failed in (outcome for outcome in outcomes if not outcome.passed):
        return commit, f"On a clean copy of the commit, `{failed.command}` {failed.verdict}."
    return commit, ""


def _proposals(
    spec: Spec, home: ProjectDestination, commit: str, report: RunReport, history: str
) -> Iterator[Proposal]:
    seen_by = "those whom you let in" if home.private else "everyone"
    yield Proposal(
        CreateRepository(one_line(spec.summary, 255), home.private),
        f"Create the {'private' if home.private else 'public'} repository {home.repo}",
        report.evidence,
        f"The name is taken, and the repository is visible to {seen_by}.",
        "Delete the repository.",
    )
    yield Proposal(
        Push(commit, _BRANCH),
        f"Push {spec.name} to {_BRANCH} of {home.repo}",
        f"{report.evidence}\n\n## The commits\n\n{fenced(visible(history))}",
        f"A model's code, with its history, becomes visible to {seen_by}, and CI may run it.",
        "Delete the repository. Copies that others made stay.",
        follows=True,
    )
