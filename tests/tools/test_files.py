import json
import os
import resource
import signal

import pytest
from support import ISOLATING, call_tools, cli, make_files, parse_events, run_agent, run_flags

from oarlock.testing import Call, Raw, Reply, ScriptedModel


def edit(old, new, path="f", **more):
    return Call("edit", path=path, old_string=old, new_string=new, **more)


async def test_read_numbers_lines_and_pages(workspace):
    make_files(workspace, {"f": "".join(f"line {n}\r\n" for n in range(1, 3001))})
    page, whole, past = await call_tools(
        workspace,
        Call("read", path="/workspace/f", offset=10, limit=2),
        Call("read", path="f"),
        Call("read", path="f", offset=4000),
    )
    assert page.text == "    10\tline 10\n    11\tline 11\n[More follows. Go on with offset=12.]"
    assert whole.text.endswith("line 2000\n[More follows. Go on with offset=2001.]")
    assert whole.data["truncated"]
    assert "has 3,000 lines" in past.text


async def test_read_says_what_is_unusual_about_a_file(workspace):
    files = {
        "bin": b"\x89PNG\0\0",
        "none": "",
        "wide": "x" * 10_000 + "\nnext",
        "utf16": "é\nb".encode("utf-16"),
    }
    make_files(workspace, files)
    ends = await call_tools(workspace, *(Call("read", path=name) for name in (*files, ".", "no")))
    assert [end.text for end in ends] == [
        "bin is a binary file of 6 bytes; it is not shown.",
        "none is empty.",
        f"     1\t{'x' * 4000} [line cut]\n     2\tnext",
        "     1\té\n     2\tb\n[This file is UTF-16-LE. write and edit keep it so.]",
        ".: Is a directory. List it with ls.",
        "no: No such file or directory. Paths start at the workspace; "
        "find the file with glob or ls.",
    ]


EDITS = [
    (b"a\r\nb\r\nc\r\n", edit("a\nb", "x\ny\nz"), b"x\r\ny\r\nz\r\nc\r\n"),
    (b"a\r\nb", edit("b", "b\nc"), b"a\r\nb\r\nc"),
    (b"a\r\nb\r\n", edit("\nb", "\nc"), b"a\r\nc\r\n"),
    (b"a\nb\r\nc\nd\r\n", edit("a\nb\nc\n", "1\n2\n3\n"), b"1\n2\r\n3\nd\r\n"),
    (b"a\r\nb\r\n", edit("\r\n", "\n", replace_all=True), b"a\nb\n"),
    (b"\xef\xbb\xbfa = 1", edit("a", "b"), b"\xef\xbb\xbfb = 1"),
    (b"caf\xe9 x \xff", edit(" x", " y"), b"caf\xe9 y \xff"),
    (b"\xc3\xa9 \xff x", edit("é ", "é, "), b"\xc3\xa9, \xff x"),
    ("a\r\nb".encode("utf-16"), edit("a\nb", "é\nc"), "é\r\nc".encode("utf-16")),
    (b"x.y x.y xzy", edit("x.y", r"\1\g<0>", replace_all=True), rb"\1\g<0> \1\g<0> xzy"),
]


async def test_an_edit_changes_only_the_bytes_matched(workspace):
    calls = []
    for number, (before, call, _) in enumerate(EDITS):
        (workspace / str(number)).write_bytes(before)
        calls.append(Call("edit", **call.arguments | {"path": str(number)}))
    await call_tools(workspace, *calls)
    assert [(workspace / str(n)).read_bytes() for n in range(len(EDITS))] == [e[2] for e in EDITS]


async def test_a_failed_edit_helps_the_model_retry(workspace):
    text = "def f():\n\treturn 1\n\ndef g():\n\treturn 1\naaa\n"
    make_files(workspace, {"f": text, "latin": b"\xe9"})
    ends = await call_tools(
        workspace,
        edit("return 1", "x"),
        edit("aa", "x"),
        edit("def g():\n    return 1", "x"),
        edit("def gg():", "x"),
        edit("     1\tdef f():", "x"),
        edit("", "x"),
        edit("é", "€", path="latin"),
    )
    hints = ["2 places (lines 2, 5)", "2 places", "white space, from line 4:\ndef g():\n\treturn 1"]
    hints += ["nearest text is, from line 4", "line numbers", "use write", "is not UTF-8"]
    for end, hint in zip(ends, hints, strict=True):
        assert end.data["status"] == "error" and hint in end.text
    assert (workspace / "f").read_text() == text


@pytest.mark.parametrize("sandbox", [*ISOLATING, "none"])
async def test_mode_and_links_survive(workspace, sandbox):
    make_files(workspace, {"script": "old", "first": "old"})
    (workspace / "script").chmod(0o751)
    (workspace / "link").symlink_to("script")
    (workspace / "dangling").symlink_to("new/target")
    os.link(workspace / "first", workspace / "second")
    await call_tools(
        workspace,
        edit("old", "new", path="link"),
        edit("old", "longer", path="first"),
        Call("write", path="dangling", content="made"),
        sandbox=sandbox,
    )
    assert (workspace / "link").is_symlink() and (workspace / "script").read_text() == "new"
    assert (workspace / "script").stat().st_mode & 0o777 == 0o751
    assert (workspace / "second").read_text() == "longer"
    assert (workspace / "new/target").read_text() == "made"


