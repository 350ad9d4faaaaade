"""`oarlock sessions`: stored sessions."""

import gc
import os
import re
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...base.errors import ConfigError, suggest
from ...base.folders import Folders
from ...base.text import count, one_line, printable
from ...config.options import Options, require_name
from ...core import records as r
from ...store import locks, maintenance
from ...store.branches import points_of
from ...store.journal import Journal
from ...store.offline import editing, reading
from ...workspace.cleanup import delete_sessions
from .. import undo as undoing
from ..output import history
from ..output.console import complain, say, say_json, say_table, write
from ..parsing import Json, SessionName, Workspace, new_app

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

TurnNumber = Annotated[int | None, Option("--turn", metavar="N", help="A turn, counting from 1.")]

app = new_app("List, show, fork, export and undo stored sessions.")


def _state() -> Path:
    gc.enable()
    return Folders.find().state


@app.command("list")
def list_(
    workspace: Workspace = None,
    everywhere: Annotated[bool, Option("--all", help="Of every workspace.")] = False,
    search: Annotated[str | None, Option(metavar="TEXT", help="In names and messages.")] = None,
    as_json: Json = False,
) -> None:
    """List this workspace's sessions, newest first."""
    here = os.path.realpath(os.path.expanduser(workspace or "."))
    with closing(Journal(_state())) as journal:
        found = maintenance.mentioning(journal, search) if search else journal.sessions()
        summaries = [
            maintenance.summary(journal, s) for s in found if everywhere or s.workspace == here
        ]
    summaries.sort(key=lambda summary: -summary["updated"])
    if as_json:
        return say_json(summaries)
    rows = [("ID", "NAME", "STATUS", "UPDATED", *["WORKSPACE"] * everywhere, "PROMPT")]
    for s in summaries:
        facts = (
            s["name"] or ("(subagent)" if s["parent"] else "-"),
            s["status"],
            history.when(s["updated"]),
        )
        rows.append((s["id"], *facts, *[s["workspace"]] * everywhere, one_line(s["prompt"], 50)))
    return say_table(rows if summaries else [("No sessions." + " Try --all." * (not everywhere),)])


@app.command()
def show(session: SessionName, as_json: Json = False) -> None:
    """Show a session's conversation, and what in it needs a person."""
    with reading(_state(), session) as stored:
        facts = history.overview(stored)
        say_json(facts) if as_json else history.print_overview(facts, stored.events())


@app.command()
def note(
    session: SessionName,
    call: Annotated[str, Argument(help="The call's id, from `sessions show`.")],
    text: Annotated[str, Argument(help="What happened. The model is told.")],
) -> None:
    """Record what a call of unknown outcome did."""
    with editing(_state(), session) as stored:
        if call not in (ids := [unknown.id for unknown in stored.unknown_outcomes(False)]):
            raise ConfigError(f"{call!r} is not a call of unknown outcome; {suggest(call, ids)}")
        stored.append([r.OutcomeNoted(call, text)])


@app.command()
def rename(session: SessionName, name: str) -> None:
    """Give a session a name."""
    require_name(name)
    with editing(_state(), session) as stored:
        stored.journal.save(stored.session._replace(name=name))


@app.command()
def delete(sessions: Annotated[list[str], Argument(metavar="SESSION...")]) -> None:
    """Delete sessions, with their logs and snapshots."""
    with closing(Journal(_state())) as journal:
        delete_sessions(journal, [journal.find(session) for session in sessions], skip_live=False)


@app.command()
def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 12h, 30d or 8w.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say which would go.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the sessions of every workspace that have not been used for this long."""
    if not (age := _AGE.fullmatch(older_than)):
        raise ConfigError(f"{older_than!r} is not an age; write it like 12h, 30d or 8w")
    limit = time.time() - float(age[1]) * _SECONDS[age[2]]
    with closing(Journal(_state())) as journal:
        idle = [s for s in journal.sessions() if not locks.is_held(_state(), s.id)]
        old = [
            session for session in idle if maintenance.summary(journal, session)["updated"] < limit
        ]
        ids = [session.id for session in old] if dry_run else delete_sessions(journal, old, True)
    if as_json:
        return say_json(ids)
    return say("\n".join([*ids, f"{count(len(ids), 'session')} {'would be ' * dry_run}deleted."]))


@app.command()
def fork(
    session: SessionName,
    at: Annotated[
        str | None, Option(metavar="POINT", help="A seq or label; default: the end.")
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Name the copy.")] = None,
    as_json: Json = False,
) -> None:
    """Copy a session's conversation into a new session, and print its id."""
    if name is not None:
        require_name(name)
    with reading(_state(), session) as stored:
        copy = stored.fork(None if at is None else stored.point(at), name)
    say_json({"id": copy.id, "name": copy.name}) if as_json else say(copy.id)


@app.command()
def tree(
    session: SessionName,
    go_to: Annotated[
        str | None, Option("--continue-from", metavar="POINT", help="Go on from a seq or label.")
    ] = None,
    label: Annotated[
        tuple[str, str] | None, Option(metavar="POINT TEXT", help="Label a point; '' removes it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show every branch of a session. Going back changes no file, and old branches stay."""
    changes = go_to is not None or label is not None
    with (editing if changes else reading)(_state(), session) as stored:
        if label is not None:
            stored.label(stored.point(label[0]), label[1])
        if go_to is not None:
            stored.go_back(stored.point(go_to))
        points = points_of(stored)
    say_json(points) if as_json else history.print_tree(points)


@app.command()
def export(
    session: SessionName,
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="jsonl, markdown or html. Default: by -o, else jsonl."),
    ] = None,
    output: Annotated[Path | None, Option("-o", metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Write a session out as events, as Markdown, or as one HTML file."""
    from ...store.export import document, export_to

    with reading(_state(), session) as stored:
        if output is not None:
            return export_to(stored, output, format)
        text = document(stored, format or "jsonl")
    return write(1, (printable(text) if os.isatty(1) else text).encode())


@app.command()
def compact(session: SessionName) -> None:
    """Summarise the conversation to make room: now, or before a live turn's next request."""
    from ... import open_blocking_session
    from ...control.target import SessionTarget

    if (target := SessionTarget(session)).live:
        target.send("compact")
        return
    with open_blocking_session(Options(resume=target.id)) as live:
        events = live.events()
        live.compact()
    for event in events:
        if event.kind == "compaction_end":
            say("{tokensBefore:,} tokens are now about {tokensAfter:,}.".format(**event.data))
        elif event.kind == "notice":
            complain(event.text)


@app.command()
def diff(session: SessionName, turn: TurnNumber = None, as_json: Json = False) -> None:
    """Show what the session, or one of its turns, changed in the workspace."""
    with reading(_state(), session) as stored:
        undoing.show_diff(stored, turn, as_json)


@app.command()
def undo(
    session: SessionName,
    turn: TurnNumber = None,
    yes: Annotated[bool, Option("--yes", help="Also overwrite what was edited since.")] = False,
    as_json: Json = False,
) -> None:
    """Put back what one turn changed: by default the last that changed anything."""
    with editing(_state(), session) as stored:
        undoing.undo(stored, turn, yes, as_json)
