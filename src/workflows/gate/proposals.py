"""This module is the gate. A run can only propose a write; a person approves it by its digest.

A proposal is stored as a request, which moves through these states::

    waiting ──approve──► sending ──► done
       │  ▲                 │
       │  └─────────────────┘  the forge refused it, or a look-up shows that it never arrived
       └──► rejected, void

`sending` is on disk before the first byte leaves. Whoever finds a request in that state looks
it up on the forge, and sends nothing.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from attrs import asdict

from ...base.errors import ConfigError, OarlockError, RefusedError
from ...base.text import well_formed
from ...core.messages import Json
from ..context import RepoContext
from ..database import FORMAT, GateRequest
from ..forge.http import ApiError
from ..forge.tokens import require_token
from ..settings import Site
from .actions import KINDS, Action, ActionTarget

_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


class Proposal(NamedTuple):
    """A proposal is an action, with what a person needs to know to decide on it."""

    action: Action
    summary: str
    evidence: str
    risk: str
    undo: str
    follows: bool = False  # the proposal before it must be done first


def propose(
    context: RepoContext, site: Site, repo: str, topic: str, proposals: Sequence[Proposal]
) -> list[GateRequest]:
    """Store all the proposals or none. They replace the requests on `topic` that still wait."""
    subject = _subject(site, repo, topic)
    requests: list[GateRequest] = []
    with context.database.transaction():
        require_known_outcomes(context, site, repo, topic)
        for old in context.database.requests(["waiting"]):
            if old.subject == subject:
                context.database.move(old, "void", event="void", detail="a later run replaced it")
        for proposal in proposals:
            needs = requests[-1].id if proposal.follows else None
            content = _content(proposal, site, repo, needs)
            requests.append(context.database.add_request(content, subject))
    return requests


def require_known_outcomes(context: RepoContext, site: Site, repo: str, topic: str) -> None:
    """Raise RefusedError if an earlier request on `topic` may have been written, or may yet be.

    To propose the same thing again could then write it twice.
    """
    subject = _subject(site, repo, topic)
    for old in context.database.requests(["sending", "waiting"]):
        if old.subject != subject:
            continue
        if old.state == "sending":
            raise RefusedError(
                f"the outcome of {old.id} is not known. Look it up with `oarlock repo rescue`."
            )
        if _may_arrive_late(context, old):  # a new request would not recognise it on the forge
            raise RefusedError(
                f"{old.id} was sent, and may yet arrive. Approve or reject it first."
            )


def reject(context: RepoContext, reference: str, reason: str) -> GateRequest:
    """Reject a waiting request. Those that need it become void."""
    request = context.database.request(reference)
    _require_waiting(request)
    moved = context.database.move(request, "rejected", event="rejected", detail=well_formed(reason))
    if not moved:  # another process decided it meanwhile
        _require_waiting(context.database.request(reference))
    return context.database.request(request.id)


async def approve(context: RepoContext, reference: str) -> GateRequest:
    """Carry a request out. Unless it is `done` afterwards, raise an OarlockError that says why."""
    with _locked_request(context, reference) as request:
        if request.state == "sending":
            settled = await _settle(context, request)
            if settled.state != "done":
                raise RefusedError(f"{request.id}: {settled.note}. Approve it again to send it.")
            return settled
        _require_waiting(request)
        _void_if_changed(context, request)
        _require_prerequisite(context, request)
        require_token(context.folders, _site(request), "write")
        async with _open_action(context, request) as (action, target):
            await _check_and_send(context, request, action, target)
    return context.database.request(request.id)


async def look_up(context: RepoContext, reference: str) -> GateRequest:
    """Settle a request whose outcome is unknown, using only the read token."""
    with _locked_request(context, reference) as request:
        if request.state != "sending":
            return request
        return await _settle(context, request)


async def _check_and_send(
    context: RepoContext, request: GateRequest, action: Action, target: ActionTarget
) -> None:
    """Send a waiting request, unless an earlier attempt has arrived or the forge has changed."""
    if _may_arrive_late(context, request):
        url = await action.look_up(target)
        if url:
            _mark_found(context, request, url)
            return
    obstacle = await action.obstacle(target)
    if obstacle:
        context.database.move(request, "void", event="void", detail=obstacle)
        raise RefusedError(f"{obstacle}, so nothing was sent. Have it proposed anew.")
    moved = context.database.move(request, "sending", event="approved", detail=request.digest)
    if not moved:
        raise RefusedError(f"{request.id} was decided meanwhile, so nothing was sent.")
    await _send(context, request._replace(state="sending"), action, target)


async def _send(
    context: RepoContext, request: GateRequest, action: Action, target: ActionTarget
) -> None:
    """Make the write once. If its outcome stays unknown, the request stays `sending`."""
    from .executor import carry_out

    try:
        written_url = await carry_out(context, request, action, target)
        context.database.move(request, "done", event="written", detail=written_url)
    except OarlockError as error:
        if _proves_nothing_was_written(error):
            context.database.move(request, "waiting", event="turned_down", detail=str(error))
            raise OarlockError(f"{error}\nNothing was written; {request.id} still waits.") from None
        with contextlib.suppress(OarlockError):
            found_url = await action.look_up(target)
            if found_url:
                _mark_found(context, request, found_url)
                return
        raise OarlockError(
            f"{error}\nIt may yet arrive. Approving {request.id} again only looks it up."
        ) from None


def _proves_nothing_was_written(error: OarlockError) -> bool:
    if isinstance(error, ApiError):
        return not error.in_doubt
    return isinstance(error, ConfigError)


async def _settle(context: RepoContext, request: GateRequest) -> GateRequest:
    """Make a `sending` request `done` if the forge shows its write, and otherwise `waiting`."""
    _void_if_changed(context, request)
    async with _open_action(context, request) as (action, target):
        url = await action.look_up(target)
        if url:
            _mark_found(context, request, url)
        else:
            detail = "the last attempt is not on the forge"
            context.database.move(request, "waiting", event="absent", detail=detail)
    return context.database.request(request.id)


def _mark_found(context: RepoContext, request: GateRequest, url: str) -> None:
    context.database.move(request, "done", event="found", detail=url)


def _may_arrive_late(context: RepoContext, request: GateRequest) -> bool:
    """Say whether the request was once sent, and then not found on the forge."""
    return any(event.kind == "absent" for event in context.database.events(request.id))


@contextlib.contextmanager
def _locked_request(context: RepoContext, reference: str) -> Iterator[GateRequest]:
    """Lock a request against other processes, and yield it as it is once the lock is held."""
    id = context.database.request(reference).id
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(context.hold(id))
        except ConfigError:
            raise RefusedError(f"{id} is being carried out just now. Wait for that.") from None
        yield context.database.request(reference)


@contextlib.asynccontextmanager
async def _open_action(
    context: RepoContext, request: GateRequest
) -> AsyncIterator[tuple[Action, ActionTarget]]:
    """Yield a request's action, and its target with a connection that can only read."""
    content = request.content
    site = _site(request)
    repo = content["repo"]
    async with context.open_reader(site) as forge:
        target = ActionTarget(forge, repo, context.bare_repository(site, repo))
        action_class = KINDS[content["kind"]]
        yield action_class(**content["action"]), target