@pytest.mark.slow
def test_a_failed_write_leaves_the_old_file_whole(workspace):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    old = "x" * 300_000
    make_files(workspace, {"f": old, "linked": old})
    os.link(workspace / "linked", workspace / "twin")
    calls = [edit("x", "y" * 5, path=path, replace_all=True) for path in ("f", "linked")]
    with ScriptedModel([Reply(calls=calls), "done"]) as model:
        done = cli(*run_flags(model, workspace), "--mode", "json", "go", preexec_fn=limit_file_size)
    ends = [event["text"] for event in parse_events(done.stdout) if event["kind"] == "tool_end"]
    assert ends == ["f: File too large.", "linked: File too large."]
    assert {p.name: p.read_text() for p in workspace.iterdir()} == dict.fromkeys(
        ["f", "linked", "twin"], old
    )


async def test_write_ls_and_delete_keep_their_order(workspace):
    (workspace / "link").symlink_to("d/f")
    ends = await call_tools(
        workspace,
        Call("write", path="d/f", content="one\n"),
        edit("one", "two", path="d/f"),
        Call("ls"),
        Call("delete", path="link"),
        Call("read", path="d/f"),
        Call("delete", path="d"),
        Call("delete", path="d/f"),
        Call("delete", path="d/"),
    )
    assert [end.text for end in ends[2:5]] == ["d/\nlink -> d/f", "Deleted link.", "     1\ttwo"]
    assert "not empty" in ends[5].text and not list(workspace.iterdir())


async def test_reads_in_one_reply_run_together(workspace):
    (workspace / "slow").write_text("a" * 40 + "\n" + "b\n" * 3_000_000)
    calls = [Call("grep", pattern=r"(?i)\w+\s+\d"), Call("ls"), Call("write", path="w", content="")]
    agent = await run_agent(workspace, [Reply(calls=calls), "done"])
    order = [(e.kind, e.tool) for e in agent.events if e.kind in ("tool_start", "tool_end")]
    assert order[:2] == [("tool_start", "grep"), ("tool_start", "ls")]
    assert order[-2:] == [("tool_start", "write"), ("tool_end", "write")]


@pytest.mark.parametrize("sandbox", [*ISOLATING, "none"])
async def test_file_tools_stay_inside_the_policy(workspace, tmp_path, home, sandbox):
    make_files(
        tmp_path,
        {"outside/secret": "CANARY", "project/.git/config": "", "oarlock-home/k": "CANARY"},
    )
    (workspace / "out").symlink_to(tmp_path / "outside")
    os.mkfifo(workspace / "fifo")
    ends = await call_tools(
        workspace,
        *(Call("read", path=p) for p in ("out/secret", "../outside/secret", f"{home}/k", "fifo")),
        *(
            Call("read", path=p)
            for p in (f"/proc/1/root{tmp_path}/outside/secret", "/proc/1/status")
        ),
        Call("write", path=".git/config", content="x"),
        Call("write", path="/usr/oarlock-test", content="x"),
        Call("delete", path="out/secret"),
        Call("grep", pattern="CANARY", path="out"),
        Call("grep", pattern="CANARY"),
        sandbox=sandbox,
    )
    assert [end.data["status"] for end in ends] == ["error"] * 10 + ["ok"]
    assert not any("CANARY" in end.text for end in ends)
    assert 'git = "commit"' in ends[6].text
    assert (tmp_path / "outside/secret").exists() and not (workspace / ".git/config").read_text()


async def test_bad_calls_come_back_as_errors(workspace):
    ends = await call_tools(
        workspace,
        Call("raed", path="f"),
        Call("read"),
        Call("read", file="f"),
        Call("read", path=3),
        Call("read", path="a\0b"),
        Call("write_todos", todos=[{"content": "x", "status": "done"}]),
        Call("write_todos", todos='[{"content": "x", "status": "pending"}]'),
    )
    hints = ["did you mean 'read'?", "'path' is missing", "'file' is not one", "of type string"]
    for end, hint in zip(ends, [*hints, "NUL", "choose from pending", "[ ] x"], strict=True):
        assert hint in end.text
    assert [end.data["status"] for end in ends] == ["error"] * 6 + ["ok"]


@pytest.mark.parametrize("arguments", ['{"path": "a', "[]", '{"path": NaN}', '{"limit": 1e999}'])
async def test_arguments_that_are_not_json_do_not_poison_the_history(workspace, arguments):
    call = {"index": 0, "id": "c", "function": {"name": "ls", "arguments": arguments}}
    chunk = {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    agent = await run_agent(workspace, [Raw(f"data: {json.dumps(chunk)}\n\n".encode()), "done"])
    assert agent.of("tool_end")[0].data["error"] == "bad_arguments"
    assert agent.model.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert all(json.loads(event.to_json()) for event in agent.events)


@pytest.mark.parametrize("sandbox", [*ISOLATING, "none"])
async def test_delete_takes_no_guard_away(workspace, sandbox):
    guarded = {".env": "KEY", "locked": "x", ".git": "gitdir: elsewhere"}
    guarded["p.toml"] = 'filesystem = { hide = [".env", "empty"], read = ["locked"] }'
    make_files(workspace, guarded)
    (workspace / "empty").mkdir()
    calls = [Call("delete", path=name) for name in (*guarded, "empty")]
    calls += [Call("write", path=name, content="") for name in guarded]
    ends = await call_tools(workspace, *calls, policy=workspace / "p.toml", sandbox=sandbox)
    assert {end.data["error"] for end in ends} == {"denied"}
    assert {name: (workspace / name).read_text() for name in guarded} == guarded


async def test_a_tilde_is_the_sandboxs_home(workspace):
    _, shown = await call_tools(
        workspace, Call("write", path="~/n", content="x"), Call("execute", command="cat ~/n")
    )
    assert shown.text == "x" and not list(workspace.iterdir())
