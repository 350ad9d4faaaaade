"""A reply that is not finished never ends a turn well."""

import json

import pytest
from support import cli, raw_reply, run_agent, run_flags, user_messages

from oarlock.testing import Call, Reply, ScriptedModel

CUT_OFF = raw_reply({"content": "half"}, finish="length")
CUT_IN_THINKING = raw_reply({"reasoning_content": "hmm"}, finish="length")
CUT_IN_A_CALL = raw_reply(
    {"tool_calls": [{"index": 0, "function": {"name": "write", "arguments": '{"path": "a'}}]},
    finish="length",
)
FENCED_CALL = '```json\n{"name": "ls", "arguments": {}}\n```'
TAGGED_CALL = '<tool_call>{"name": "ls", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (CUT_OFF, "Go on from exactly where it stopped"),
        (CUT_IN_THINKING, "Think briefly"),
        (CUT_IN_A_CALL, "smaller calls"),
        ("", "was empty"),
        (FENCED_CALL, "tool-calling interface"),
        (TAGGED_CALL, "tool-calling interface"),
    ],
)
async def test_the_model_is_asked_three_times_and_then_the_turn_fails(workspace, reply, advice):
    agent = await run_agent(workspace, lambda request: reply)
    assert (agent.result.status, agent.result.error_kind) == ("failed", "incomplete")
    assert len(agent.model.requests) == 4
    assert advice in user_messages(agent.model.requests[-1])[-1]
    assert not agent.of("text")


async def test_the_pieces_of_a_cut_off_answer_are_joined(workspace):
    script = [raw_reply({"content": '{"count"'}, finish="length"), "", ": 3}"]
    agent = await run_agent(workspace, script, output_schema={"type": "object"})
    assert agent.result.status == "completed"
    assert json.loads(agent.result.text) == {"count": 3}


async def test_a_real_call_starts_the_count_again(workspace):
    script = ["", "", FENCED_CALL, Call("ls"), "", "", "", "done"]
    agent = await run_agent(workspace, script)
    assert (agent.result.status, agent.result.text) == ("completed", "done")


async def test_going_on_is_within_the_budget(workspace):
    agent = await run_agent(workspace, lambda request: CUT_OFF, max_steps=2)
    assert (agent.result.status, len(agent.model.requests)) == ("budget", 2)


def test_an_incomplete_run_exits_1_and_can_be_resumed(workspace):
    with ScriptedModel([CUT_OFF] * 4 + [" and the rest"]) as model:
        first = cli(*run_flags(model, workspace), "--name", "s", "go")
        second = cli("run", "--resume", "s")
    assert first.returncode == 1
    assert "cut off at the output limit" in first.stderr
    assert (second.returncode, second.stdout) == (0, "half" * 4 + " and the rest\n")


@pytest.mark.parametrize("cycle", [[Call("ls")], [Call("ls"), Call("read", path="absent")]])
async def test_a_model_that_repeats_itself_is_told_every_fourth_time(workspace, cycle):
    agent = await run_agent(workspace, [*cycle * 8, "done"])
    told = [n for n, end in enumerate(agent.of("tool_end"), 1) if "same result" in end.text]
    assert told == [4 * len(cycle), 8 * len(cycle)]
    assert "same result" in agent.said()[-1][1]


async def test_the_same_call_with_a_new_result_is_progress(workspace):
    count = Call("execute", command="echo x >> log; wc -l < log")
    agent = await run_agent(workspace, [Reply(calls=[count] * 6), "done"])
    assert not [end for end in agent.of("tool_end") if "same result" in end.text]


async def test_a_cut_off_reply_that_is_summarised_can_still_be_continued(workspace):
    half = "word " * 5800 + "the last words"
    script = [raw_reply({"content": half}, finish="length"), "A summary.", ", and the rest."]
    agent = await run_agent(workspace, script, context_window=8192)
    summary = user_messages(agent.model.requests[-1])[0]
    assert "A summary." in summary
    assert summary.endswith("the last words")
    assert agent.result.text == half + ", and the rest."
