"""ledger, check, rescue, manifest, compare, settings, and the agent's tool."""

import hashlib
import json
import os
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import make_files, started, wait_until
from terminal import in_terminal
from workflows.stand_in import WRITE
from workflows.upkeep import CALC, JUDGEMENT, REPAIR

from oarlock.base.folders import Folders
from oarlock.control.client import live_sessions
from oarlock.doctor import repo as repo_checks
from oarlock.doctor.findings import DoctorContext
from oarlock.workflows.database import RunRecord

DAY = 86_400


def ran(context, days_ago, outcome="done"):
    run = RunRecord(os.urandom(6).hex(), "triage", 1, time.time() - days_ago * DAY, outcome, False)
    context.database.add_run(run)
    return run.id


def test_a_mistyped_issue_number_is_no_fault(repo):
    assert "404" in repo("triage", 99).error
    assert repo("ledger").status == 5


def test_a_trial_needs_a_finished_run_on_seven_days_in_a_row(repo, context):
    for days_ago in (1, 2, 3, 5, 6, 7):
        ran(context, days_ago)
    ran(context, 4, "cancelled")
    assert "6 of its 7 days" in repo("ledger").out
    ran(context, 4, "blocked")
    assert repo("ledger").status == 0


def test_a_failed_run_spoils_only_a_trial_that_includes_its_day(repo, context):
    for days_ago in range(1, 8):
        ran(context, days_ago)
    ran(context, 8, "failed")
    assert repo("ledger").status == 0
    assert repo("ledger", "--since", datetime.now(UTC).date() - timedelta(8)).status == 1


def test_a_trial_cannot_begin_in_the_future(repo):
    assert repo("ledger", "--since", "9999-12-31").status == 2


def test_a_write_without_approval_is_a_fault(repo, context):
    context.database.log("written", "0123456789abcdef")
    said = repo("ledger")
    assert said.status == 1
    assert "written without approval" in said.out


def faults(repo):
    findings = repo("check", "--json").json["findings"]
    return [f"{f['check']}: {f['text']}" for f in findings if f["status"] != "ok"]


@pytest.fixture
def damage(context, forge, home):
    """Give a function that causes four faults, and returns the ids of a run and a request."""

    def damage():
        dead_run = ran(context, 0, None)
        make_files(context.run_folder(dead_run), {"scratch/copy/file": ""})
        old_request = context.database.add_request({"needs": None, "summary": "Old"}, "subject")
        context.database.query("UPDATE requests SET made = ?", time.time() - 73 * 3600)
        (home / "repo-tokens/hub.write").chmod(0o644)
        forge.repos.clear()
        return dead_run, old_request.id

    return damage


def test_check_finds_each_fault(repo, damage):
    before = faults(repo)
    assert all(fault.startswith("models:") for fault in before)  # the scripted ones have no list
    damage()
    found = [fault for fault in faults(repo) if fault not in before]
    for fault, word in zip(found, ("died", "over 72 hours", "other users", "404"), strict=True):
        assert word in fault


def test_the_doctor_finds_a_run_that_died(damage):
    damage()
    findings = repo_checks.check_repo(DoctorContext(Folders.find(), "/"))
    assert any("died" in finding.text for finding in findings)


def test_rescue_offers_a_repair_without_making_it(repo, context, damage):
    dead_run, _ = damage()
    said = repo("rescue")
    assert said.status == 5
    assert f"--mend clear:{dead_run}" in said.out
    assert context.orphans()


def test_rescue_refuses_a_repair_that_it_did_not_offer(repo, damage):
    _, old_request = damage()
    assert repo("rescue", "--mend", f"clear:{old_request}").status == 2
    assert repo.states() == {old_request: "waiting"}


def test_rescue_makes_only_the_repair_that_it_is_told_to(repo, context, damage):
    dead_run, old_request = damage()
    assert repo("rescue", "--mend", f"clear:{dead_run}").status == 0
    assert not context.orphans()
    assert not (context.run_folder(dead_run) / "scratch").exists()
    assert repo.states() == {old_request: "waiting"}


def test_no_diagnosis_or_repair_sends_the_write_token(repo, forge, damage):
    repo("check")
    dead_run, _ = damage()
    repo("check")
    list(repo_checks.check_repo(DoctorContext(Folders.find(), "/")))
    repo("rescue")
    repo("rescue", "--mend", f"clear:{dead_run}")
    assert forge.exchanges
    assert WRITE not in {exchange.token for exchange in forge.exchanges}


