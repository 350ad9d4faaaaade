"""This module chooses a way to merge a pull request that the repository allows."""

from __future__ import annotations

from urllib.parse import quote

from ...core.messages import Json
from .client import Forge, repo_path
from .http import ApiError

# Each method, in order of preference, with the repository's setting that allows it.
_SETTINGS = {
    "github": {
        "merge": "allow_merge_commit",
        "squash": "allow_squash_merge",
        "rebase": "allow_rebase_merge",
    },
    "gitea": {
        "merge": "allow_merge_commits",
        "squash": "allow_squash_merge",
        "rebase": "allow_rebase",
        "rebase-merge": "allow_rebase_explicit",
        "fast-forward-only": "allow_fast_forward_only_merge",
    },
}


async def choose_merge_method(forge: Forge, repo: str, base: str, wanted: str | None) -> str:
    """Return `wanted`, or with None the first method that is allowed into the branch `base`.

    `forge` must have the write token, because GitHub shows the merge settings to no other.
    Raises ApiError.
    """
    allowed = await _allowed_methods(forge, repo, base)
    if not allowed:
        raise ApiError(f"{repo} allows no way to merge into {base}. Allow one in its settings.")
    if wanted is None:
        return allowed[0]
    if wanted not in allowed:
        raise ApiError(
            f"{repo} does not allow the method {wanted!r} into {base}, only {', '.join(allowed)}. "
            "Allow it there, or change merge_method in repo.toml and run the fix again."
        )
    return wanted


async def _allowed_methods(forge: Forge, repo: str, base: str) -> list[str]:
    repository = await forge.api.get(repo_path(repo))
    settings = _SETTINGS[forge.site.kind]
    # A setting that the forge does not show rules nothing out. The forge has the last word.
    allowed = [method for method in settings if repository.get(settings[method]) is not False]
    if not forge.is_github:
        return allowed

    for rule in await _branch_rules(forge, repo, base):
        if rule["type"] == "required_linear_history":
            allowed = [method for method in allowed if method != "merge"]
        elif rule["type"] == "pull_request":
            listed = rule.get("parameters", {}).get("allowed_merge_methods", allowed)
            allowed = [method for method in allowed if method in listed]
    return allowed


async def _branch_rules(forge: Forge, repo: str, branch: str) -> list[Json]:
    """Return the rules that GitHub's rulesets apply to a branch."""
    path = f"{repo_path(repo)}/rules/branches/{quote(branch, safe='')}"
    try:
        return [rule async for rule in forge.api.paginate(path, per_page=100)]
    except ApiError as error:
        if error.status in (403, 404):  # the plan or the server has no rulesets
            return []
        raise
