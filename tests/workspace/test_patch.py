"""Whatever is done to a tree, git turns the original into the same thing with our patch."""

import io
import os
import random
import shutil
import subprocess

import pytest
from support import git, make_files, needs

from oarlock.workspace.fs import copy_tree, remove_tree
from oarlock.workspace.patch import Trees, write_patch

pytestmark = needs("git")

NAMES = ["a", "b c", "dev", 'q"\\', "é", "t\tab", "new\nline", os.fsdecode(b"\xff"), "-", "x.py"]
LINES = [b"same\n"] * 6 + [b"\n", b"crlf\r\n", b"--- a/x\n", b"\x0c\xe2\x80\xa8\n", b"lone\rcr\n"]


def snapshot(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
        if path.is_symlink() or (path.is_file() and ".git" not in path.parts)
    }


def content(dice, old=b""):
    if dice.random() < 0.2:
        return dice.choice([b"", b"caf\xe9\n", dice.randbytes(dice.randrange(200))])
    lines = old.splitlines(keepends=True)
    for _ in range(dice.choice([1, 2] if lines else [1, 40])):
        at = dice.randint(0, len(lines))
        lines[at : at + dice.choice([0, 1])] = [dice.choice([*LINES, b"%d\n" % at])]
    return b"".join(lines)[: dice.choice([None, None, -1])]


def disturb(dice, folder):
    path = folder / dice.choice(NAMES)
    if path.is_dir() and not path.is_symlink() and dice.random() < 0.7:
        return disturb(dice, path)
    is_file, action = path.is_file() and not path.is_symlink(), dice.randrange(9)
    if is_file and action < 6:
        path.write_bytes(content(dice, path.read_bytes())) if action else path.chmod(0o755)
        return None
    remove_tree(path)
    path.unlink(missing_ok=True)
    if action < 5:
        path.write_bytes(content(dice))
    elif action == 5:
        path.symlink_to(dice.choice(["nowhere", "no where"]))
    elif action < 8:
        make_files(path, {dice.choice(NAMES): content(dice)})
    return None


def patch_of(base, change, outputs=()):
    copy = base.with_name(f"{base.name}-copy")
    copy_tree(str(base), str(copy))
    copied = copy.stat().st_ctime_ns
    change(copy)
    file, trees = io.BytesIO(), Trees(*map(str, (base, base, copy)), copied)
    assert not write_patch(file, trees, outputs)
    return file.getvalue(), copy


def test_seeded_changes_apply(tmp_path):
    kinds = set()
    for seed in range(40):
        dice, base = random.Random(seed), tmp_path / str(seed)
        base.mkdir()
        for _ in range(25):
            disturb(dice, base)
        patch, copy = patch_of(base, lambda copy: [disturb(dice, copy) for _ in range(15)])  # noqa: B023
        kinds |= {line[:8] for line in patch.decode().split("\n")}
        done = subprocess.run(["git", "apply"], input=patch, cwd=base, capture_output=True)
        assert done.returncode == 0, (seed, done.stderr)
        assert snapshot(base) == snapshot(copy), seed
    assert kinds >= {"GIT bina", "old mode", "deleted ", "new file", "\\ No new"}


@pytest.mark.parametrize("index_version", [2, 4])
def test_ignored_files_count_only_if_tracked_or_outputs(workspace, index_version):
    files = {".gitignore": "*.log\nbuild/", "kept.log": "", "kept2.log": "", "one/f": "1"}
    make_files(workspace, files | {"two/f": "2"})
    git(workspace, "init")
    git(workspace, "add", "-f", ".")
    git(workspace, "update-index", "--index-version", str(index_version))

    def change(copy):
        made = ["kept2.log", "new.log", "build/out", "__pycache__/x", "env/pyvenv.cfg", "env/lib"]
        make_files(copy, dict.fromkeys(made, "x"))
        shutil.rmtree(copy / "one")
        (copy / "two").rename(copy / "one")

    patch, _ = patch_of(workspace, change, ["build"])
    headers = [line.split()[2] for line in patch.decode().split("\n") if line.startswith("diff")]
    assert headers == ["a/build/out", "a/kept2.log", "a/one/f", "a/two/f"]
