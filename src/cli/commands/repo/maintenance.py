"""This module declares the `oarlock repo` commands that need no model. `main` registers them."""

from __future__ import annotations

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from ....base.errors import ConfigError, OarlockError
from ....base.text import count, visible
from ...output.console import (
    EXIT_BY_STATUS,
    EXIT_FAILED,
    STDOUT,
    exit_status_for,
    print_json,
    print_line,
    print_notice,
    print_table,
    write,
)
from ...parsing import AsJson, Workspace, argument, option, switch
from ...questions import ask_one_of, discard_typed_ahead, read_secret
from .common import RepoName, is_at_terminal, open_context, run_async

if TYPE_CHECKING:
    from ....workflows.commands.manifest import ManifestDiff
    from ....workflows.context import RepoContext

_EXIT_WAITING = EXIT_BY_STATUS["waiting"]
_EXIT_BY_TRIAL = {"clean": 0, "incomplete": _EXIT_WAITING, "fault": EXIT_FAILED}

SkipGlobs = Annotated[
    list[str] | None, option("GLOB", "Leave these paths out; repeatable.", "--skip")
]


def login(
    command_line: Context,
    forge: Annotated[str, argument("FORGE", "Its name in repo.toml.")],
    for_writing: Annotated[bool, switch("--write", "The token for approved requests.")] = False,
) -> None:
    """Store a forge's read or write token. It is typed at a terminal, else read from stdin."""
    from ....workflows.forge.tokens import Role, store_token

    role: Role = "write" if for_writing else "read"
    with open_context() as context:
        settings = context.settings
        if command_line.args or forge not in settings.forges:
            # The wrong word is not quoted, because it may be the token.
            names = ", ".join(settings.forges) or "none yet"
            raise ConfigError(
                f"give only a forge from {settings.path} ({names}). Type or pipe the token."
            )
        site = settings.site(forge)
        token = read_secret(f"The {role} token for {site.url} (not shown)", noun="token")
        store_token(context.folders, site, role, token)
    print_line(f"Stored the {role} token for {site.url}.")


def ledger(
    since: Annotated[str | None, option("DATE", "The trial's first day.")] = None,
    as_json: AsJson = False,
) -> int:
    """Runs, decisions and writes by day. Exit 0: seven clean days. 5: not yet. 1: a fault."""
    from ....workflows.commands.ledger import ledger

    today = datetime.now(UTC).date()
    first_day = _parse_since(since, today)
    with open_context() as context:
        days, trial, verdict = ledger(context, today, first_day)
    if as_json:
        print_json({"trial": trial, "verdict": verdict, "days": [day._asdict() for day in days]})
        return _EXIT_BY_TRIAL[trial]

    rows = [["DAY (UTC)", "RUNS", "APPROVED", "REJECTED", "WRITES", "FAULTS"]]
    for *cells, faults in days:
        rows.append([*map(str, cells), str(len(faults))])
    print_table(rows)
    print_line("")
    for day in days:
        for fault in day.faults:
            print_line(f"{day.day}: {fault}")
    print_line(verdict)
    return _EXIT_BY_TRIAL[trial]


def _parse_since(text: str | None, today: date) -> date | None:
    if not text:
        return None
    problem = f"--since is {text!r}. Write a day up to today, like {today}."
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise ConfigError(problem) from None
    if day > today:
        raise ConfigError(problem)
    return day


