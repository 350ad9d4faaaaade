"""A merge uses a method that the repository allows."""

import pytest
from support import git, needs
from workflows.stand_in import REPO
from workflows.upkeep import CALC

from oarlock.workflows.gate.actions import Merge
from oarlock.workflows.gate.proposals import Proposal, propose

pytestmark = needs("git")
LINEAR_HISTORY = {"type": "required_linear_history"}
ONLY_REBASE = {"type": "pull_request", "parameters": {"allowed_merge_methods": ["rebase"]}}


def propose_merge(context, forge, method=None, **settings):
    """Open a pull request on the forge, and return the id of a request to merge it."""
    forge.add_repo(REPO, CALC, **settings)
    git(forge.git_folder(), "branch", "fix", "main")
    pull = {"title": "Fix", "head": "fix", "base": "main"}
    forge.answer("POST", f"/repos/{REPO}/pulls", {}, pull)
    merge = Merge(forge.branches()["fix"], "fix", "main", method)
    proposal = Proposal(merge, summary="Merge", evidence="", risk="", undo="")
    (request,) = propose(context, context.settings.site("hub"), REPO, "fix 1", [proposal])
    return request.id


def methods_sent(forge):
    return [sent.body["merge_method"] for sent in forge.exchanges if sent.method == "PUT"]


@pytest.mark.parametrize(
    ("settings", "rules", "method"),
    [
        ({}, [], "merge"),
        ({"allow_merge_commit": False}, [], "squash"),
        ({"allow_merge_commit": False}, None, "squash"),
        ({"allow_merge_commit": False, "allow_squash_merge": False}, [], "rebase"),
        ({"allow_merge_commit": True}, [LINEAR_HISTORY], "squash"),
        ({}, [{"type": "deletion"}, {"type": "pull_request"}, ONLY_REBASE], "rebase"),
    ],
)
def test_the_first_allowed_method_is_used(repo, context, forge, settings, rules, method):
    forge.rules = rules
    repo.approve(propose_merge(context, forge, **settings))
    assert methods_sent(forge) == [method]


def test_a_chosen_method_that_is_not_allowed_is_not_replaced(repo, context, forge):
    request = propose_merge(context, forge, "squash", allow_squash_merge=False)
    assert "only merge, rebase" in repo("gate", "approve", request).error
    assert repo.states() == {request: "waiting"}
    assert not forge.writes


def test_nothing_is_sent_if_no_method_is_allowed(repo, context, forge):
    forge.rules = [ONLY_REBASE]
    request = propose_merge(context, forge, allow_rebase_merge=False)
    assert "allows no way to merge into main" in repo("gate", "approve", request).error
    assert not forge.writes


@pytest.mark.slow
def test_the_method_in_repo_toml_is_shown_and_used(repo, forge):
    forge.add_repo(REPO, CALC)
    forge.file_issue("add subtracts")
    repo.configure('merge_method = "rebase"')
    requests = repo("fix", 1, "--merge", "--json").json["requests"]
    assert "into main (rebase)" in repo("gate", "show", requests[-1]).out
    repo.approve(*requests)
    assert methods_sent(forge) == ["rebase"]
