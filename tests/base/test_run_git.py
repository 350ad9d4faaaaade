"""These tests run the real git through both of the runner's methods."""

import os
from functools import partial

import pytest
import trio

from oarlock.base.git import Git, GitError, isolated_environment, user_environment

IDENTITY = {"user.name": "Tester", "user.email": "tester@localhost"}


@pytest.fixture(params=["blocking", "trio"])
def run(request):
    if request.param == "blocking":
        return Git.run_blocking
    return lambda *arguments, **options: trio.run(partial(Git.run, *arguments, **options))


@pytest.fixture
def git(tmp_path):
    git = Git(tmp_path, isolated_environment(IDENTITY))
    git.run_blocking("init", "-q")
    return git


def test_stdin_goes_in_and_stdout_comes_back(git, run):
    blob = run(git, "hash-object", "-w", "--stdin", stdin=b"\xff\0").decode().strip()
    assert run(git, "cat-file", "blob", blob) == b"\xff\0"


def test_hooks_do_not_run(git, run):
    hook = git.folder / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    run(git, "commit", "--allow-empty", "-m", "first")
    assert run(git, "log", "--format=%s") == b"first\n"


def test_a_repository_above_the_folder_is_not_used(git, run):
    (git.folder / "below").mkdir()
    with pytest.raises(GitError, match="git status failed: fatal: not a git repository"):
        run(git._replace(folder=git.folder / "below"), "status")


def test_a_missing_git_is_named(tmp_path, run):
    with pytest.raises(GitError, match="Install it") as raised:
        run(Git(tmp_path, {"PATH": str(tmp_path)}), "status")
    assert raised.value.reason == "not_installed"


def test_git_is_ended_at_its_time_limit(tmp_path, run):
    os.mkfifo(tmp_path / "never-written")
    git = Git(tmp_path, isolated_environment({}), seconds=0.05)
    with pytest.raises(GitError) as raised:
        run(git, "hash-object", "never-written")
    assert raised.value.reason == "timed_out"


def test_only_the_user_environment_has_the_users_configuration(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[user]\nname = Tester\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert Git(tmp_path, user_environment()).run_blocking("config", "user.name") == b"Tester\n"
    with pytest.raises(GitError):
        Git(tmp_path, isolated_environment({})).run_blocking("config", "user.name")
