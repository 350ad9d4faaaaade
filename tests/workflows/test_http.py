import pytest

from oarlock.workflows.forge.http import rate_limit_wait

ISSUE_PATH = "/api/v3/repos/acme/calc/issues/1"
SPENT = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1030"}


@pytest.mark.parametrize(
    ("status", "headers", "body", "attempt", "seconds"),
    [
        (403, {"retry-after": "7"} | SPENT, "", 0, 7),
        (403, SPENT, "", 0, 31),
        (403, {}, "You have exceeded a secondary rate limit", 0, 60),
        (429, {}, "", 2, 240),
        (403, SPENT | {"x-ratelimit-remaining": "9"}, "Resource not accessible", 0, None),
        (404, SPENT, "", 0, None),
    ],
)
def test_the_wait_follows_githubs_rules(status, headers, body, attempt, seconds):
    assert rate_limit_wait(status, headers, body, attempt, now=1000) == seconds


def test_a_read_waits_out_a_short_rate_limit(repo, forge):
    forge.file_issue("One")
    forge.refusals = [(429, {"retry-after": "0"}, "Slow down")] * 2
    assert repo("triage", 1, "--no-duplicates").status == 0


def test_a_read_reports_a_long_rate_limit(repo, forge):
    forge.refusals = [(403, {"retry-after": "3000"}, "Slow down")]
    assert "try again in 3000 s" in repo("triage", 1).error


def test_a_read_follows_a_redirect_within_the_origin(repo, forge):
    forge.file_issue("One")
    forge.refusals = [(301, {"location": f"{forge.url}{ISSUE_PATH}"}, "Moved")]
    assert repo("triage", 1, "--no-duplicates").status == 0


def test_a_token_follows_no_redirect_to_another_origin(repo, forge):
    other_origin = forge.url.replace("127.0.0.1", "localhost")
    forge.refusals = [(301, {"location": f"{other_origin}{ISSUE_PATH}"}, "Moved")]
    assert "It has moved" in repo("triage", 1).error
    assert len(forge.exchanges) == 1


def test_a_token_that_the_forge_echoes_is_not_quoted(repo, home):
    (home / "repo-tokens/hub.read").write_text("stale-token")
    assert f"401 to GET {ISSUE_PATH}: Bad credentials: …" in repo("triage", 1).error
