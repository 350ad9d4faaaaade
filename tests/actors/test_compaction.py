import json
import re

from support import assert_calls_are_paired, error_reply, open_agent, raw_reply, run_agent

from oarlock.testing import Call, Reply

OVERFLOW = error_reply(400, "This model's maximum context length is 4096 tokens.")


def working_model(steps, real_window=10**9):
    """Talks through `steps` pages, then reads the history that the last summary points to."""
    pages = iter(range(steps + 1))

    def answer(request):
        if len(json.dumps(request)) // 4 > real_window:
            return OVERFLOW
        if "tools" not in request:
            return "SUMMARY"
        page = next(pages, None)
        if page == steps:
            path = re.search(r"read in (\S+)\.\n", request["messages"][1]["content"])[1]
            return Call("grep", pattern=r"^\[result", path=path)
        if page is None:
            return "done"
        return Reply("word " * 400, calls=[Call("execute", command=f"echo page{page}")])

    return answer


async def test_a_full_window_is_summarised_and_the_history_stays_readable(workspace):
    agent = await run_agent(workspace, working_model(20), context_window=8000)
    assert agent.result.status == "completed"
    start, end = agent.of("compaction_start")[0], agent.of("compaction_end")[0]
    assert start.data["auto"] and start.data["tokens"] >= 8000 * 0.85
    assert end.data["tokensAfter"] < 8000 * 0.15 and end.data["method"] == "summary"
    assert max(len(json.dumps(request)) // 4 for request in agent.model.requests) < 8000
    assert agent.said()[0][1].endswith("SUMMARY")
    assert "[result of execute] page" in agent.of("tool_end")[-1].text
    for request in agent.model.requests:
        assert_calls_are_paired(request)


async def test_an_overflow_is_met_with_compaction(workspace):
    agent = await run_agent(workspace, working_model(12, real_window=5000))
    assert agent.result.status == "completed"
    assert agent.of("compaction_end")


async def test_tries_are_bounded(workspace):
    first = iter([Call("ls")])
    agent = await run_agent(
        workspace, lambda request: next(first, OVERFLOW if "tools" in request else "SUMMARY")
    )
    assert (agent.result.status, agent.result.error_kind) == ("failed", "overflow")
    assert len(agent.model.requests) <= 8


async def test_a_prompt_that_cannot_fit_is_not_summarised_away(workspace):
    agent = await run_agent(workspace, lambda request: OVERFLOW, "a long prompt")
    assert (agent.result.error_kind, len(agent.model.requests)) == ("overflow", 1)


async def test_one_huge_prompt_does_not_fail_every_later_turn(workspace):
    def script(request):
        return OVERFLOW if len(json.dumps(request)) > 60_000 else "ok"

    assert (await run_agent(workspace, script, "x" * 120_000, name="s")).result.status == "failed"
    again = await run_agent(workspace, script, "short", resume="s")
    assert again.result.text == "ok" and again.said()[-1] == ("user", "short")


async def test_old_output_is_dropped_before_anything_is_summarised(workspace):
    pages = [Call("execute", command=f"echo page{page}; seq 1000") for page in range(20)]
    agent = await run_agent(workspace, [*pages, "done"], context_window=16_000, name="s")
    assert agent.result.text == "done"
    assert {end.data["method"] for end in agent.of("compaction_end")} == {"drop_output"}
    assert max(len(json.dumps(request)) // 4 for request in agent.model.requests) < 16_000
    results = [text for role, text in agent.said() if role == "tool"]
    assert len(results) == 20 and results[-1].startswith("page19")

    path, line = re.search(r"It is in (\S+), from line (\d+)", results[1]).groups()
    script = [Call("read", path=path, offset=int(line), limit=1), "ok"]
    resumed = await run_agent(workspace, script, resume="s")
    assert "[result of execute] page1\n" in resumed.of("tool_end")[0].text
    assert ("tool", results[1]) in resumed.said(0)


async def test_the_users_words_survive_any_number_of_summaries_and_a_resume(workspace):
    request = "Rename `parse` to `load`.\n" + "Keep this rule in mind. " * 100
    steering = "Leave the public API alone"
    pages = iter(range(30))

    def script(body):
        if "tools" not in body:
            return "A summary that says nothing of the task."
        page = next(pages, None)
        if page is None:
            return "done " * 500
        return Reply("word " * 400, calls=[Call("execute", command=f"echo {page}")])

    async with open_agent(workspace, script, context_window=8000, name="s") as agent:
        agent.start(agent.session.prompt, request)
        await agent.wait_for("agent_start")
        await agent.session.steer(steering)
        await agent.wait_for("agent_end")
    assert len(agent.of("compaction_end")) >= 2

    async with open_agent(workspace, script, resume="s") as resumed:
        await resumed.session.compact()
        await resumed.session.prompt("And now?")
    for summary in (agent.said()[0][1], resumed.said()[0][1]):
        assert summary.count(request) == summary.count(steering) == 1
        assert summary.index(request) < summary.index(steering)


async def summarised_with(workspace, *summaries):
    async with open_agent(workspace, ["answer " * 500, *summaries, "ok"]) as agent:
        await agent.session.prompt("the task")
        await agent.session.compact()
        await agent.session.prompt("go on")
    return agent


async def test_a_summary_that_is_cut_off_is_asked_for_again(workspace):
    agent = await summarised_with(workspace, raw_reply({"content": "HALF"}, finish="length"), "ALL")
    assert "at most 200 words" in agent.said(2)[-1][1]
    assert agent.said()[0][1].endswith("ALL") and "HALF" not in agent.said()[0][1]


async def test_a_summary_that_stays_cut_off_is_not_trusted(workspace):
    half = raw_reply({"content": "HALF"}, finish="length")
    agent = await summarised_with(workspace, half, half)
    assert "the task" in agent.said()[0][1] and "Do not rely on it" in agent.said()[0][1]
    assert "cut off" in agent.of("notice")[0].text
