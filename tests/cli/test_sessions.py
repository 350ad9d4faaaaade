import json
import os
import shutil
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest
from support import (
    assert_calls_are_paired,
    cli,
    parse_events,
    run_flags,
    started,
    user_messages,
    wait_until,
)

from oarlock.core.records import KINDS
from oarlock.testing import Call, ScriptedModel


def sessions(*arguments):
    done = cli("sessions", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def model():
    """Runs a prompt that starts with `$` as a command, and echoes any other."""

    def script(request):
        last = request["messages"][-1]
        if last["role"] == "user" and last["content"].startswith("$"):
            return Call("execute", command=last["content"][1:])
        return f"re: {last['content']}"

    with ScriptedModel(script) as server:
        yield server


def test_list_search_rename_delete_and_prune(model, workspace, tmp_path, home):
    (other := tmp_path / "other").mkdir()
    cli(*run_flags(model, workspace), "--name", "old", "$seq 100000; echo SECRET > file")
    cli(*run_flags(model, other), "--name", "new", "Größe 100%")
    assert [s["name"] for s in sessions("list", "-C", workspace)] == ["old"]
    assert [(s["name"], s["status"]) for s in sessions("list", "--all")] == [
        ("new", "completed"),
        ("old", "completed"),
    ]
    for words in ("GRÖSSE", "0%"):
        assert [s["name"] for s in sessions("list", "--all", "--search", words)] == ["new"]
    assert cli("sessions", "rename", "new", "old").returncode == 2
    cli("sessions", "rename", "new", "newer")

    with closing(sqlite3.connect(home / "journal.db")) as db, db:
        db.execute("UPDATE sessions SET created = 1 WHERE name = 'old'")
        db.execute(
            "UPDATE records SET ts = 1 WHERE session IN (SELECT id FROM sessions WHERE created = 1)"
        )
    (snapshots,) = (home / "snapshots").glob("*.db")
    assert b"SECRET" in snapshots.read_bytes() and os.listdir(home / "logs")
    assert (
        sessions("prune", "--older-than", "30d", "--dry-run")
        == sessions("prune", "--older-than", "30d")
        != []
    )
    assert b"SECRET" not in snapshots.read_bytes() and not os.listdir(home / "logs")
    assert [s["name"] for s in sessions("list", "--all")] == ["newer"]
    cli("sessions", "delete", "newer")
    assert sessions("list", "--all") == []


def test_tree_and_fork(model, workspace):
    cli(*run_flags(model, workspace), "--name", "s", "one")
    cli("run", "--resume", "s", "$echo two")
    points = sessions("tree", "s")
    first_end = next(point["seq"] for point in points if point["kind"] == "end")
    mid_call = next(point["seq"] for point in points if point["text"] == "execute")
    cli("sessions", "tree", "s", "--label", first_end, "base")
    cli("sessions", "fork", "s", "--at", mid_call, "--name", "copy")
    cli("sessions", "tree", "s", "--continue-from", "base")

    cli("run", "--resume", "s", "three")
    assert user_messages(model.requests[-1]) == ["one", "three"]
    cli("run", "--resume", "copy", "four")
    assert user_messages(model.requests[-1]) == ["one", "$echo two", "four"]
    assert_calls_are_paired(model.requests[-1])

    users = {p["text"]: p["current"] for p in sessions("tree", "s") if p["kind"] == "user"}
    assert users == {"one": True, "$echo two": False, "three": True}
    text = cli("sessions", "tree", "s").stdout
    assert "[base] end completed" in text and "│ user $echo two" in text
    cli("sessions", "tree", "s", "--continue-from", points[-1]["seq"])
    cli("run", "--resume", "s", "five")
    assert user_messages(model.requests[-1]) == ["one", "$echo two", "five"]


def test_exports_keep_text_as_text(model, workspace, tmp_path):
    hostile = "</pre><script>alert(1)</script>\n```\n# heading\x1b[2J"
    cli(*run_flags(model, workspace), "--name", "<b>s", hostile)
    assert parse_events(cli("sessions", "export", "<b>s").stdout)[1]["text"] == hostile
    markdown = cli("sessions", "export", "<b>s", "--format", "markdown").stdout
    assert (
        markdown.startswith("# \\<b\\>s\n\n## User\n\n````text\n</pre>") and "\x1b" not in markdown
    )

    cli("sessions", "export", "<b>s", "-o", tmp_path / "out.html")
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "out.html").read_text())
    assert tags == {"html", "meta", "title", "style", "h1", "details", "summary", "pre"}
    assert "<script>alert(1)</script>" in "".join(texts)


