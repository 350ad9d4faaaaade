"""`oarlock repo`: its commands, and those of them that put a model to work."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ....base.errors import ConfigError, require_choice
from ....base.text import one_line
from ...output.console import EXIT_BY_STATUS, say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from . import gate, maintenance
from .common import ForgeName, Repo, has_person, open_desk, pick, wait_for

if TYPE_CHECKING:
    from ....workflows.context import RepoContext
    from ....workflows.report import RunOutcome
    from ....workflows.settings import RepoProject

_ANSWERS = ("yes", "no", "enough")
_LAST_ISSUE = 2**31

app = new_app("Triage, fix and start repositories. Every outward write needs a person's yes.")


@app.command()
def triage(
    number: Annotated[int | None, Argument(metavar="[NUMBER]", min=1, max=_LAST_ISSUE)] = None,
    every: Annotated[bool, Option("--all", help="Each open issue that is new or edited.")] = False,
    no_duplicates: Annotated[
        bool, Option("--no-duplicates", help="Do without embeddings.")
    ] = False,
    repo: Repo = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> int:
    """Classify and route issues, and find duplicates. Labels and replies are only proposed."""
    if every == bool(number):
        raise ConfigError("say which issues to triage. Give either a number or --all.")
    from ....workflows.commands.triage import triage

    with open_desk() as desk:
        project = _project(desk, repo, workspace)
        done = wait_for(lambda: triage(desk, project, number, not no_duplicates))
        if as_json:
            say_json([one._asdict() for one in done])
        else:
            rows = [
                (f"#{t.number}", t.kind or "-", t.route or "FAILED", one_line(t.title, 70))
                for t in done
            ]
            say_table([("ISSUE", "KIND", "ROUTE", "TITLE"), *rows] if rows else [("None is new.",)])
            for first in sorted({one.duplicate_of for one in done if one.duplicate_of}):
                cluster = (f"#{one.number}" for one in done if one.duplicate_of == first)
                say(f"Duplicates of #{first}: {', '.join(cluster)}")
            for one in done:
                if one.error or one.route == "fix":
                    remedy = f"oarlock repo fix {one.number}" + f" --repo {repo}" * bool(repo)
                    say(f"#{one.number}: {one.error or remedy}")
            gate.review(desk, [id for one in done for id in one.requests])
    return int(any(one.error for one in done))


@app.command()
def fix(
    number: Annotated[int, Argument(metavar="NUMBER", min=1, max=_LAST_ISSUE)],
    merge: Annotated[bool, Option("--merge", help="Also propose the merge.")] = False,
    repo: Repo = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> int:
    """Repair an issue, test that, and propose a pull request. Exit 3: blocked."""
    from ....workflows.commands.fix import fix

    with open_desk() as desk:
        project = _project(desk, repo, workspace)
        return _end(desk, wait_for(lambda: fix(desk, project, number, merge)), "", as_json)


@app.command()
def refine(
    idea: Annotated[str, Argument(metavar="IDEA", help="The same words go on where they stopped.")],
    answer: Annotated[
        str | None, Option(metavar="WORD", help="To the open question: yes, no or enough.")
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Default: NAME.spec.toml.")] = None,
    as_json: Json = False,
) -> int:
    """Turn an idea into a spec, by yes-or-no questions. Exit 5: a question is open."""
    if answer is not None:
        require_choice("answer", answer, _ANSWERS)
    import trio

    from ....workflows.commands.refine import refine

    async def ask(question: str) -> str | None:
        if not has_person(as_json):
            return None
        return await trio.to_thread.run_sync(pick, question, *_ANSWERS, abandon_on_cancel=True)

    with open_desk() as desk:
        answers, question, spec = wait_for(lambda: refine(desk, idea, answer, ask))
    path = spec and _save(Path(out or f"{spec.name}.spec.toml"), spec.as_toml())
    if as_json:
        say_json({"answers": answers, "question": question, "spec": path})
    elif spec:
        say(f"{spec.as_toml()}\nThat is {path}. Edit it if you like, and give it to `repo new`.")
    else:
        say(f"{question}\nRun the same command with --answer yes, no or enough.")
    return 0 if spec else EXIT_BY_STATUS["waiting"]


def _save(path: Path, text: str) -> str:
    try:
        if not (path.is_file() and path.read_bytes() == text.encode()):
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise ConfigError(
            f"cannot write {path}: {error.strerror}. The spec is kept: choose another --out."
        ) from None
    return str(path)


@app.command()
def new(
    spec: Annotated[str, Argument(metavar="SPEC", help="A file from `repo refine`.")],
    out: Annotated[str | None, Option(metavar="DIR", help="Default: the spec's name.")] = None,
    publish: Annotated[
        str | None, Option(metavar="OWNER/NAME", help="Propose this repository, and a push.")
    ] = None,
    public: Annotated[bool, Option("--public", help="Rather than a private one.")] = False,
    forge: ForgeName = None,
    setup_policy: Annotated[
        str | None, Option(metavar="FILE", help="The policy for the spec's setup command.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Build a project from a spec, and test it. Exit 3: blocked."""
    if (public or forge) and not publish:
        raise ConfigError("--public and --forge have no effect alone. Add --publish OWNER/NAME.")
    from ....sandbox.policy.definition import load_policy
    from ....workflows.commands.new import ProjectDestination, new
    from ....workflows.settings import require_repo
    from ....workflows.spec import load_spec

    wanted, policy = load_spec(Path(spec)), setup_policy and load_policy(setup_policy).name
    folder, home = Path(out or wanted.name), None
    with open_desk() as desk:
        if publish:
            home = ProjectDestination(desk.settings.site(forge), require_repo(publish), not public)
        ending = wait_for(lambda: new(desk, wanted, folder, home, policy))
        return _end(desk, ending, f" The project is in {folder}.", as_json)


