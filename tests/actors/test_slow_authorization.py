"""A slow hook or preview holds back no commit, and no interruption."""

import threading

import pytest
import trio
from support import make_files, open_agent, until

from oarlock.sandbox.warm import WarmSandbox
from oarlock.testing import Call, Reply

HANGS_ON_WRITE = """
import trio

def setup(api):
    @api.before_tool
    async def hook(use):
        if use.name == "write":
            open(api.session.workspace + "/in-hook", "w").close()
            await trio.sleep_forever()
"""
WRITE = Call("write", path="a", content="x")


@pytest.fixture
def slow_hook(home):
    make_files(home, {"extensions/slow/extension.py": HANGS_ON_WRITE})


@pytest.mark.parametrize("earlier_calls", [[], [Call("execute", command="true")]])
async def test_the_reply_and_earlier_results_are_on_disk_during_a_hook(
    workspace, slow_hook, earlier_calls
):
    async with open_agent(workspace, [Reply(calls=[*earlier_calls, WRITE])]) as agent:
        agent.start(agent.session.prompt, "go")
        await until((workspace / "in-hook").exists)
        # An event is published only after its record is committed.
        await agent.wait_for("assistant_message")
        await until(lambda: len(agent.of("tool_end")) == len(earlier_calls))
        await agent.session.cancel()


async def test_the_time_budget_interrupts_a_hook(workspace, slow_hook):
    async with open_agent(workspace, [WRITE], max_seconds=0.5) as agent:
        with trio.fail_after(20):
            result = await agent.session.prompt("go")
    assert result.status == "budget"
    assert not (workspace / "a").exists()


async def test_a_message_for_now_interrupts_a_hook(workspace, slow_hook):
    async with open_agent(workspace, [WRITE, "done"]) as agent:
        agent.start(agent.session.prompt, "go")
        await until((workspace / "in-hook").exists)
        await agent.session.steer("stop", delivery="now")
        assert (await agent.wait_for("agent_end")).text == "done"
    assert agent.of("tool_end")[0].data["error"] == "skipped"


async def test_a_message_for_now_interrupts_a_preview_that_is_stuck_in_a_thread(
    workspace, monkeypatch
):
    entered = threading.Event()
    released = threading.Event()
    with_files = WarmSandbox.with_files

    async def on_a_slow_disk(self, work):
        entered.set()
        await trio.to_thread.run_sync(released.wait)
        return await with_files(self, work)

    monkeypatch.setattr(WarmSandbox, "with_files", on_a_slow_disk)
    async with open_agent(workspace, [WRITE, "done"], permission="ask", on_ask="wait") as agent:
        try:
            agent.start(agent.session.prompt, "go")
            await until(entered.is_set)
            await agent.session.steer("stop", delivery="now")
            assert (await agent.wait_for("agent_end")).text == "done"
        finally:
            released.set()
    assert not agent.of("approval_request")
