"""`oarlock repo gate`: deciding requests, one by one."""

from __future__ import annotations

import os
import subprocess
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ....base.errors import RefusedError
from ....base.text import count, one_line, visible
from ...output.console import say, say_json, say_table
from ...parsing import Json, new_app
from .common import drop_typed_ahead, has_person, open_desk, pick, wait_for

if TYPE_CHECKING:
    from ....workflows.context import RepoContext
    from ....workflows.database import GateRequest

Id = Annotated[str, Argument(metavar="ID", help="From `gate list`. It starts the digest.")]

app = new_app("List, show, approve and reject outward writes.")


@app.command("list")
def list_(
    every: Annotated[bool, Option("--all", help="Also those that are decided.")] = False,
    as_json: Json = False,
) -> None:
    """List the requests that wait."""
    with open_desk() as desk:
        requests = desk.book.requests(() if every else ("waiting", "sending"))
        if as_json:
            return say_json([_as_json(desk, request) for request in requests])
        rows = [
            (r.id, _state(desk, r), _time(r.made), _content(r).get("repo", "-"), _line(r.summary))
            for r in requests
        ]
    head = ("ID", "STATE", "MADE (UTC)", "REPOSITORY", "WHAT")
    return say_table([head, *rows]) if rows else say("No request waits.")


@app.command()
def show(id: Id, as_json: Json = False) -> int:
    """Show all of a request: what it does, the evidence, the risk, and how to undo it."""
    with open_desk() as desk:
        request = desk.book.request(id)
        say_json(_as_json(desk, request)) if as_json else _show(desk, request)
    return int(not request.is_intact)


@app.command()
def approve(id: Id, as_json: Json = False) -> None:
    """Say yes to exactly this content, and carry it out."""
    from ....workflows.gate import proposals

    with open_desk() as desk:
        request = wait_for(lambda: proposals.approve(desk, id))
        if as_json:
            return say_json(_as_json(desk, request))
    return say(f"Done: {_line(request.summary)}\n{request.note}")


@app.command()
def reject(
    id: Id,
    reason: Annotated[str, Option(metavar="TEXT", help="Kept in the record.")] = "",
    as_json: Json = False,
) -> None:
    """Say no. Requests that need this one lapse."""
    from ....workflows.gate import proposals

    with open_desk() as desk:
        request = proposals.reject(desk, id, reason)
        if as_json:
            return say_json(_as_json(desk, request))
    return say(f"Rejected: {_line(request.summary)}")


def review(desk: RepoContext, ids: Sequence[str]) -> None:
    """At a terminal, put each request to the person. List those that are left."""
    from ....workflows.gate import proposals

    # A request that went to a file or a pipe may not have been seen.
    for id in ids if has_person(False) and os.isatty(1) else ():
        request = desk.book.request(id)
        if request.state != "waiting" or not _is_ready(desk, request):
            continue
        say("")
        _show(desk, request)
        drop_typed_ahead()
        answer = pick(f"\n{_line(request.summary)}?", "yes", "no", "later")
        if answer == "yes":  # this process has talked to models, so the write token stays out
            command = [sys.executable, "-P", "-m", "oarlock", "repo", "gate", "approve"]
            subprocess.run([*command, request.digest], check=False)
        elif answer == "no":
            try:
                proposals.reject(desk, id, "")
            except RefusedError as error:
                say(str(error))
    if left := [r for r in map(desk.book.request, ids) if r.state == "waiting"]:
        say(f"\n{count(len(left), 'request')} to decide:")
        say_table([(f"  {request.id}", _line(request.summary)) for request in left])
        say("Read one with `oarlock repo gate show ID`, then `approve ID` or `reject ID`.")


def _is_ready(desk: RepoContext, request: GateRequest) -> bool:
    return not request.needs or desk.book.request(request.needs).state == "done"


def _show(desk: RepoContext, request: GateRequest) -> None:
    for heading, text in _parts(desk, request):
        # Each line is set off, so that none can pass for a heading.
        first, *rest = _spelled_out(text).split("\n")
        say(f"{heading:13}{first}".rstrip() + "".join(f"\n{'|':>12} {line}" for line in rest))


def _spelled_out(text: str) -> str:
    """Also the characters that have no width, in which a whole message can be hidden."""
    from ....workflows.quoting import without_joiners

    def has_no_width(character: str) -> bool:
        is_selector = "VARIATION SELECTOR" in unicodedata.name(character, "")
        return is_selector or unicodedata.category(character) in ("Cf", "Zl", "Zp")

    text = visible(without_joiners(text))
    return text.translate({ord(c): ascii(c)[1:-1] for c in set(text) if has_no_width(c)})


def _parts(desk: RepoContext, request: GateRequest) -> Iterator[tuple[str, str]]:
    yield "request", request.id
    yield "digest", request.digest
    yield "state", _state(desk, request) + f" ({request.note})" * bool(request.note)
    if not (content := _content(request)):
        yield "CHANGED", "Its content no longer has this digest, so it cannot be approved."
        return
    yield "does", content["summary"]
    yield "where", f"{content['forge']['url']}/{content['repo']}"
    if content["needs"]:
        yield "needs", content["needs"]
    yield "evidence", content["evidence"]
    for name, value in content["action"].items():
        yield name.replace("_", " "), ", ".join(value) if isinstance(value, list) else str(value)
    yield "risk", content["risk"]
    yield "to undo", content["undo"]


def _content(request: GateRequest) -> dict[str, Any]:
    return request.content if request.is_intact else {}


def _as_json(desk: RepoContext, request: GateRequest) -> dict[str, Any]:
    made = datetime.fromtimestamp(request.made, UTC).isoformat(timespec="seconds")
    about = {"id": request.id, "digest": request.digest, "state": _state(desk, request)}
    return about | {"note": request.note, "made": made, "content": _content(request) or None}


def _state(desk: RepoContext, request: GateRequest) -> str:
    is_lost = request.state == "sending" and not desk.is_held(request.id)
    return "unknown" if is_lost else request.state


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _line(text: str) -> str:
    return visible(one_line(text))
