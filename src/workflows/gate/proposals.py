"""The gate. Work can only propose; a write takes a person's yes to the digest of its content.

    waiting ──approve──► sending ──► done
       │  ▲                 │
       │  └─────────────────┘  the forge turned it down, or a look-up shows it never arrived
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
from ..context import RepoContext
from ..database import FORMAT, GateRequest
from ..forge.http import ApiError
from ..forge.tokens import require_token
from ..settings import Site
from .actions import KINDS, Action, ActionTarget


class Proposal(NamedTuple):
    action: Action
    summary: str
    evidence: str
    risk: str
    undo: str
    follows: bool = False  # it needs the proposal before it to be done


def propose(
    desk: RepoContext, site: Site, repo: str, topic: str, proposals: Sequence[Proposal]
) -> list[GateRequest]:
    """Stores all or none, in place of those on `topic` that still wait."""
    book, subject, made = desk.book, f"{site.remote(repo)} {topic}", list[GateRequest]()
    names = {kind: name for name, kind in KINDS.items()}
    with book.transaction():
        require_no_doubt(desk, site, repo, topic)
        for old in book.requests(["waiting"]):
            if old.subject == subject:
                book.move(old, "void", "void", "a later run replaced it")
        for action, summary, evidence, risk, undo, follows in proposals:
            content = {
                "format": FORMAT,
                "kind": names[type(action)],
                "forge": asdict(site),
                "repo": repo,
                "action": asdict(action),
                "summary": summary,
                "evidence": evidence,
                "risk": risk,
                "undo": undo,
                "needs": made[-1].id if follows else None,
                "nonce": os.urandom(8).hex(),
            }
            made.append(book.add_request(content, subject))
    return made


def require_no_doubt(desk: RepoContext, site: Site, repo: str, topic: str) -> None:
    """Asking anew for what may have been written already would be a blind resend."""
    for old in desk.book.requests(["sending", "waiting"]):
        if old.subject != f"{site.remote(repo)} {topic}":
            continue
        if old.state == "sending":
            raise RefusedError(
                f"the outcome of {old.id} is not known. Look it up with `oarlock repo rescue`."
            )
        if _was_lost(desk, old):  # a request in its place would not know it on the forge
            raise RefusedError(
                f"{old.id} was sent, and may yet arrive. Approve or reject it first."
            )


def _was_lost(desk: RepoContext, request: GateRequest) -> bool:
    """An attempt that was given up for lost may arrive late."""
    return any(event.kind == "absent" for event in desk.book.events(request.id))


def reject(desk: RepoContext, reference: str, reason: str) -> GateRequest:
    request = desk.book.request(reference)
    _require_waiting(request)
    if not desk.book.move(request, "rejected", "rejected", well_formed(reason)):
        _require_waiting(desk.book.request(reference))
    return desk.book.request(request.id)


async def approve(desk: RepoContext, reference: str) -> GateRequest:
    """Carry it out. Unless it is `done` afterwards, this raises an OarlockError that says why."""
    book = desk.book
    with _alone(desk, reference) as request:
        if request.state == "sending":
            if (settled := await _settle(desk, request)).state == "done":
                return settled
            raise RefusedError(f"{request.id}: {settled.note}. Approve it again to send it.")
        _require_waiting(request)
        _require_intact(desk, request)
        if (needs := request.content["needs"]) and book.request(needs).state != "done":
            raise RefusedError(f"{request.id} needs {needs} to be done. Decide that one first.")
        require_token(desk.folders, _site(request), "write")
        async with _reading(desk, request) as (action, target):
            if _was_lost(desk, request) and (address := await action.look_up(target)):
                book.move(request, "done", "found", address)
                return book.request(request.id)
            if obstacle := await action.obstacle(target):
                book.move(request, "void", "void", obstacle)
                raise RefusedError(f"{obstacle}, so nothing was sent. Have it proposed anew.")
            if not book.move(request, "sending", "approved", request.digest):
                raise RefusedError(f"{request.id} was decided meanwhile, so nothing was sent.")
            await _send(desk, request._replace(state="sending"), action, target)
    return book.request(request.id)


async def look_up(desk: RepoContext, reference: str) -> GateRequest:
    """Settle an unknown outcome, with the read token."""
    with _alone(desk, reference) as request:
        return await _settle(desk, request) if request.state == "sending" else request


async def _send(
    desk: RepoContext, request: GateRequest, action: Action, target: ActionTarget
) -> None:
    from .executor import carry_out

    try:
        desk.book.move(request, "done", "written", await carry_out(desk, request, action, target))
    except OarlockError as error:
        if isinstance(error, ConfigError) or (isinstance(error, ApiError) and not error.in_doubt):
            desk.book.move(request, "waiting", "turned_down", str(error))
            raise OarlockError(f"{error}\nNothing was written; {request.id} still waits.") from None
        with contextlib.suppress(OarlockError):
            if address := await action.look_up(target):
                desk.book.move(request, "done", "found", address)
                return
        raise OarlockError(
            f"{error}\nIt may yet arrive. Approving {request.id} again looks it up, and no more."
        ) from None


async def _settle(desk: RepoContext, request: GateRequest) -> GateRequest:
    _require_intact(desk, request)
    async with _reading(desk, request) as (action, target):
        if address := await action.look_up(target):
            desk.book.move(request, "done", "found", address)
        else:
            desk.book.move(request, "waiting", "absent", "the last attempt is not on the forge")
    return desk.book.request(request.id)


@contextlib.contextmanager
def _alone(desk: RepoContext, reference: str) -> Iterator[GateRequest]:
    id = desk.book.request(reference).id
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(desk.hold(id))
        except ConfigError:
            raise RefusedError(f"{id} is being carried out just now. Wait for that.") from None
        yield desk.book.request(reference)


@contextlib.asynccontextmanager
async def _reading(
    desk: RepoContext, request: GateRequest
) -> AsyncIterator[tuple[Action, ActionTarget]]:
    content, site = request.content, _site(request)
    async with desk.reader(site) as forge:
        target = ActionTarget(forge, content["repo"], desk.store(site, content["repo"]))
        yield KINDS[content["kind"]](**content["action"]), target


def _site(request: GateRequest) -> Site:
    """The address is part of what was approved, and no later setting changes it."""
    return Site(**request.content["forge"])


def _require_waiting(request: GateRequest) -> None:
    if request.state == "sending":
        raise RefusedError(f"{request.id} may have been sent. Run `oarlock repo rescue`.")
    if request.state != "waiting":
        why = f" ({request.note})" * bool(request.note)
        raise RefusedError(f"{request.id} is {request.state}{why}, so nothing was sent.")


def _require_intact(desk: RepoContext, request: GateRequest) -> None:
    if not request.is_intact:
        desk.book.move(request, "void", "changed", "its content no longer has its digest")
        raise RefusedError(
            f"the content of {request.id} was changed after it was stored, so nothing was sent. "
            f"Find out what wrote to {desk.book.path}."
        )