def _subject(site: Site, repo: str, topic: str) -> str:
    return f"{site.remote(repo)} {topic}"


def _content(proposal: Proposal, site: Site, repo: str, needs: str | None) -> Json:
    """Return all that a request's digest covers. This is a stored format."""
    return {
        "format": FORMAT,
        "kind": _KIND_NAMES[type(proposal.action)],
        "forge": asdict(site),
        "repo": repo,
        "action": asdict(proposal.action),
        "summary": proposal.summary,
        "evidence": proposal.evidence,
        "risk": proposal.risk,
        "undo": proposal.undo,
        "needs": needs,
        "nonce": os.urandom(8).hex(),
    }


def _site(request: GateRequest) -> Site:
    """Return the forge as it was approved. No later setting changes its address."""
    return Site(**request.content["forge"])


def _require_waiting(request: GateRequest) -> None:
    if request.state == "sending":
        raise RefusedError(f"{request.id} may have been sent. Run `oarlock repo rescue`.")
    if request.state != "waiting":
        why = f" ({request.note})" if request.note else ""
        raise RefusedError(f"{request.id} is {request.state}{why}, so nothing was sent.")


def _require_prerequisite(context: RepoContext, request: GateRequest) -> None:
    needs = request.content["needs"]  # not the column of that name, which no digest covers
    if needs and context.database.request(needs).state != "done":
        raise RefusedError(f"{request.id} needs {needs} to be done. Decide that one first.")


def _void_if_changed(context: RepoContext, request: GateRequest) -> None:
    """If the content does not match its digest, make the request void and raise RefusedError."""
    if request.is_intact:
        return
    detail = "its content no longer has its digest"
    context.database.move(request, "void", event="changed", detail=detail)
    raise RefusedError(
        f"the content of {request.id} was changed after it was stored, so nothing was sent. "
        f"Find out what wrote to {context.database.path}."
    )
