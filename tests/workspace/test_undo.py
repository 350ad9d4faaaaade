import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support import cli, git, make_files, needs, run_agent, run_flags, started, wait_until
from terminal import in_terminal

from oarlock.core.records import Snapshotted
from oarlock.store.journal import Journal
from oarlock.testing import Call, ScriptedModel
from oarlock.workspace import snapshots

FILES = {
    "a.txt": "one\r\ntwo",
    "bin": b"\0\1",
    "d/e/f": "deep",
    "run.sh": "",
    "swap": "file",
    "dir/x": "x",
}


def turn(workspace, command, *flags):
    with ScriptedModel([Call("ls"), Call("execute", command=command), Call("ls"), "done"]) as model:
        assert cli(*run_flags(model, workspace), *flags or ("--name", "s"), "go").returncode == 0
    return model


def picture(folder):
    def look(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): look(path) for path in folder.rglob("*")}


def test_undo_restores_everything_without_git(workspace, tmp_path):
    make_files(workspace, FILES)
    make_files(tmp_path, {"outside/x": "safe"})
    (workspace / "link").symlink_to("a.txt")
    before = picture(workspace)
    turn(
        workspace,
        "echo 3 >> a.txt; chmod 444 a.txt; echo > bin; rm -r d; chmod +x run.sh; ln -sf bin link; "
        f"mkdir -p new/empty; touch new/$'\\xff\\n'; rm swap; mkdir swap; touch swap/y; "
        f"rm -r dir; ln -s {tmp_path}/outside dir",
    )
    assert cli("sessions", "undo", "s").returncode == 0
    assert picture(workspace) == before and (tmp_path / "outside/x").read_text() == "safe"
    assert "nothing to undo" in cli("sessions", "undo", "s").stderr
    assert (
        "I undid" in turn(workspace, "true", "--resume", "s").requests[0]["messages"][-2]["content"]
    )


@needs("git")
def test_the_diff_applies_and_git_is_untouched(workspace, tmp_path):
    make_files(workspace, FILES)
    git(workspace, "init")
    git(workspace, "add", "a.txt")
    copy, repository = shutil.copytree(workspace, tmp_path / "copy"), picture(workspace / ".git")
    turn(
        workspace, "echo 3 >> a.txt; rm swap; chmod +x run.sh; printf '\\xe9' > 'é q'; touch empty"
    )
    turn(workspace, "echo 4 >> a.txt; rm dir/x; ln -s a.txt dir/x", "--resume", "s")
    patch = cli("sessions", "diff", "s", text=False).stdout
    subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=copy, input=patch, check=True)
    assert picture(copy) == picture(workspace)
    second = json.loads(cli("sessions", "diff", "s", "--turn", 2, "--json").stdout)["files"]
    assert [file["path"] for file in second] == ["a.txt", "dir/x"]
    for _ in range(2):
        cli("sessions", "undo", "s")
    assert (workspace / "a.txt").read_bytes() == b"one\r\ntwo" and picture(
        workspace / ".git"
    ) == repository


def test_what_is_left_out_is_named_and_left_alone(workspace):
    make_files(workspace, {".gitignore": ".env\nbuild/", ".env": "mine", "big": bytes(11_000_000)})
    turn(workspace, "rm .gitignore; mkdir build; touch build/x; echo >> big")
    done = cli("sessions", "undo", "s")
    assert "(ignored): .env" in done.stderr and "(too large): big" in done.stderr
    assert sorted(os.listdir(workspace)) == [".env", ".gitignore", "big"]


