"""Which replies count as finished."""

import pytest

from oarlock.core.messages import AssistantMessage, ToolCall
from oarlock.core.replies.problems import find_problem

TOOLS = {"read", "execute"}
CALL = '{"name": "read", "arguments": {"path": "a.py"}}'


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (AssistantMessage("Done."), None),
        (AssistantMessage("Half", stop="interrupted"), None),
        (AssistantMessage("Half", stop="length"), "cut_off"),
        (AssistantMessage(thinking="Let me see", stop="length"), "cut_off"),
        (AssistantMessage("Half", stop="unknown"), "stopped_early"),
        (AssistantMessage("Half", stop="paused"), "stopped_early"),
        (AssistantMessage(" \n"), "empty"),
        (AssistantMessage(thinking="All done"), "empty"),
        (AssistantMessage(calls=(ToolCall("1", "read", "{}"),)), None),
        (AssistantMessage(calls=(ToolCall("1", "read", "{}"),), stop="length"), None),
        (AssistantMessage(calls=(ToolCall("1", "read", '{"pa'),), stop="length"), "cut_off_call"),
    ],
)
def test_how_a_reply_ended_decides_whether_it_is_finished(reply, problem):
    assert find_problem(reply, TOOLS) == problem


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"I will look.\n```json\n{CALL}\n```\nThe bug is fixed.",
        f"```\n[{CALL}]\n```",
        f"```xml\n<tool_call>{CALL}</tool_call>\n```",
        CALL,
        f'{{"type": "function", "function": {CALL}}}',
        '{"tool": "execute", "parameters": {"command": "ls"}}',
        "<tool_call>\n<function=read>\n<parameter=path>a.py</parameter>\n</function>",
        "<tool_call>read<arg_key>path</arg_key><arg_value>a.py</arg_value></tool_call>",
        '<invoke name="execute"><parameter name="command">ls</parameter></invoke>',
        f"[TOOL_CALLS][{CALL}]",
        '[read(path="a.py")]',
        f"I will look.\n{CALL}",
        "The file may be wrong. I will use the `read` tool to open a.py.",
    ],
)
def test_a_call_written_as_text_is_no_answer(text):
    assert find_problem(AssistantMessage(text), TOOLS) == "call_as_text"


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"name": "deploy", "arguments": {}}\n```',
        '```json\n{"name": "read", "version": "1.0"}\n```',
        '```json\n{"name": "read", "description": "Reads.", "parameters": {}}\n```',
        f"A call looks like this:\n```text\n<tool_call>{CALL}</tool_call>\n```",
        f"The parser now accepts `<tool_call>{CALL}</tool_call>`.",
        f"```python\ncall = {CALL}\n```",
        "I used the read tool to open a.py, and it is right.",
        "If you want, I will use the execute tool to run it.",
        "Let me use the read tool first. It shows that a.py is right.",
        "Please confirm. I will use the execute tool once you approve.",
        "Shall I go on? I will use the execute tool.",
        '```json\n{"name": "read", "type": "debugpy", "program": "a.py", "args": ["-v"]}\n```',
        "read(size=-1) reads to the end of the file.",
        '```python\nread(path="a.py")\n```',
        f"The fixture is:\n```python\nTEXT = '<tool_call>{CALL}</tool_call>'\n```",
        pytest.param("[" * 100_000, id="deeply nested"),
    ],
)
def test_an_answer_may_speak_of_tools(text):
    assert find_problem(AssistantMessage(text), TOOLS) is None


def test_under_an_output_schema_json_is_left_for_the_schema_to_judge():
    assert find_problem(AssistantMessage(CALL), TOOLS, expects_json=True) is None
    finding = '{"finding": "the parser misses <function=read>"}'
    assert find_problem(AssistantMessage(finding), TOOLS, expects_json=True) is None
