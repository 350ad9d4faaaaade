import json
import threading

import pytest
from support import (
    cli,
    error_reply,
    is_running,
    make_files,
    open_agent,
    parse_events,
    run_agent,
    run_flags,
    started,
    unique_sleep,
    until,
    user_messages,
    wait_until,
)

from oarlock import RefusedError
from oarlock.runtime.commands import CommandHandler
from oarlock.testing import Call, Reply, ScriptedModel


def start(message, **more):
    return Call("agent", action="start", message=message, **more)


def act(action, agent_id=None, **more):
    return Call("agent", action=action, agent_id=agent_id, **more)


def cast(**scripts):
    """A script for each first word of a conversation. One that has run out says "ok"."""
    steps = {word: iter(script) for word, script in scripts.items()}
    return lambda request: next(steps[user_messages(request)[0].split()[0]], "ok")


def requests_of(model, word):
    return [request for request in model.requests if user_messages(request)[0].startswith(word)]


def reports(request):
    return [text for text in user_messages(request) if text.startswith("[The subagent")]


def results(agent):
    return [e.text for e in agent.of("tool_end") if e.agent == "general"]


async def test_each_kind_of_end_is_told_once_and_the_turn_waits(workspace):
    job = unique_sleep()
    names = ("works", "fails", "silent", "stuck")
    script = cast(
        go=[Reply(calls=[start(name, name=name) for name in names]), act("stop", "stuck")],
        works=[Call("execute", command="sleep 0.2"), "the answer"],
        fails=[error_reply(400, "nonsense")],
        silent=[""] * 4,
        stuck=[Call("execute", command=f"{job}; true")],
    )
    agent = await run_agent(workspace, script)
    told = reports(requests_of(agent.model, "go")[-1])
    assert sorted(text.split("\n")[0] for text in told) == [
        "[The subagent fails (a2) has failed, cycle 1.]",
        "[The subagent silent (a3) ended without an answer, cycle 1.]",
        "[The subagent stuck (a4) was cancelled, cycle 1.]",
        "[The subagent works (a1) has finished, cycle 1.]",
    ]
    assert "nonsense" in "".join(told) and "the answer" in "".join(told) and not is_running(job)
    assert [event.agent for event in agent.of("text")] == [agent.events[-1].agent] == ["general"]
    assert "".join(e.text for e in agent.of("text_delta") if e.agent == "works") == "the answer"
    assert agent.result.usage["llm_calls"] > len(requests_of(agent.model, "go"))


async def test_a_child_has_a_fresh_context_and_no_more_than_its_parent(workspace, home, tmp_path):
    make_files(workspace, {"sub/note": "noted", "secret": "KEY"})
    make_files(home, {"agents/coordinator.md": "Lead well.", "agents/subagent.md": "Serve well."})
    (tmp_path / "policy.toml").write_text('filesystem.hide = ["secret"]')
    chosen = {
        "folder": "sub",
        "tools": ["execute", "read"],
        "files": ["sub/note"],
        "model": "small",
    }
    wrong = [{"folder": "/tmp"}, {"tools": ["agent"]}, {"files": ["secret"]}, {"name": "general"}]
    look = Call("execute", command="pwd; cat ../secret; touch new")
    script = cast(
        go=[Reply(calls=[*(start("no", **one) for one in wrong), start("child", **chosen)])],
        child=[Reply(calls=[look, Call("read", path="note"), start("grandchild")])],
    )
    agent = await run_agent(
        workspace, script, policy=tmp_path / "policy.toml", permission="read-only"
    )
    assert [text.startswith("Started") for text in results(agent)] == [False] * 4 + [True]
    first, last = requests_of(agent.model, "child")
    assert (first["model"], user_messages(first)) == (
        "small",
        ["child\n\n# sub/note\n     1\tnoted"],
    )
    assert [tool["function"]["name"] for tool in first["tools"]] == ["execute", "read"]
    own, parents = (
        request["messages"][0]["content"] for request in (first, agent.model.requests[0])
    )
    assert "Serve well" in own and "Lead well" in parents and "Lead well" not in own
    seen, read, delegated = (message["content"] for message in last["messages"][-3:])
    assert f"{workspace}/sub" in seen and "KEY" not in seen and "Read-only" in seen
    assert "noted" in read and "no tool 'agent'" in delegated


@pytest.mark.parametrize(
    ("budget", "key"), [({"max_steps": 12}, "llm_calls"), ({"max_tokens": 30_000}, "total_tokens")]
)
async def test_children_share_the_budget(workspace, budget, key):
    def script(request):
        is_first = user_messages(request)[0] == "go" and len(request["messages"]) == 2
        return Reply(calls=[start("child")] * 4) if is_first else Call("ls")

    agent = await run_agent(workspace, script, **budget)
    (limit,) = budget.values()
    assert agent.result.status == "budget" and limit * 0.7 < agent.result.usage[key] <= limit
    assert agent.result.usage["llm_calls"] <= len(agent.model.requests) <= 20
    assert len(agent.of("subagent_end")) == 4


