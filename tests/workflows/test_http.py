import pytest

from oarlock.workflows.forge.http import rate_limit_wait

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


def test_reads_wait_out_a_short_limit_and_report_a_long_one(repo, forge):
    forge.file_issue("One")
    forge.refusals = [(429, {"retry-after": "0"}, "Slow down")] * 2
    assert repo("triage", 1, "--no-duplicates").status == 0
    forge.refusals = [(403, {"retry-after": "3000"}, "Slow down")]
    assert "try again in 3000 s" in repo("triage", 1).error


def test_a_token_follows_no_redirect_to_another_origin_and_is_never_quoted(repo, forge, home):
    forge.file_issue("One")
    moved = f"{forge.url}/api/v3/repos/acme/calc/issues/1"
    forge.refusals = [(301, {"location": moved}, "Moved")]
    assert repo("triage", 1, "--no-duplicates").status == 0
    forge.exchanges.clear()
    forge.refusals = [(301, {"location": moved.replace("127.0.0.1", "localhost")}, "Moved")]
    assert "It has moved" in repo("triage", 1).error
    assert len(forge.exchanges) == 1
    (home / "repo-tokens/hub.read").write_text("stale-token")
    assert (
        "401 to GET /api/v3/repos/acme/calc/issues/1: Bad credentials: …" in repo("triage", 1).error
    )