def check(
    run: Annotated[
        bool, switch("--run", "Run the acceptance commands, on a sandboxed copy.")
    ] = False,
    repo: RepoName = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> int:
    """Check the set-up, and list the acceptance commands. Exit 1: a problem."""
    from ....workflows.commands.acceptance import list_acceptance, run_acceptance
    from ...output.findings import count_findings
    from ...settings import resolve_workspace

    folder = resolve_workspace(workspace)
    with open_context() as context:
        findings = _diagnose(context, quiet=as_json)
        if run:
            project = context.settings.project(repo, folder)
            commands = run_async(lambda: run_acceptance(context, project))
        else:
            commands = list_acceptance(context, repo, folder)
    problems = count_findings(findings, "problem")
    failed = [command for command in commands if command["passed"] is False]
    is_ok = not problems and not failed

    if as_json:
        print_json({"ok": is_ok, "findings": findings, "acceptance": commands})
    else:
        for command in commands:
            _print_acceptance(command)
        totals = count(problems, "problem")
        if run:
            totals += f", {count(len(failed), 'failed command')}"
        print_line(f"\n{totals}")
    return exit_status_for(is_ok)


def _print_acceptance(command: dict[str, Any]) -> None:
    from ...output.findings import print_entry

    title = f"{command['repo']}: {command['command']}"
    if command["passed"] is None:
        print_entry("listed", "acceptance", [title])
    elif command["passed"]:
        print_entry("ok", "acceptance", [title])
    else:
        print_entry("FAILED", "acceptance", [title, *command["output"].split("\n")])


def _diagnose(context: RepoContext, quiet: bool) -> list[dict[str, Any]]:
    from ....doctor.repo import diagnose
    from ...output.findings import collect_findings

    return collect_findings(diagnose(context), quiet)


def rescue(
    repair_id: Annotated[
        str | None, option("MEND", "Approve this repair, and do no more.", "--mend")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Pause running work, diagnose as `check` does, and offer repairs. Exit 5: some are left."""
    from ....workflows.commands import rescue
    from ...output.findings import count_findings

    if repair_id:
        _repair_one(repair_id, as_json)
        return 0
    with open_context() as context:
        paused = rescue.pause_all(context)
        if not as_json:
            for run in paused:
                print_line(f"Paused `{run.command}` ({run.id}).")
        findings = _diagnose(context, quiet=as_json)
        if not as_json and is_at_terminal():
            _offer_repairs(context)
            findings = _diagnose(context, quiet=True)
        repairs = list(rescue.offered_repairs(context))

    if as_json:
        paused_ids = [run.id for run in paused]
        offers = [repair._asdict() for repair in repairs]
        print_json({"paused": paused_ids, "findings": findings, "mends": offers})
    elif repairs:
        print_line("")
        for repair in repairs:
            print_line(f"{repair.text}:\n  oarlock repo rescue --mend {repair.id}")
    else:
        print_line("\nThere is no repair to offer.")
    if repairs:
        return _EXIT_WAITING
    return exit_status_for(count_findings(findings, "problem") == 0)


def _repair_one(repair_id: str, as_json: bool) -> None:
    with open_context() as context:
        result = _carry_out_repair(context, repair_id)
    if as_json:
        print_json({"done": result})
    else:
        print_line(result)


def _offer_repairs(context: RepoContext) -> None:
    from ....workflows.commands import rescue

    for repair in list(rescue.offered_repairs(context)):
        if repair not in rescue.offered_repairs(context):  # an earlier repair has made it needless
            continue
        discard_typed_ahead()
        if ask_one_of(f"{repair.text}?", "yes", "no") != "yes":
            continue
        try:
            print_line(_carry_out_repair(context, repair.id))
        except OarlockError as error:  # the later repairs must still be offered: they resume runs
            print_notice(str(error))


def _carry_out_repair(context: RepoContext, repair_id: str) -> str:
    from ....workflows.commands import rescue

    return run_async(lambda: rescue.apply_repair(context, repair_id))


def manifest(skip: SkipGlobs = None, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Print the sha256 of each file that is not ignored."""
    from ....workflows.commands.manifest import ProjectFolder, dumps
    from ...settings import resolve_workspace

    folder = resolve_workspace(workspace)
    digests = ProjectFolder(folder, folder, skip or ()).manifest()
    if as_json:
        text = dumps(digests) + "\n"
    else:
        text = "".join(f"{digest}  {_shown_path(path)}\n" for path, digest in digests.items())
    write(STDOUT, text.encode())


def compare(
    copy: Annotated[str, argument("COPY", "A folder.")],
    manifest_file: Annotated[
        str | None, option("FILE", "From `manifest --json`, for the workspace.", "--manifest")
    ] = None,
    skip: SkipGlobs = None,
    inside: Annotated[bool, Option("--inside", hidden=True)] = False,  # the agent's tool passes it
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> int:
    """Compare a copy with the workspace. Exit 1: a file is missing or changed."""
    from ....workflows.commands.compare import compare_copy
    from ...settings import resolve_workspace

    folder = resolve_workspace(workspace)
    diff = compare_copy(
        copy, folder, manifest_file=manifest_file, skip=skip or (), must_be_inside=inside
    )
    matches = not diff.missing and not diff.changed
    if as_json:
        print_json({"ok": matches} | diff._asdict())
    else:
        _print_diff(diff, matches)
    return exit_status_for(matches)


def _print_diff(diff: ManifestDiff, matches: bool) -> None:
    paths_by_kind = {"extra": diff.extra, "MISSING": diff.missing, "CHANGED": diff.changed}
    totals = [f"{diff.same:,} the same"]
    for kind, paths in paths_by_kind.items():
        totals.append(f"{len(paths):,} {kind.lower()}")
        for path in paths:
            print_line(f"{kind:9}{_shown_path(path)}")
    verdict = "matches" if matches else "differs"
    print_line(f"The copy {verdict}: {', '.join(totals)}.")


def _shown_path(path: str) -> str:
    return visible(path).replace("\n", "\\n")
