"""This module carries out an approved request.

Nothing else loads the write token, or writes to a forge.
"""

from __future__ import annotations

from contextlib import aclosing

from ...base.errors import ConfigError
from ..context import RepoContext
from ..database import GateRequest
from ..forge.client import Forge, repo_path
from ..forge.http import ApiError
from ..forge.merge_methods import choose_merge_method
from ..forge.tokens import load_token
from .actions import (
    Action,
    ActionTarget,
    Close,
    Comment,
    CreateRepository,
    Label,
    Merge,
    OpenPull,
    Push,
)


async def carry_out(
    context: RepoContext, request: GateRequest, action: Action, target: ActionTarget
) -> str:
    """Make the write, and return the URL of its result. After ConfigError, nothing was sent."""
    if not _is_approved(context, request):
        raise ConfigError(f"{request.id} is not approved. Use `oarlock repo gate approve`.")
    site = target.forge.site
    token = load_token(context.folders, site, "write")
    if isinstance(action, Push):
        await target.store.push(target.remote, token, action.commit, action.branch)
        return target.url
    async with aclosing(Forge(site, token, context.notify)) as writer:
        with writer.checking_replies():
            return await _write(writer, action, target)


def _is_approved(context: RepoContext, request: GateRequest) -> bool:
    """Say whether the last thing logged for the request is an approval of this very content."""
    events = context.database.events(request.id)
    if not request.is_intact or not events:
        return False
    last = events[-1]
    return last.kind == "approved" and last.detail == request.digest


async def _write(writer: Forge, action: Action, target: ActionTarget) -> str:
    match action:
        case Comment():
            return await _comment(writer, action, target)
        case Label():
            return await _label(writer, action, target)
        case Close():
            return await _close(writer, action, target)
        case OpenPull():
            return await _open_pull(writer, action, target)
        case Merge():
            return await _merge(writer, action, target)
        case CreateRepository():
            return await _create_repository(writer, action, target)
        case _:
            raise AssertionError(action)


async def _comment(writer: Forge, action: Comment, target: ActionTarget) -> str:
    path = f"{repo_path(target.repo)}/issues/{action.issue}/comments"
    comment = await writer.api.write("POST", path, {"body": action.body})
    return str(comment["html_url"])


async def _label(writer: Forge, action: Label, target: ActionTarget) -> str:
    path = f"{repo_path(target.repo)}/issues/{action.issue}/labels"
    labels_now = await writer.api.write("POST", path, {"labels": action.labels})
    missing = set(action.labels) - {label["name"] for label in labels_now}
    if missing:  # Gitea silently skips labels that it does not know
        raise ApiError(f"the forge has no label {min(missing)!r}.", in_doubt=True)
    return target.issue_url(action.issue)


async def _close(writer: Forge, action: Close, target: ActionTarget) -> str:
    path = f"{repo_path(target.repo)}/issues/{action.issue}"
    body = {"state": "closed"}
    if writer.is_github:
        body["state_reason"] = "not_planned"
    issue = await writer.api.write("PATCH", path, body)
    return str(issue["html_url"])


async def _open_pull(writer: Forge, action: OpenPull, target: ActionTarget) -> str:
    body = {"head": action.branch, "base": action.base, "title": action.title, "body": action.body}
    pull = await writer.api.write("POST", f"{repo_path(target.repo)}/pulls", body)
    return str(pull["html_url"])


async def _merge(writer: Forge, action: Merge, target: ActionTarget) -> str:
    pull = await target.forge.pull_from(target.repo, action.branch)
    if pull is None:
        raise ApiError(f"no pull request from {action.branch} is open.")
    method = await choose_merge_method(writer, target.repo, action.base, action.method)
    path = f"{repo_path(target.repo)}/pulls/{pull.number}/merge"
    # With the commit named, the forge itself refuses a branch that has moved.
    if writer.is_github:
        await writer.api.write("PUT", path, {"merge_method": method, "sha": action.commit})
    else:
        await writer.api.write("POST", path, {"Do": method, "head_commit_id": action.commit})
    return pull.url


async def _create_repository(writer: Forge, action: CreateRepository, target: ActionTarget) -> str:
    owner, _, name = target.repo.partition("/")
    user = await writer.api.get("/user")
    is_users_own = user["login"].lower() == owner.lower()
    path = "/user/repos" if is_users_own else f"/orgs/{owner}/repos"
    body = {"name": name, "description": action.description, "private": action.private}
    repository = await writer.api.write("POST", path, body)
    return str(repository["html_url"])
