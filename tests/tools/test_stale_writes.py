"""What the user saves while the model works is never lost."""

import pytest
from support import call_tools, open_agent, run_agent

from oarlock.testing import Call, Reply

READ = Call("read", path="f")
WRITE = Call("write", path="f", content="the model's\n")
DELETE = Call("delete", path="f")
SAVED = "one\ntwo\nthe user's\n"


def edit(old, new, **more):
    return Call("edit", path="f", old_string=old, new_string=new, **more)


@pytest.fixture
def file(workspace):
    (workspace / "f").write_text("one\ntwo\n")
    return workspace / "f"


async def around_a_save(file, before, after, saved=SAVED):
    """Make the calls `before`, save the file, and return the results of the calls `after`."""
    script = [Reply(calls=before), "ok", *(Reply(calls=[call]) for call in after), "ok"]
    async with open_agent(file.parent, script) as agent:
        await agent.session.prompt("first")
        file.write_text(saved)
        await agent.session.prompt("second")
    return agent.of("tool_end")[len(before) :]


def statuses(ends):
    return [end.data["status"] for end in ends]


@pytest.mark.parametrize("first", [READ, WRITE, edit("one", "1")], ids=["read", "write", "edit"])
async def test_write_and_delete_do_not_discard_a_later_save(file, first):
    other_spelling = Call("write", path="/workspace/./f", content="")
    ends = await around_a_save(file, [first], [WRITE, other_spelling, DELETE])
    assert all("Read all of it again" in end.text for end in ends)
    assert file.read_text() == SAVED


async def test_reading_again_allows_the_write(file):
    ends = await around_a_save(file, [READ], [WRITE, READ, WRITE, WRITE])
    assert statuses(ends) == ["error", "ok", "ok", "ok"]


async def test_a_changed_file_must_be_read_to_its_end(file):
    first, second, third = (Call("read", path="f", offset=n, limit=1) for n in (1, 2, 3))
    ends = await around_a_save(file, [READ], [first, third, WRITE, second, third, WRITE])
    assert statuses(end for end in ends if end.tool == "write") == ["error", "ok"]


async def test_an_edit_keeps_the_save_but_does_not_count_as_reading_it(file):
    edited, written = await around_a_save(file, [READ], [edit("one", "1"), WRITE])
    assert "changes that you have not read" in edited.text
    assert written.data["status"] == "error"
    assert file.read_text() == "1\ntwo\nthe user's\n"


async def test_a_save_of_the_same_text_is_no_change(file):
    assert statuses(await around_a_save(file, [READ], [WRITE], saved="one\ntwo\n")) == ["ok"]


async def test_a_file_too_large_to_hash_is_guarded_too(file):
    file.write_text("old\n" * 2_000_000)
    assert statuses(await around_a_save(file, [READ], [WRITE], "new\n" * 2_000_000)) == ["error"]


async def test_a_script_that_never_reads_may_write_over_anything(file):
    append = Call("execute", command="echo more >> f")
    ends = await call_tools(file.parent, WRITE, append, WRITE, DELETE)
    assert statuses(ends) == ["ok"] * 4


@pytest.mark.parametrize(
    ("first", "command"), [(READ, "echo more >> f"), (WRITE, "echo more >> ?")]
)
async def test_a_change_during_a_command_may_be_the_users(file, first, command):
    ends = await call_tools(file.parent, first, Call("execute", command=command), WRITE)
    assert statuses(ends) == ["ok", "ok", "error"]


@pytest.mark.parametrize(
    "call", [WRITE, DELETE, edit("e", "E", replace_all=True)], ids=["write", "delete", "edit"]
)
async def test_a_save_during_the_wait_for_approval_is_kept(file, call):
    script = [call, WRITE, "ok"]
    async with open_agent(file.parent, script, permission="ask", on_ask="wait") as agent:
        agent.start(agent.session.prompt, "go")
        request = await agent.wait_for("approval_request")
        file.write_text(SAVED)
        await agent.session.approve(request.data["id"])
        retried = await agent.wait_for("tool_end", 2)
    assert "waited for approval" in agent.of("tool_end")[0].text
    assert "Read all of it again" in retried.text
    assert file.read_text() == SAVED


async def test_what_was_read_survives_a_resume(file):
    file.with_name("same").write_text("old")
    reads = Reply(calls=[READ, Call("read", path="same")])
    first = await run_agent(file.parent, [reads, "ok"])
    file.write_text(SAVED)
    writes = Reply(calls=[WRITE, Call("write", path="same", content="new"), edit("one", "1")])
    second = await run_agent(file.parent, [writes, "ok"], resume=first.session.id)
    assert statuses(second.of("tool_end")) == ["error", "ok", "ok"]
    third = await run_agent(file.parent, [WRITE, READ, WRITE, "ok"], resume=first.session.id)
    assert statuses(third.of("tool_end")) == ["error", "ok", "ok"]