def test_later_edits_are_never_overwritten_without_a_question(workspace, home):
    make_files(workspace, {"a": "original", "b": "original"})
    turn(workspace, "echo agent | tee a b")
    make_files(workspace, {"a": "mine", "unrelated": "mine"})
    refused = cli("sessions", "undo", "s")
    assert refused.returncode == 1 and "a changed after turn 1" in refused.stderr
    with in_terminal("sessions", "undo", "s") as terminal:
        terminal.expect("[y/N]")
        terminal.type("\n")
        assert terminal.process.wait() == 1
    assert (workspace / "b").read_text() == "agent\n"
    assert cli("sessions", "undo", "s", "--turn", 1, "--yes").returncode == 0
    assert [(workspace / name).read_text() for name in ("a", "b", "unrelated")] == [
        "original",
        "original",
        "mine",
    ]
    assert {p.name: p.read_text() for p in home.glob("logs/*/undo-*/*")} == {
        "a": "mine",
        "b": "agent\n",
    }


def test_an_ignored_file_that_was_moved_is_not_lost(workspace, home):
    make_files(workspace, {".gitignore": ".env", ".env": "only copy"})
    turn(workspace, "mv .env app.env")
    assert "moved or deleted .env" in cli("sessions", "undo", "s").stderr
    assert (workspace / "app.env").exists()
    backup = json.loads(cli("sessions", "undo", "s", "--yes", "--json").stdout)["backup"]
    assert Path(backup, "app.env").read_text() == "only copy"


async def test_an_edit_during_a_turn_of_file_tools_is_asked_about(workspace):
    def script(request):
        if len(request["messages"]) == 2:
            return Call("write", path="/workspace/theirs", content="")
        (workspace / "mine").touch()
        return "done"

    await run_agent(workspace, script, name="s")
    assert "oarlock: mine changed during turn 1" in cli("sessions", "undo", "s").stderr


def test_a_folder_in_the_way_goes_into_the_backup(workspace, home):
    make_files(workspace, {".gitignore": "cache/", "tool": "script", "z": "last"})
    before = picture(workspace)
    turn(workspace, "rm tool z; mkdir -p tool/cache; touch tool/main tool/cache/x")
    assert cli("sessions", "undo", "s").returncode == 0 and picture(workspace) == before
    assert list(home.glob("logs/*/undo-*/tool/cache/x"))


def test_the_diff_leaves_out_edits_between_turns(workspace):
    turn(workspace, "echo one > a")
    (workspace / "a").write_text("one\nUSER\n")
    turn(workspace, "echo two >> a", "--resume", "s")
    added = [
        line
        for line in cli("sessions", "diff", "s").stdout.split("\n")
        if line[:2] in ("+o", "+t", "+U")
    ]
    assert added == ["+one", "+two"]


def test_a_crashed_turn_can_be_undone_from_a_fork_that_outlives_it(workspace):
    script = [Call("execute", command="touch made; sleep 600")]
    with ScriptedModel(script) as model, started(*run_flags(model, workspace), "--name", "s", "go"):
        wait_until((workspace / "made").exists)
    cli("sessions", "fork", "s", "--name", "copy")
    cli("sessions", "delete", "s")
    assert "--yes" in cli("sessions", "undo", "copy").stderr
    assert cli("sessions", "undo", "copy", "--yes").returncode == 0 and not os.listdir(workspace)


@pytest.mark.parametrize(
    ("steps", "options", "taken"),
    [
        ([Call("ls")], {}, 0),
        ([Call("execute", command="true")] * 4, {}, 2),
        ([Call("execute", command="true")], {"snapshots": False}, 0),
    ],
)
async def test_snapshots_are_taken_once_a_turn_and_only_for_changes(
    workspace, home, steps, options, taken
):
    agent = await run_agent(workspace, [*steps, "done"], **options)
    with closing(Journal(home)) as journal:
        assert (
            sum(isinstance(e.record, Snapshotted) for e in journal.entries(agent.session.id))
            == taken
        )


async def test_a_workspace_that_is_too_large_is_said_to_have_no_undo(workspace, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 2)
    make_files(workspace, FILES)
    agent = await run_agent(workspace, [Call("delete", path="bin"), "done"])
    assert "cannot be undone" in agent.of("notice")[0].text and not (workspace / "bin").exists()
