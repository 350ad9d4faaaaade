import contextlib

import pytest
from support import call_tools, open_agent, run_agent

from oarlock import ConfigError, RefusedError
from oarlock.testing import Call

WRITE = Call("write", path="a", content="x")
TOUCH = Call("execute", command="touch b")
ONLINE = Call("execute", command="touch c", network=True)


@pytest.mark.parametrize(
    ("options", "asked", "made"),
    [
        ({}, ["execute"], "ab"),
        ({"permission": "read-only"}, ["execute"], ""),
        ({"permission": "ask"}, ["write", "execute", "execute"], ""),
        ({"permission": "allow"}, [], "abc"),
        ({"sandbox": "none"}, ["execute", "execute"], "a"),
        ({"sandbox": "none", "unsafe_no_ask": True}, [], "abc"),
        ({"sandbox": "none", "unsafe_no_ask": True, "permission": "read-only"}, [], ""),
    ],
)
async def test_modes(workspace, options, asked, made):
    agent = await run_agent(workspace, [WRITE, TOUCH, ONLINE, Call("ls"), "done"], **options)
    assert [event.tool for event in agent.of("approval_request")] == asked
    assert "".join(sorted(path.name for path in workspace.iterdir())) == made
    assert agent.of("tool_end")[-1].data["status"] == "ok"


async def test_allow_needs_a_sandbox(workspace):
    with pytest.raises(ConfigError, match="--unsafe-no-ask"):
        await run_agent(workspace, [], sandbox="none", permission="allow")


async def test_allow_does_not_widen_a_policy_that_names_the_network(workspace):
    (workspace / "p.toml").write_text('[network]\nmode = "off"')
    (end,) = await call_tools(workspace, ONLINE, permission="allow", policy=workspace / "p.toml")
    assert end.data["error"] == "denied"


@contextlib.asynccontextmanager
async def asked_to_edit(workspace):
    """Yield an agent that waits for approval of an edit, and will try that edit once more."""
    (workspace / "a").write_text("one\ntwo\n")
    edit = Call("edit", path="a", old_string="two", new_string="2")
    script = [edit, edit, "done"]
    async with open_agent(workspace, script, permission="ask", on_ask="wait") as agent:
        agent.start(agent.session.prompt, "go")
        await agent.wait_for("approval_request")
        yield agent


async def test_a_request_to_edit_shows_the_diff(workspace):
    async with asked_to_edit(workspace) as agent:
        (request,) = agent.of("approval_request")
    assert request.text == "--- a\n+++ a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"


async def test_the_model_is_told_the_reason_for_a_rejection(workspace):
    async with asked_to_edit(workspace) as agent:
        await agent.session.reject(reason="spell it out")
        await agent.wait_for("approval_request", 2)
    assert agent.said(1)[-1] == ("tool", "Not approved, so not run: spell it out")


async def test_only_the_id_of_the_open_request_approves_it(workspace):
    async with asked_to_edit(workspace) as agent:
        (first,) = agent.of("approval_request")
        await agent.session.reject()
        second = await agent.wait_for("approval_request", 2)
        with pytest.raises(RefusedError):
            await agent.session.approve(first.data["id"])
        assert (workspace / "a").read_text() == "one\ntwo\n"
        await agent.session.approve(second.data["id"])
        await agent.wait_for("agent_end")
    assert (workspace / "a").read_text() == "one\n2\n"


async def test_a_yes_for_the_session_covers_only_the_same_command(workspace):
    script = [TOUCH, TOUCH, Call("execute", command="touch b; touch c"), "done"]
    async with open_agent(workspace, script, permission="ask", on_ask="wait") as agent:
        agent.start(agent.session.prompt, "go")
        await agent.wait_for("approval_request")
        await agent.session.approve(for_session=True)
        assert (await agent.wait_for("approval_request", 2)).text == "touch b; touch c"
        assert len(agent.of("tool_end")) == 2


async def test_tools_narrows_what_is_offered_and_what_runs(workspace):
    agent = await run_agent(workspace, [WRITE, "done"], tools="read,ls")
    assert [tool["function"]["name"] for tool in agent.model.requests[0]["tools"]] == ["read", "ls"]
    assert agent.of("tool_end")[0].data["error"] == "unknown_tool"
    assert not (workspace / "a").exists()
