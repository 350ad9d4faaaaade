"""Carrying out an approved request. Nothing else loads the write token, or writes to a forge."""

from __future__ import annotations

from contextlib import aclosing
from functools import partial

from ...base.errors import ConfigError
from ..context import RepoContext
from ..database import GateRequest
from ..forge.client import Forge, path_of
from ..forge.http import ApiError
from ..forge.merge_methods import choose_merge_method
from ..forge.tokens import load_token
from . import actions as a


async def carry_out(
    desk: RepoContext, request: GateRequest, action: a.Action, target: a.ActionTarget
) -> str:
    """Returns the address of what it wrote. After ConfigError, nothing was sent."""
    last = [(event.kind, event.detail) for event in desk.book.events(request.id)[-1:]]
    if not request.is_intact or last != [("approved", request.digest)]:
        raise ConfigError(f"{request.id} has no yes. Use `oarlock repo gate approve`.")
    token = load_token(desk.folders, site := target.forge.site, "write")
    if isinstance(action, a.Push):
        await target.store.push(target.remote, token, action.commit, action.branch)
        return target.page("")
    async with aclosing(Forge(site, token, desk.tell)) as writer:
        with writer.reading():
            return await _write(writer, action, target)


async def _write(writer: Forge, action: a.Action, target: a.ActionTarget) -> str:
    root, post = path_of(target.repo), partial(writer.api.write, "POST")
    match action:
        case a.Comment(issue=number, body=body):
            made = await post(f"{root}/issues/{number}/comments", {"body": body})
        case a.Label(issue=number, labels=labels):
            now = await post(f"{root}/issues/{number}/labels", {"labels": labels})
            if missing := {*labels} - {label["name"] for label in now}:  # Gitea skips them silently
                raise ApiError(f"the forge has no label {min(missing)!r}.", in_doubt=True)
            return target.page(f"issues/{number}")
        case a.Close(issue=number):
            reason = {"state_reason": "not_planned"} if writer.is_github else {}
            closed = {"state": "closed"} | reason
            made = await writer.api.write("PATCH", f"{root}/issues/{number}", closed)
        case a.OpenPull(branch=head, base=base, title=title, body=body):
            pull = {"head": head, "base": base, "title": title, "body": body}
            made = await post(f"{root}/pulls", pull)
        case a.Merge():
            return await _merge(writer, action, target)
        case a.CreateRepository(description=description, private=private):
            owner, _, name = target.repo.partition("/")
            is_own = (await writer.api.get("/user"))["login"].lower() == owner.lower()
            new = {"name": name, "description": description, "private": private}
            made = await post("/user/repos" if is_own else f"/orgs/{owner}/repos", new)
        case _:
            raise AssertionError(action)
    return str(made["html_url"])


async def _merge(writer: Forge, merge: a.Merge, target: a.ActionTarget) -> str:
    if not (pull := await target.forge.pull_from(target.repo, merge.branch)):
        raise ApiError(f"no pull request from {merge.branch} is open.")
    method = await choose_merge_method(writer, target.repo, merge.base, merge.method)
    path = f"{path_of(target.repo)}/pulls/{pull.number}/merge"
    # With the commit named, the forge itself refuses a branch that has moved.
    if writer.is_github:
        await writer.api.write("PUT", path, {"merge_method": method, "sha": merge.commit})
    else:
        await writer.api.write("POST", path, {"Do": method, "head_commit_id": merge.commit})
    return pull.url
