import random

import pytest
from support import call_tools, git, make_files, needs

from oarlock.testing import Call
from oarlock.tools.builtin import search


async def test_glob_and_grep_find_what_matches_and_is_not_ignored(workspace):
    make_files(
        workspace,
        {
            ".gitignore": "build/\n*.log\n",
            "src/a.py": "x = 1\r\nneedle = 2\r\n",
            "src/deep/b.c": "Needle",
            "top.py": "-" * 1000 + "needle" + "-" * 1000,
            "build/c.py": "needle",
            "src/d.log": "needle",
            "data.bin": b"needle\0",
            "big.txt": "hay\n" * 400_000 + "pin\n",
        },
    )
    expected = {
        Call("glob", pattern="*.py"): "src/a.py\ntop.py",
        Call("glob", pattern="src/**/*.{py,c}"): "src/a.py\nsrc/deep/b.c",
        Call("glob", pattern="/workspace/src/*"): "src/a.py",
        Call("glob", pattern="*", path="build"): "build/c.py",
        Call(
            "grep", pattern="(?i)^needle", path="src"
        ): "src/a.py:2:needle = 2\nsrc/deep/b.c:1:Needle",
        Call("grep", pattern=r"\d$", glob="*.py"): "src/a.py:1:x = 1\nsrc/a.py:2:needle = 2",
        Call("grep", pattern="needle", path="top.py"): f"top.py:1:…{'-' * 150}needle{'-' * 144}…",
        Call("grep", pattern=r"\s*needle =", glob="!*.txt"): "src/a.py:2:needle = 2",
        Call("grep", pattern="pin"): "big.txt:400001:pin",
    }
    assert [end.text for end in await call_tools(workspace, *expected)] == list(expected.values())


async def test_too_many_results_are_marked_as_partial(workspace):
    make_files(workspace, {f"many/{n}": "hit" for n in range(1100)})
    calls = Call("glob", pattern="*"), Call("grep", pattern="hit"), Call("ls", path="many")
    for end in await call_tools(workspace, *calls):
        assert end.data["truncated"]
        assert "[Partial: " in end.text


async def test_a_search_that_runs_out_of_time_is_marked_as_partial(workspace, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0.1)
    make_files(workspace, {"trap": "a" * 5000 + "!"})
    (end,) = await call_tools(workspace, Call("grep", pattern=r"^(a|a?)+$", path="trap"))
    assert end.data["truncated"]
    assert "[Partial: the search stopped" in end.text


async def test_a_pattern_that_is_no_regular_expression_is_refused(workspace):
    (end,) = await call_tools(workspace, Call("grep", pattern="("))
    assert end.data["error"] == "bad_arguments"


@needs("git")
@pytest.mark.parametrize("seed", range(3))
async def test_gitignore_is_read_as_git_reads_it(workspace, seed):
    rng = random.Random(seed)
    names = ["a", "b", "ab", "a.c", "b.o", ".x", "a b", "[a]", "#a"]
    globs = [*names, "*", "*.c", "a*", "?", "**", "[ab]", "[!a]*", "[a-c].?", r"\[a]", r"\#a", "a "]

    def rule():
        path = "/".join(rng.choices(globs, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!", "/", "!/"]) + path + rng.choice(["", "", "/"])

    for case in range(25):
        folders = ["", "a/", "b/", "a/b/", "a/b/a/"]
        files = {folder + name: "" for folder in folders for name in names[2:]}
        files |= {f"{f}.gitignore": "\n".join(rule() for _ in range(4)) for f in folders[:2]}
        make_files(workspace / str(case), files)
    git(workspace, "init")
    (workspace / ".git/info/exclude").write_text("/0/b/\n")
    (found,) = await call_tools(workspace, Call("glob", pattern="*"))
    listed = git(workspace, "ls-files", "-z", "--others", "--exclude-standard").strip("\0")
    assert sorted(found.text.split("\n")) == sorted(listed.split("\0"))
