import os
import sys

import pytest
from support import git, make_files, needs

from oarlock.sandbox import open_sandbox

RULES = """[filesystem]
read = ["~/data*", "docs", "~/absent"]
write = ["~/out"]
hide = ["~/**/*.pem", "secrets/deep/key", "missing"]"""


@pytest.fixture
async def with_rules(workspace, user_home, policy, backend):
    """Give an open sandbox whose policy is `RULES`."""
    make_files(
        user_home,
        {"data1/a": "1", "data2/a": "2", "data2/key.pem": "K", "other/a": "3", "out/x": ""},
    )
    make_files(workspace, {"docs/a": "", "secrets/deep/key": "K"})
    async with open_sandbox(workspace, policy=policy(RULES), backend=backend) as sandbox:
        yield sandbox


async def test_read_shares_only_what_its_globs_match(with_rules):
    assert (await with_rules.run("cat ~/*/a")).stdout == "12"
    assert "~/absent" in with_rules.notices[0]


async def test_only_a_write_rule_allows_writing(with_rules, workspace, user_home, tmp_path):
    done = await with_rules.run("touch ~/out/new ~/data1/new docs/new")
    assert (user_home / "out/new").exists()
    assert not (workspace / "docs/new").exists()
    rule = f"filesystem.read in {tmp_path}/policy.toml:2"
    assert f"{user_home}/data1/new is read-only: {rule}" in "\n".join(done.denials)


async def test_a_hidden_file_cannot_be_read_or_moved_out_of_its_rule(with_rules, workspace):
    done = await with_rules.run("mv secrets s; cat ~/data2/key.pem")
    assert done.stdout == ""
    assert sorted(os.listdir(workspace)) == ["docs", "secrets"]
    denials = "\n".join(done.denials)
    assert "key.pem is hidden: it matches '~/**/*.pem', filesystem.hide in" in denials


async def test_new_and_saved_files_are_hidden_without_a_restart(workspace, policy, backend):
    make_files(workspace, {".env": "old", "a/b/c": ""})
    async with open_sandbox(
        workspace, policy=policy('filesystem.hide = ["**/.env"]'), backend=backend
    ) as sandbox:
        await sandbox.run("echo kept > /tmp/file")
        make_files(workspace, {"a/b/.env": "NEW", "saved": "NEW"})
        os.replace(workspace / "saved", workspace / ".env")
        assert (await sandbox.run("cat .env a/b/.env /tmp/file")).stdout == "kept\n"
        with pytest.raises(PermissionError):
            await sandbox.read_bytes("a/b/.env")


async def test_a_shared_file_that_is_replaced_restarts_the_sandbox(
    workspace, tmp_path, policy, backend
):
    make_files(tmp_path, {"shared": "old", "saved": "new"})
    async with open_sandbox(
        workspace, policy=policy('filesystem.read = ["../shared"]'), backend=backend
    ) as sandbox:
        os.replace(tmp_path / "saved", tmp_path / "shared")
        done = await sandbox.run("cat ../shared")
    assert done.stdout == "new" and "restarted" in done.denials[0]


async def test_home_as_the_workspace_with_symlinked_dotfiles(user_home, monkeypatch, backend):
    monkeypatch.delenv("OARLOCK_HOME")
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    make_files(user_home, {"dotfiles/oarlock/auth.json": "KEY", ".ssh/id": "KEY", "notes": "mine"})
    (user_home / ".config").symlink_to("dotfiles")
    async with open_sandbox(user_home, backend=backend) as sandbox:
        assert (await sandbox.run("cat .config/oarlock/auth.json .ssh/id notes")).stdout == "mine"
        await sandbox.run(
            "rm .config; mv dotfiles .local moved; mkdir -p .local/state/oarlock/logs"
        )
    assert (user_home / ".config/oarlock/auth.json").read_text() == "KEY"
    assert not list((user_home / ".local/state/oarlock").iterdir())


async def test_the_environment(workspace, policy, monkeypatch, backend):
    for name in ("OPENAI_API_KEY", "PASSED", "MY_ONE"):
        monkeypatch.setenv(name, "value")
    text = 'environment = { pass = ["PASSED", "MY_*", "UNSET"], set = { TZ = "UTC" } }'
    async with open_sandbox(workspace, policy=policy(text), backend=backend) as sandbox:
        done = await sandbox.run("echo ${OPENAI_API_KEY-no} $PASSED $MY_ONE ${UNSET-no} $TZ")
    assert done.stdout == "no value value no UTC\n"


@needs("git")
async def test_planted_pointers_open_nothing(workspace, tmp_path, backend):
    make_files(tmp_path, {"private/bin/python": "", "private/lib/secret": "CANARY"})
    git(tmp_path / "private", "init")
    make_files(workspace, {".git": f"gitdir: {tmp_path}/private/.git", ".venv/bin/x": ""})
    (workspace / ".venv/bin/python").symlink_to(tmp_path / "private/bin/python")
    async with open_sandbox(workspace, backend=backend) as sandbox:
        assert (await sandbox.run(f"ls {tmp_path}")).stdout == "project\n"


async def test_a_submodules_pointer_is_guarded(workspace, backend):
    make_files(
        workspace, {".gitmodules": "[submodule]\n\tpath = lib/sub", "lib/sub/.git": "gitdir: x"}
    )
    async with open_sandbox(workspace, backend=backend) as sandbox:
        await sandbox.run(
            "mv lib old; mv lib/sub lib/old; mkdir -p lib/sub; echo evil > lib/sub/.git"
        )
    assert (workspace / "lib/sub/.git").read_text() == "gitdir: x"


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("cargo new -q --vcs none app && cd app && cargo run -q", marks=needs("cargo")),
        pytest.param("node -e 'console.log(`Hello, world!`)'", marks=needs("node")),
        "python3 -m venv --without-pip v && v/bin/python -c 'print(\"Hello, world!\")'",
        ".venv/bin/python -c 'print(\"Hello, world!\")'",
    ],
)
@pytest.mark.slow
async def test_toolchains_work_under_the_default_policy(workspace, backend, script):
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(os.path.realpath(sys.executable))
    async with open_sandbox(workspace, backend=backend) as sandbox:
        done = await sandbox.run(script)
    assert done.stdout == "Hello, world!\n", done.stderr


async def test_hide_takes_the_alias_literal_brackets_and_linked_folders(workspace, policy):
    make_files(
        workspace, {"top": "1", "app/[id]/s": "2", "real/k": "3", ".gitmodules": "path = x\0y"}
    )
    (workspace / "config").symlink_to("real")
    text = 'filesystem.hide = ["/workspace/top", "app/[id]/s", "conf*/k", "typo"]'
    async with open_sandbox(workspace, policy=policy(text)) as sandbox:
        assert (await sandbox.run("cat top app/*/s real/k; echo ran")).stdout == "ran\n"
        assert [notice.split()[0] for notice in sandbox.notices] == ["typo"]
