"""The `repo` commands that need no model: login, ledger, check, rescue, manifest and compare."""

from __future__ import annotations

import os
import sys
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from ....base.errors import ConfigError, OarlockError
from ....base.text import count, visible
from ...output.console import complain, say, say_json, say_table, write
from ...parsing import Json, Workspace
from .common import Repo, drop_typed_ahead, has_person, open_desk, pick, wait_for

if TYPE_CHECKING:
    from ....workflows.context import RepoContext

_EXIT_BY_TRIAL = {"clean": 0, "incomplete": 5, "fault": 1}
_MAX_TOKEN_BYTES = 16_384

Skip = Annotated[
    list[str] | None, Option("--skip", metavar="GLOB", help="Leave these paths out; repeatable.")
]


def login(
    context: Context,
    forge: Annotated[str, Argument(metavar="FORGE", help="Its name in repo.toml.")],
    to_write: Annotated[bool, Option("--write", help="The token for approved requests.")] = False,
) -> None:
    """Store a forge's read or write token. It is typed at a terminal, else read from stdin."""
    from ....workflows.forge.tokens import Role, store_token
    from ...questions import ask_secret

    role: Role = "write" if to_write else "read"
    with open_desk() as desk:
        if context.args or forge not in desk.settings.forges:  # not quoted: it may be the token
            names = ", ".join(desk.settings.forges) or "none yet"
            raise ConfigError(
                f"give only a forge from {desk.settings.path} ({names}). Type or pipe the token."
            )
        site = desk.settings.site(forge)
        if os.isatty(0):
            token = ask_secret(f"The {role} token for {site.url} (not shown)")
        elif len(data := sys.stdin.buffer.read(_MAX_TOKEN_BYTES)) < _MAX_TOKEN_BYTES:
            token = data.decode("utf-8-sig", errors="replace")
        else:
            raise ConfigError("stdin has far more than a token. Pipe the token alone.")
        store_token(desk.folders, site, role, token)
    say(f"Stored the {role} token for {site.url}.")


def ledger(
    since: Annotated[str | None, Option(metavar="DATE", help="The trial's first day.")] = None,
    as_json: Json = False,
) -> int:
    """Runs, decisions and writes by day. Exit 0: seven clean days. 5: not yet. 1: a fault."""
    from ....workflows.commands.ledger import ledger

    today = datetime.now(UTC).date()
    try:
        if (first := date.fromisoformat(since) if since else None) and first > today:
            raise ValueError
    except ValueError:
        raise ConfigError(f"--since is {since!r}. Write a day up to today, like {today}.") from None
    with open_desk() as desk:
        days, trial, verdict = ledger(desk, today, first)
    if as_json:
        say_json({"trial": trial, "verdict": verdict, "days": [day._asdict() for day in days]})
    else:
        head = ("DAY (UTC)", "RUNS", "APPROVED", "REJECTED", "WRITES", "FAULTS")
        say_table([head, *((*map(str, day[:-1]), str(len(day.faults))) for day in days)])
        say("".join(f"\n{day.day}: {fault}" for day in days for fault in day.faults))
        say(verdict)
    return _EXIT_BY_TRIAL[trial]