def test_an_unknown_outcome_is_listed_until_it_is_noted(model, workspace):
    with started(*run_flags(model, workspace), "--name", "s", "$touch ran; sleep 600"):
        wait_until((workspace / "ran").exists)
        assert sessions("show", "s")["unknown_outcomes"] == []
        assert cli("sessions", "delete", "s").returncode == 2
    assert sessions("show", "s")["status"] == "crashed"
    cli("run", "--resume", "s", "go on")
    (call,) = sessions("show", "s")["unknown_outcomes"]
    assert (
        f"sessions note {sessions('show', 's')['id']} {call['id']}"
        in cli("sessions", "show", "s").stdout
    )
    assert cli("sessions", "note", "s", call["id"], "it made the file").returncode == 0
    assert sessions("show", "s")["unknown_outcomes"] == []
    cli("run", "--resume", "s", "more")
    assert "it made the file" in user_messages(model.requests[-1])[-2]


def test_a_model_that_is_gone_gives_way_to_the_default(model, workspace, home):
    config = 'model = "{0}/m"\nproviders.{0}.base_url = "{1}"'
    (home / "config.toml").write_text(config.format("old", model.url))
    cli("run", "-C", workspace, "--name", "s", "one")
    (home / "config.toml").write_text(config.format("new", model.url))
    done = cli("run", "--resume", "s", "two")
    assert "old/m, is gone" in done.stderr and "new/m" in done.stderr and done.stdout == "re: two\n"


def test_a_session_keeps_its_model_when_the_default_changes(model, workspace, home):
    config = f'model = "p/{{}}"\nproviders.p.base_url = "{model.url}"'
    for default, flag in (("first", "--name"), ("second", "--resume")):
        (home / "config.toml").write_text(config.format(default))
        cli("run", "-C", workspace, flag, "s", "go")
    assert [request["model"] for request in model.requests] == ["first", "first"]


def test_compacting_a_stored_session(workspace):
    with ScriptedModel(["long " * 2000, "SUMMARY", "ok"]) as model:
        cli(*run_flags(model, workspace), "--name", "s", "one")
        assert "tokens are now about" in cli("sessions", "compact", "s").stdout
        cli("run", "--resume", "s", "two")
    summary, prompt = model.requests[-1]["messages"][1:]
    assert summary["content"].endswith("SUMMARY") and prompt["content"] == "two"


FIXTURES = Path(__file__).parents[1] / "store"


def restore(fixture, home, name):
    """A fixture is what the first release wrote. It is never made again."""
    shutil.copytree(fixture, home, dirs_exist_ok=True)
    for dump in home.rglob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as db:
            db.executescript(dump.read_text())
    for found, then in zip(
        parse_events(cli("sessions", "export", name).stdout),
        parse_events((fixture / "events.jsonl").read_text()),
        strict=True,
    ):
        assert found | {"data": {key: found["data"][key] for key in then["data"]}} == then


def test_every_kind_of_record_is_in_a_fixture():
    dumps = "".join(path.read_text() for path in FIXTURES.glob("*/journal.sql"))
    assert [kind for kind in KINDS if f",'{kind}'," not in dumps] == []


def test_format_1_opens_with_its_image_check_and_subagent(workspace, home):
    restore(FIXTURES / "format-1-checked", home, "checked")
    resume = Call("agent", action="resume", agent_id="kid", message="more")
    (workspace / "answer").write_text("42")
    with ScriptedModel([resume, *["ok"] * 3]) as model:
        done = cli(*run_flags(model, workspace), "--resume", "checked", "on")
    assert done.returncode == 0 and "verified" in done.stderr
    assert "data:image/gif" in json.dumps(model.requests[0])
    assert any(request["messages"][2]["content"] == "helped" for request in model.requests)


def test_format_1_opens_whole(model, workspace, home):
    restore(FIXTURES / "format-1", home, "fixture")
    assert "+hello" in cli("sessions", "diff", "fixture", "--turn", 1).stdout
    assert cli(*run_flags(model, workspace), "--resume", "fixture", "more").stdout == "re: more\n"
    assert_calls_are_paired(model.requests[-1])


def test_format_1_opens_with_dropped_output_and_a_continued_answer(model, workspace, home):
    restore(FIXTURES / "format-1-reprompted", home, "reprompted")
    assert cli(*run_flags(model, workspace), "--resume", "reprompted", "more").returncode == 0
    contents = [message["content"] for message in model.requests[-1]["messages"]]
    assert contents[3].startswith("[This old output was dropped")
    assert contents[-4] == "half" and contents[-2] == " and the rest"