async def test_send_resume_read_and_rename(workspace):
    hold = threading.Event()

    def release(request):
        hold.set()
        return "waiting"

    sends = [act("send", "a1", message="also"), act("send", "a1", message="then", follow_up=True)]
    parent = iter([Reply(calls=[start("child"), *sends, act("status", "a1")]), release])
    child = iter([Reply("first", hold=hold), "second", "x" * 7000 + "END", "again"])
    later = [act("rename", "a1", name="kid"), act("read", "kid", offset=6008)]
    later += [act("send", "kid", message="late"), act("resume", "kid", message="more")]

    def script(request):
        if user_messages(request)[0] == "child":
            return next(child)
        step = next(parent, "ok")
        return step(request) if callable(step) else step

    async with open_agent(workspace, script) as agent:
        await agent.session.prompt("go")
        parent = iter([Reply(calls=later), "waiting"])
        await agent.session.prompt("on")
        parent = iter([Reply(calls=[act("read", "kid"), act("list")])])
        await agent.session.prompt("last")
    *_, status, _, page, late, _, second, listed = results(agent)
    assert json.loads(status)["status"] == "running" and "Use resume" in late
    assert page.endswith("x" * 1000 + "END") and second == "[kid, cycle 2: completed]\nagain"
    assert "\nsecond\n\nxxx" in reports(agent.model.requests[-1])[0]
    assert json.loads(listed)["cycle"] == 2
    assert user_messages(requests_of(agent.model, "child")[-1]) == ["child", "also", "then", "more"]
    assert "offset=6000" in reports(agent.model.requests[-1])[0]


async def test_their_approvals_reach_the_same_person(workspace):
    script = cast(
        go=[Reply(calls=[start("yes", name="yes"), start("no", name="no")])],
        yes=[Call("write", path="yes", content="")],
        no=[Call("write", path="no", content="")],
    )
    async with open_agent(workspace, script, permission="ask", on_ask="wait") as agent:
        agent.start(agent.session.prompt, "go")
        await agent.wait_for("approval_request", 2)
        ids = {event.agent: event.data["id"] for event in agent.of("approval_request")}
        with pytest.raises(RefusedError, match="several"):
            await agent.session.approve()
        await agent.session.reject(ids["no"])
        await agent.session.approve()
        await agent.wait_for("text")
    assert [path.name for path in workspace.iterdir()] == ["yes"]


async def test_fifty_at_most_and_all_stop_with_their_parent(workspace):
    def script(request):
        is_first = user_messages(request)[0] == "go" and len(request["messages"]) == 2
        return Reply(calls=[start("child")] * 51) if is_first else Reply(hold=threading.Event())

    async with open_agent(workspace, script, max_steps=None) as agent:
        agent.start(agent.session.prompt, "go")
        await until(lambda: len(agent.model.requests) == 52)
        await agent.session.cancel()
    assert "50 subagents are working" in results(agent)[-1]
    assert [event.data["status"] for event in agent.of("subagent_end")] == ["cancelled"] * 50


def test_from_a_second_terminal_and_across_a_crash(workspace):
    job = unique_sleep()
    resume = [act("resume", "kid", message="main"), "waiting", "ok"]
    script = cast(
        go=[start("child", name="kid"), "waiting", "idle", *resume],
        child=[Call("execute", command=f"{job}; true")] * 2,
    )

    def states():
        return {s["name"]: s["state"] for s in json.loads(cli("ps", "--json").stdout)}

    with ScriptedModel(script) as model:
        flags = run_flags(model, workspace)
        with started(*flags, "--name", "boss", "go"):
            wait_until(lambda: states() == {"boss": "subagents", "kid": "tool"})
            assert cli("steer", "kid", "--now", "--wait", "hurry").returncode == 0
            wait_until(lambda: len(requests_of(model, "child")) == 2 and is_running(job))
        wait_until(lambda: not is_running(job))
        assert cli(*flags, "--resume", "boss").returncode == 0
        assert "Oarlock stopped" in reports(model.requests[-1])[0]
        done = cli(*flags, "--resume", "boss", "--mode", "json", "on")
        (end,) = (e for e in parse_events(done.stdout) if e["kind"] == "subagent_end")
        assert user_messages(requests_of(model, "child")[-1]) == ["child", "hurry", "main"]
    assert end["data"]["status"] == "completed" and len(reports(model.requests[-1])) == 2


async def test_a_fork_resumes_the_child_as_it_knew_it(workspace):
    async def turn(first_step, **options):
        script = cast(go=[first_step], child=[])
        return (await run_agent(workspace, script, **options)).model

    await turn(start("child"), name="main")
    assert cli("sessions", "fork", "main", "--name", "fork").returncode == 0
    for branch in ("main", "fork"):
        model = await turn(act("resume", "a1", message=branch), resume=branch)
        assert user_messages(requests_of(model, "child")[-1]) == ["child", branch]


async def test_a_hook_that_was_reloaded_guards_children_and_their_files(workspace, home):
    make_files(workspace, {"note": "private"})
    script = cast(go=[start("no", files=["note"]), start("child")], child=[Call("ls")])
    async with open_agent(workspace, script) as agent:
        hook = "def setup(a):\n a.before_tool(lambda u: {'agent': None}.get(u.name, 'shut'))"
        make_files(home, {"extensions/guard/extension.py": hook})
        await CommandHandler.of(agent.session).handle({"command": "reload"})
        await agent.session.prompt("go")
    assert ["shut" in event.text for event in agent.of("tool_end")] == [True, False, True]


async def test_a_forced_cancel_gives_a_childs_command_no_grace(workspace):
    job = unique_sleep()
    stubborn = Call("execute", command=f"trap 'sleep 1; touch late' TERM; {job} & wait")
    async with open_agent(workspace, cast(go=[start("child")], child=[stubborn])) as agent:
        agent.start(agent.session.prompt, "go")
        await until(lambda: is_running(job))
        await CommandHandler.of(agent.session).handle({"command": "cancel", "force": True})
    assert not (workspace / "late").exists()