def test_rescue_passes_over_a_repair_that_an_earlier_one_made_needless(repo, context):
    first = context.database.add_request({"needs": None, "summary": "First"}, "subject")
    for needs, summary in ((first.id, "Second"), (None, "Third")):
        context.database.add_request({"needs": needs, "summary": summary}, "subject")
    context.database.query("UPDATE requests SET made = 0")
    (repo.home / "repo.toml").unlink()  # so that there is little to diagnose
    with in_terminal("repo", "rescue") as terminal:
        for summary in ("First", "Third"):
            terminal.expect(f"{summary}? [yes/no]")
            terminal.type("y\n")
        terminal.expect("There is no repair to offer")
    assert list(repo.states().values()) == ["rejected", "void", "rejected"]


def test_rescue_pauses_a_run_until_it_is_let_go(repo, forge, models, home):
    forge.file_issue("One")
    paused = threading.Event()
    models.answers = {"Triage": lambda _: paused.wait(30) and JUDGEMENT | {"labels": ["bug"]}}
    with started("repo", "triage", 1, "--no-duplicates") as process:
        wait_until(lambda: models.requests)
        (run,) = repo("rescue", "--json").json["paused"]
        paused.set()
        wait_until(lambda: [s["state"] for _, s in live_sessions(home, [])] == ["paused"])
        assert repo.states() == {}
        repo("rescue", "--mend", f"continue:{run}")
        assert process.wait(30) == 0
    assert list(repo.states().values()) == ["waiting"]


@pytest.fixture
def acceptance(repo, workspace, tmp_path):
    """The project's test fails. Its acceptance command passes only in a sandbox, after set-up."""
    make_files(workspace, CALC)
    leave = f"test -f ~/made && touch made; ! touch {tmp_path}/forge/escaped"
    (tmp_path / "forge").mkdir()
    repo.configure(f'folder = "{workspace}"\nsetup = "touch ~/made"\nacceptance = ["{leave}"]')


def test_acceptance_commands_are_only_listed_by_default(repo, acceptance):
    assert [one["passed"] for one in repo("check", "--json").json["acceptance"]] == [None, None]


def test_acceptance_commands_run_on_a_sandboxed_copy(repo, workspace, acceptance):
    said = repo("check", "--run", "--json")
    assert said.status == 1
    assert [one["passed"] for one in said.json["acceptance"]] == [False, True]
    assert not (workspace / "made").exists()


def test_acceptance_commands_pass_once_the_project_is_repaired(repo, acceptance):
    os.system(REPAIR)
    assert "0 failed commands" in repo("check", "--run").out


@pytest.fixture
def copy(workspace, tmp_path):
    """Fill the workspace, and return a copy of it that lacks the ignored file."""
    odd = os.fsdecode(b"new\nline\xff")
    make_files(workspace, {"a": "1", "b/c": "2", odd: "3", ".gitignore": "junk", "junk": ""})
    (workspace / "link").symlink_to("a")
    copy = shutil.copytree(workspace, tmp_path / "copy", symlinks=True)
    (copy / "junk").unlink()
    return copy


@pytest.fixture
def altered_copy(copy, workspace):
    """In this copy a link has become a file, and a folder has become a link."""
    (copy / "link").unlink()
    (copy / "link").write_text("a")
    shutil.rmtree(copy / "b")
    (copy / "b").symlink_to(workspace / "b")
    return copy


def test_a_manifest_lists_a_file_with_its_digest(repo, copy):
    assert f"{hashlib.sha256(b'2').hexdigest()}  b/c\n" in repo("manifest").out


def test_compare_notes_an_extra_file_without_failing(repo, copy, tmp_path):
    stored = tmp_path / "manifest.json"
    stored.write_text(repo("manifest", "--json").out)
    (copy / "more").touch()
    said = repo("compare", copy, "--manifest", stored)
    assert said.status == 0
    assert said.out.split()[:2] == ["extra", "more"]


def test_compare_fails_on_missing_and_changed_files(repo, altered_copy):
    said = repo("compare", altered_copy, "--json")
    assert said.status == 1
    assert said.json["missing"] == ["b/c"]
    assert said.json["changed"] == ["link"]


def test_compare_passes_over_skipped_paths(repo, altered_copy):
    assert repo("compare", altered_copy, "--skip", "b", "--skip", "link").status == 0


def test_a_manifest_with_a_path_outside_the_folder_is_refused(repo, copy, tmp_path):
    stored = tmp_path / "manifest.json"
    stored.write_text(json.dumps({"format": 1, "files": {"../a": "0" * 64}}))
    assert "not a manifest" in repo("compare", copy, "--manifest", stored).error


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[forges.x]\nkind = "gitea"\nurl = "http://forge.invalid"', "use https"),
        ('[forges.x]\nkind = "gitea"\nurl = "https://u:p@forge.invalid"', "no login"),
        ('[projects."a/../b"]', "OWNER/NAME"),
        ('tets = "make"', "did you mean 'test'"),
        ('[embeddings]\napi = "ollama"', "needs url and model"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line(repo, text, complaint):
    repo.configure(text)
    said = repo("triage", 1)
    assert said.status == 2
    assert "repo.toml:" in said.error
    assert complaint in said.error