@app.command()
def scout(
    need: Annotated[str, Argument(metavar="NEED")],
    licence: Annotated[
        list[str] | None, Option(metavar="SPDX", help="Repeatable. Default: permissive ones.")
    ] = None,
    language: Annotated[str | None, Option(metavar="NAME", help="Its main language.")] = None,
    active_days: Annotated[int, Option(metavar="N", min=1, help="Changed within these.")] = 730,
    out: Annotated[str | None, Option(metavar="DIR", help="Default: the pick's name.")] = None,
    forge: ForgeName = None,
    as_json: Json = False,
) -> int:
    """Find and score existing projects, and fetch the best. Exit 3: none fits."""
    from ....workflows.commands.scout import PERMISSIVE, Filters, scout

    filters = Filters(licence or PERMISSIVE, language, active_days)
    with open_desk() as desk:
        site = desk.settings.site(forge)
        found = wait_for(lambda: scout(desk, site, need, filters, Path(out) if out else None))
    if as_json:
        say_json(found._asdict() | {"candidates": [one._asdict() for one in found.candidates]})
    else:
        rows = [
            (
                one_line(one.name),
                *("-" if score is None else f"{score}/5" for score in (one.fit, one.quality)),
                one_line(one.licence) or "-",
                one_line(one.reason),
            )
            for one in found.candidates
        ]
        say_table([("PROJECT", "FIT", "QUALITY", "LICENCE", "WHY"), *rows] if rows else [])
        fetched = f"The first is in {found.folder}, and its licence is noted in {found.note}."
        say(fetched if found.folder else "None fits, so nothing was fetched.")
    return 0 if found.folder else EXIT_BY_STATUS["unverified"]


def _project(desk: RepoContext, repo: str | None, workspace: str | None) -> RepoProject:
    from ...settings import workspace_at

    return desk.settings.project(repo, workspace_at(workspace))


def _end(desk: RepoContext, ending: RunOutcome, where: str, as_json: bool) -> int:
    if as_json:
        say_json(ending._asdict())
    else:
        blocked = ending.blocked and f"Blocked, so nothing is proposed. {ending.blocked}"
        say(f"{blocked or f'Passed the test gate.{where}'}\nThe report is {ending.report}.")
        gate.review(desk, ending.requests)
    return EXIT_BY_STATUS["unverified"] if ending.blocked else 0


# Typer's own complaint about a further word would quote it, and it is likely to be the token.
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
    maintenance.login
)
app.command()(maintenance.ledger)
app.command()(maintenance.check)
app.command()(maintenance.rescue)
app.command()(maintenance.manifest)
app.command()(maintenance.compare)
app.add_typer(gate.app, name="gate")