def check(
    run: Annotated[
        bool, Option("--run", help="Run the acceptance commands, on a sandboxed copy.")
    ] = False,
    repo: Repo = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> int:
    """Check the set-up, and list the acceptance commands. Exit 1: a problem."""
    from ...settings import workspace_at

    folder = workspace_at(workspace)
    with open_desk() as desk:
        findings = _diagnose(desk, folder, as_json)
        commands = _acceptance(desk, repo, folder, run)
    problems = sum(finding["status"] == "problem" for finding in findings)
    failed = sum(one["passed"] is False for one in commands)
    if as_json:
        say_json({"ok": not (problems or failed), "findings": findings, "acceptance": commands})
        return int(bool(problems or failed))
    for one in commands:
        status = {None: "listed", True: "ok", False: "FAILED"}[one["passed"]]
        say(f"{status:9}{'acceptance':15}{one['repo']}: {one['command']}")
        if one["passed"] is False:
            say("\n".join(" " * 24 + line for line in one["output"].split("\n")))
    say(f"\n{count(problems, 'problem')}" + f", {count(failed, 'failed command')}" * run)
    return int(bool(problems or failed))


def _diagnose(desk: RepoContext, folder: str, as_json: bool) -> list[dict[str, Any]]:
    from ....doctor.findings import DoctorContext
    from ....doctor.repo import diagnose
    from ..setup.doctor import _print

    found = []
    for name, finding in diagnose(desk, DoctorContext(desk.folders, folder)):
        found.append({"check": name} | finding._asdict())
        if not as_json:
            _print(name, finding)
    return found


def _acceptance(
    desk: RepoContext, repo: str | None, folder: str, run: bool
) -> list[dict[str, Any]]:
    unrun = dict.fromkeys(("passed", "exit_code", "output"))
    try:
        project = desk.settings.project(repo, folder)
    except ConfigError:
        if repo or run:
            raise
        return []
    if not run:
        return [{"repo": project.name, "command": one} | unrun for one in project.commands]
    if not project.commands:
        raise ConfigError(f"{project.name} has no command. Add test to {desk.settings.path}.")

    from ....workflows.testgate import GateTestResult, run_on_commit, run_on_folder

    async def outcomes() -> list[GateTestResult]:
        with desk.working(f"check {project.name}") as work:
            if project.folder:
                return await run_on_folder(work, project, project.folder)
            async with desk.reader(site := desk.settings.site(project.forge)) as forge:
                branch = (await forge.repository(project.name)).branch
                store = await desk.store(site, project.name).create()
                commit = await store.fetch(site.remote(project.name), forge.token, branch)
            return await run_on_commit(work, project, store.path, commit)

    return [{"repo": project.name, "passed": o.passed} | o._asdict() for o in wait_for(outcomes)]


def rescue(
    chosen: Annotated[
        str | None, Option("--mend", metavar="MEND", help="Say yes to this one, and do no more.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Pause running work, diagnose as `check` does, and offer mends. Exit 5: some are left."""
    from ....workflows.commands import rescue

    with open_desk() as desk:

        def mend(id: str) -> str:
            return wait_for(lambda: rescue.mend(desk, id))

        if chosen:
            say_json({"done": mend(chosen)}) if as_json else say(mend(chosen))
            return 0
        paused = rescue.pause_all(desk)
        for run in () if as_json else paused:
            say(f"Paused `{run.command}` ({run.id}).")
        findings = _diagnose(desk, "/", as_json)
        for offer in list(rescue.mends(desk)) if has_person(as_json) else ():
            if offer not in rescue.mends(desk):  # an earlier mend took it along
                continue
            drop_typed_ahead()
            if pick(f"{offer.text}?", "yes", "no") == "yes":
                try:
                    say(mend(offer.id))
                except OarlockError as error:  # the later ones let paused runs go on
                    complain(str(error))
        left = list(rescue.mends(desk))
        if has_person(as_json):
            findings = _diagnose(desk, "/", as_json=True)
    if as_json:
        offers = [offer._asdict() for offer in left]
        say_json({"paused": [run.id for run in paused], "findings": findings, "mends": offers})
    else:
        offered = "".join(f"\n{o.text}:\n  oarlock repo rescue --mend {o.id}" for o in left)
        say(offered or "\nNo mend is on offer.")
    return 5 if left else int(any(finding["status"] == "problem" for finding in findings))


def manifest(skip: Skip = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Print the sha256 of each file that is not ignored."""
    from ....workflows.commands.manifest import Tree, dumps
    from ...settings import workspace_at

    files = Tree(folder := workspace_at(workspace), folder, skip or ()).manifest()
    lines = [dumps(files)] if as_json else [f"{d}  {_name(path)}" for path, d in files.items()]
    write(1, "".join(f"{line}\n" for line in lines).encode())


def compare(
    copy: Annotated[str, Argument(metavar="COPY", help="A folder.")],
    stored: Annotated[
        str | None,
        Option("--manifest", metavar="FILE", help="From `manifest --json`, for the workspace."),
    ] = None,
    skip: Skip = None,
    inside: Annotated[bool, Option("--inside", hidden=True)] = False,  # for the agent's tool
    workspace: Workspace = None,
    as_json: Json = False,
) -> int:
    """Compare a copy with the workspace. Exit 1: a file is missing or changed."""
    from ....sandbox.paths import within
    from ....workflows.commands.manifest import Tree, compare, load
    from ...settings import workspace_at

    folder = workspace_at(workspace)
    other = Tree(copy, folder, skip or ())
    if inside and not within(other.folder, folder):
        raise ConfigError(f"{copy} is outside the workspace. Name a folder in it.")
    wanted = load(stored) if stored else Tree(folder, folder, skip or ()).manifest()
    if not stored and other.folder != folder and within(other.folder, folder):  # no part of itself
        wanted = {p: d for p, d in wanted.items() if not within(f"{folder}/{p}", other.folder)}
    found = compare(wanted, other)
    differs = bool(found.missing or found.changed)
    if as_json:
        say_json({"ok": not differs} | found._asdict())
        return int(differs)
    kinds = {"extra": found.extra, "MISSING": found.missing, "CHANGED": found.changed}
    for kind, paths in kinds.items():
        for path in paths:
            say(f"{kind:9}{_name(path)}")
    totals = "".join(f", {len(paths):,} {kind.lower()}" for kind, paths in kinds.items())
    say(f"The copy {'differs' if differs else 'matches'}: {found.same:,} the same{totals}.")
    return int(differs)


def _name(path: str) -> str:
    return visible(path).replace("\n", "\\n")
