"""A turn, as it looks and is steered in the real program."""
# ruff: noqa: RUF001

import base64
import json
import re
import threading

from support import cli, git, is_running, make_files, unique_sleep, user_messages

from oarlock.testing import Call, Reply

ESC, ALT_ENTER, ALT_UP, DOWN, F2 = "\x1b", "\x1b\r", "\x1b[1;3A", "\x1b[B", "\x1bOQ"
CTRL_C, CTRL_D, CTRL_O, CTRL_R, CTRL_T, CTRL_X = "\x03", "\x04", "\x0f", "\x12", "\x14", "\x18"


def turns(terminal, number):
    terminal.until(lambda: terminal.everything.count("\nDone · ") == number, f"turn {number}")


def cell_at(terminal, text):
    row, line = next((n, s) for n, s in enumerate(terminal.visible.split("\n")) if text in s)
    return terminal.screen.buffer[row][line.index(text)]


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_a_streaming_answer_is_steered_and_printed_once(configured, ui, workspace):
    make_files(workspace, {"a.txt": "a"})
    git(workspace, "init", "-b", "trunk")
    ran = workspace.parent / "ran"
    git(workspace, "config", "core.fsmonitor", f"touch {ran}")
    hold, numbered = threading.Event(), "".join(f"line {n}\n" for n in range(60))
    pieces = [numbered, "Some **bo", "ld** text\n```python\nimport os\n```\nhalf a li"]
    model = configured([Reply(pieces, thinking="pondering", hold=hold), "Steered.", "Followed."])
    terminal = ui("--name", "s", lines=30)
    terminal.see("project · trunk, 1 change · s · idle", "mock/one · namespaces · ask")
    assert not ran.exists()

    terminal.type("go\r")
    terminal.see("Some bold text", "half a li", "Writing", "· working")
    assert cell_at(terminal, "bold").bold and cell_at(terminal, "import os").fg == "magenta"
    assert "┆ pondering" in terminal.screen.scrollback
    terminal.type("first\r")
    terminal.see("↳ steer: first")
    terminal.type(f"second{ALT_ENTER}")
    terminal.see("↳ follow-up: second")
    terminal.type(f"draft{ALT_UP}")
    terminal.see("› first\n\n  second\n\n  draft")
    terminal.lose("↳")
    terminal.type(f"{CTRL_C}use tabs\r")
    terminal.see("↳ steer: use tabs")
    assert cli("steer", "s", "from afar").returncode == 0
    terminal.type(f"later{ALT_ENTER}")
    terminal.see("↳ steer: from afar", "↳ follow-up: later")
    hold.set()
    turns(terminal, 2)
    assert user_messages(model.requests[-1]) == ["go", "use tabs", "from afar", "later"]
    assert numbered in terminal.everything and terminal.everything.count("line 7\n") == 1
    assert re.search(
        r"› from afar\n\nSteered.\n\nDone · [\d.]+s · \d\d:\d\d:\d\d", terminal.visible
    )
    assert re.search(r"[1-9]% of 100k · \$0\.0\d\d$", terminal.visible)

    terminal.type(CTRL_X)
    terminal.see("copy the answer")
    assert b"\x1b]52;c;%b\x07" % base64.b64encode(b"Followed.") in terminal.raw
    terminal.type(CTRL_T)
    terminal.until(lambda: "┆ thinking is hidden" in terminal.everything)
    assert b"\x1b[3J" not in terminal.raw and b"\x1b[2J" not in terminal.raw
    terminal.type(CTRL_D)
    assert terminal.exit_status() == 0
    assert re.search(r"To continue: oarlock resume \w{12}$", terminal.visible)


