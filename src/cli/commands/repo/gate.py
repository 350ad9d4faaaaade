"""This module declares `oarlock repo gate`, with which a person decides requests one by one."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from ....base.errors import RefusedError
from ....base.text import count, one_line, visible
from ...output.console import STDOUT, exit_status_for, print_json, print_line, print_table
from ...parsing import AsJson, argument, new_app, option, switch
from ...questions import ask_one_of, discard_typed_ahead
from .common import is_at_terminal, open_context, run_async

if TYPE_CHECKING:
    from ....workflows.context import RepoContext
    from ....workflows.database import GateRequest

_HEADING_WIDTH = 13

RequestId = Annotated[str, argument("ID", "From `gate list`. It starts the digest.")]

app = new_app("List, show, approve and reject outward writes.")


@app.command("list")
def list_(
    with_decided: Annotated[bool, switch("--all", "Also those that are decided.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the requests that wait."""
    from ....workflows.gate.describe import request_as_json

    with open_context() as context:
        if with_decided:
            requests = context.database.requests(())  # no states means every state
        else:
            requests = context.database.requests(["waiting", "sending"])
        if as_json:
            print_json([request_as_json(context, request) for request in requests])
        elif requests:
            header = ("ID", "STATE", "MADE (UTC)", "REPOSITORY", "WHAT")
            rows = [_request_row(context, request) for request in requests]
            print_table([header, *rows])
        else:
            print_line("No request waits.")


@app.command()
def show(id: RequestId, as_json: AsJson = False) -> int:
    """Show all of a request: what it does, the evidence, the risk, and how to undo it."""
    from ....workflows.gate.describe import request_as_json

    with open_context() as context:
        request = context.database.request(id)
        if as_json:
            print_json(request_as_json(context, request))
        else:
            _print_request(context, request)
    return exit_status_for(request.is_intact)


@app.command()
def approve(id: RequestId, as_json: AsJson = False) -> None:
    """Approve exactly this content, and carry it out."""
    from ....workflows.gate import proposals
    from ....workflows.gate.describe import request_as_json

    with open_context() as context:
        request = run_async(lambda: proposals.approve(context, id))
        if as_json:
            print_json(request_as_json(context, request))
        else:
            print_line(f"Done: {_summary(request)}\n{request.note}")


@app.command()
def reject(
    id: RequestId,
    reason: Annotated[str, option("TEXT", "Kept in the record.")] = "",
    as_json: AsJson = False,
) -> None:
    """Reject a request. Requests that need this one lapse."""
    from ....workflows.gate import proposals
    from ....workflows.gate.describe import request_as_json

    with open_context() as context:
        request = proposals.reject(context, id, reason)
        if as_json:
            print_json(request_as_json(context, request))
        else:
            print_line(f"Rejected: {_summary(request)}")


def review(context: RepoContext, ids: Sequence[str]) -> None:
    """At a terminal, ask the person about each request. Then list those that still wait."""
    from ....workflows.gate.describe import is_ready_to_decide

    # A request that was printed to a file or a pipe may not have been seen.
    if is_at_terminal() and os.isatty(STDOUT):
        for id in ids:
            request = context.database.request(id)
            if is_ready_to_decide(context, request):
                _ask_about(context, request)

    requests = [context.database.request(id) for id in ids]
    waiting = [request for request in requests if request.state == "waiting"]
    if waiting:
        print_line(f"\n{count(len(waiting), 'request')} to decide:")
        print_table([(f"  {request.id}", _summary(request)) for request in waiting])
        print_line("Read one with `oarlock repo gate show ID`, then `approve ID` or `reject ID`.")


def _ask_about(context: RepoContext, request: GateRequest) -> None:
    from ....workflows.gate import proposals

    print_line("")
    _print_request(context, request)
    discard_typed_ahead()
    answer = ask_one_of(f"\n{_summary(request)}?", "yes", "no", "later")
    if answer == "yes":
        # This process has talked to models, so only a new one may load the write token.
        command = [sys.executable, "-P", "-m", "oarlock", "repo", "gate", "approve"]
        subprocess.run([*command, request.digest], check=False)
    elif answer == "no":
        try:
            proposals.reject(context, request.id, "")
        except RefusedError as error:
            print_line(str(error))


def _print_request(context: RepoContext, request: GateRequest) -> None:
    from ....workflows.gate.describe import request_sections

    margin = "| ".rjust(_HEADING_WIDTH)  # so that no line of the text can pass for a heading
    for heading, text in request_sections(context, request):
        first, *rest = text.split("\n")
        print_line(f"{heading:{_HEADING_WIDTH}}{first}".rstrip())
        for line in rest:
            print_line(margin + line)


def _request_row(context: RepoContext, request: GateRequest) -> tuple[str, ...]:
    from ....workflows.gate.describe import intact_content, shown_state

    made = f"{datetime.fromtimestamp(request.made, UTC):%Y-%m-%d %H:%M}"
    repository = intact_content(request).get("repo", "-")
    return (request.id, shown_state(context, request), made, repository, _summary(request))


def _summary(request: GateRequest) -> str:
    return visible(one_line(request.summary))