def test_tool_calls_are_shown_harmlessly_and_can_be_interrupted(configured, ui, workspace):
    make_files(workspace, {"a.py": "one\ntwo\n"})
    sleep = unique_sleep()
    hostile = r"printf '\e]0;stolen\a\e[2J\e[Hplain\r\n'; seq 101 130; exit 3"

    def plan(status):
        return Call("write_todos", todos=[{"content": "Mend it", "status": status}])

    reads = [Call("read", path="a.py"), Call("grep", pattern="two"), Call("read", path="no.py")]
    changes = [
        Call("edit", path="a.py", old_string="two", new_string="three"),
        Call("write", path="b.py", content="made = 1\n"),
        Call("execute", command=hostile),
        plan("completed"),
    ]
    stubborn = Call("execute", command=f"trap '' TERM; seq 201 220; {sleep}")
    configured([Reply(calls=[plan("pending"), *reads, *changes]), stubborn])
    terminal = ui("--permission", "auto", lines=70, NO_COLOR="1")
    terminal.type("go\r")
    terminal.see("│ 220", "Running")
    assert "│ 210" not in terminal.visible and terminal.everything.count("Mend it") == 1
    terminal.see("● Explored · 2 reads, 1 search · 1 failed", "Read no.py ✗", "✓ Mend it")
    terminal.see("Edited a.py +1 -1\n     2 - two\n     2 + three", "1 made = 1")
    terminal.see(f"✗ $ {hostile}", "│ 130\n  └ exit status 3")
    assert "│ plain" not in terminal.visible

    terminal.type("not yet\r")
    terminal.see("↳ steer: not yet")
    terminal.type(ESC)
    terminal.see("Esc forces", "› not yet")
    assert is_running(sleep)
    terminal.type(ESC)
    terminal.see("└ interrupted", "Interrupted · ", "· idle")
    assert not is_running(sleep)

    terminal.type(CTRL_O)
    terminal.until(lambda: "│ plain\n  │ 101" in terminal.everything)
    terminal.type(CTRL_R)
    terminal.see("2 files changed", "diff --git a/b.py b/b.py", "2 + three")
    terminal.type("q")
    terminal.see("Interrupted · ", "› not yet")
    assert terminal.screen.title == "" and b"\x1b[2J" not in terminal.raw
    assert not re.search(rb"\x1b\[(\d+;)*[349]\d[;m]", terminal.raw)


def test_an_approval_is_given_refused_or_answered_from_elsewhere(configured, ui, workspace):
    make_files(workspace, {"old.txt": "before\n"})
    again, hold = Call("execute", command="echo x >> log"), threading.Event()
    long = "".join(f"row {n}\n" for n in range(80))
    model = configured(
        [
            Reply("Now.", calls=[Call("write", path="old.txt", content="after\n")], hold=hold),
            Reply(calls=[again, again]),
            Call("execute", command="touch no\x1b[2Kpe"),
            Call("write", path="long.txt", content=long),
            "Finished.",
        ]
    )
    terminal = ui("--name", "s", columns=60)
    terminal.type("go\r")
    terminal.see("Now.")
    terminal.type("y")
    terminal.see("› y")
    hold.set()
    terminal.see("The agent waits for you: F2")  # a draft keeps the keys
    terminal.type(CTRL_C)
    terminal.see("Write this file?", "1 - before", "1 + after", "› y Yes")
    assert cell_at(terminal, "+ after").fg == "green" and cell_at(terminal, "- before").fg == "red"
    assert (workspace / "old.txt").read_text() == "before\n"
    terminal.type("\r")
    terminal.see("Overwrote old.txt +1 -1", "Run this command?", "echo x >> log")
    terminal.type("s\r")
    terminal.see(r"touch no\x1b[2Kpe")
    assert (workspace / "log").read_text() == "x\nx\n"
    terminal.type("no, too odd\r")
    terminal.see("See above: Write", "80 + row 79")
    assert "1 + row 0" in terminal.everything
    assert cli("approve", "s").returncode == 0
    terminal.see("Approved from another terminal.", "Created long.txt", "Finished.")
    *_, refused, _ = results(model.requests[-1])
    assert refused == "Not approved, so not run: too odd"


def test_a_form_is_filled_in_field_by_field(configured, ui):
    fields = [
        {"name": "base", "type": "choice", "options": ["sqlite", "postgres"]},
        {"name": "extras", "type": "multi_choice", "options": ["a", "b", "c"]},
        {"name": "why", "type": "text", "label": "Your reason"},
    ]
    question = Call("request_human_input", question="Which way?", fields=fields)
    model = configured([question, "Finished."])
    terminal = ui(columns=60)
    terminal.type("go\r")
    terminal.see("Which way?", "› 1 sqlite")
    terminal.type(f"{DOWN}\r\r")
    terminal.see("Mark one or more")
    terminal.type(f" {DOWN}{DOWN} ")
    terminal.see("3 [x] c")
    terminal.type(ESC)
    terminal.see("The agent waits for you: F2")
    terminal.type(f"{F2}\r")
    terminal.see("Your reason")
    terminal.type("it is quick\r")
    terminal.see("Finished.", "base: postgres")
    (answers,) = results(model.requests[1])
    assert json.loads(answers) == {"base": "postgres", "extras": ["a", "c"], "why": "it is quick"}
