"""What is particular to one API. The chat dialects have test_chat.py."""

import json

import pytest
from providers.dialects import ANTHROPIC, CHAT, GOOGLE, RESPONSES, SIGNATURE, framed
from providers.recorder import as_json, endpoint_for, open_recorded
from support import run_agent

from oarlock.core.messages import AssistantMessage, Tokens, ToolCall, ToolResult, UserMessage
from oarlock.core.model import THINKING_LEVELS, ModelError, Request, ToolSpec
from oarlock.providers.codec import load_codec

GO = [UserMessage("go")]
LS = [("a", "ls", {})]
FOREIGN = [*GO, AssistantMessage(calls=(ToolCall("a", "ls", "{}"),)), ToolResult("a", "ls", "x")]
TOOLS = [ToolSpec("ls", "List.", {"type": "object", "additionalProperties": False})]


def level_in(body):
    """What a body of any API says of thinking."""
    config = body.get("generationConfig", {}).get("thinkingConfig", {})
    thinking = body.get("thinking", {})
    said = [
        body.get("reasoning_effort"),
        body.get("reasoning", body.get("output_config", {})).get("effort"),
        config.get("thinkingLevel", config.get("thinkingBudget")),
        thinking.get("budget_tokens", thinking.get("type")),
    ]
    return next((value for value in said if value is not None), None)


@pytest.mark.parametrize(
    ("dialect", "ids", "sent"),
    [
        (CHAT, ["m"], "none minimal low medium high xhigh max"),
        (RESPONSES, ["m"], "none minimal low medium high xhigh max"),
        (
            ANTHROPIC,
            ["claude-opus-4-6", "claude-opus-4-8"],
            "disabled low low medium high xhigh max",
        ),
        (
            ANTHROPIC,
            ["claude-haiku-4-5", "claude-opus-4-20250514", "claude-3-7-sonnet", "qwen3-max"],
            "disabled 1024 4096 8192 16384 24576 32768",
        ),
        (GOOGLE, ["gemini-3-flash"], "MINIMAL MINIMAL LOW MEDIUM HIGH XHIGH XHIGH"),
        (GOOGLE, ["gemini-2.5-pro"], "0 1024 4096 8192 16384 24576 32768"),
    ],
)
def test_thinking_levels(dialect, ids, sent):
    for id in ids:
        levels = [
            level_in(dialect.body(GO, id=id, thinking=level, max_tokens=64_000))
            for level in (None, *THINKING_LEVELS)
        ]
        assert " ".join(map(str, levels)) == f"None {sent}"


@pytest.mark.parametrize(
    ("dialect", "id", "asked", "refusal", "tried"),
    [
        (CHAT, "m", "max", "'reasoning_effort' does not support that", "max xhigh high"),
        (RESPONSES, "m", "off", "Unsupported value: reasoning.effort", "none minimal low"),
        (RESPONSES, "m", "high", "Unsupported parameter: 'reasoning.effort'", "high None"),
        (
            ANTHROPIC,
            "claude-x",
            "low",
            "adaptive thinking is not supported on this model",
            "low 4096",
        ),
        (
            ANTHROPIC,
            "m",
            "low",
            '"thinking.type.enabled" is not supported. Use "thinking.type.adaptive"',
            "4096 low",
        ),
        (
            ANTHROPIC,
            "claude-x",
            "off",
            '"thinking.type.disabled" is not supported; it is adaptive',
            "disabled low",
        ),
        (GOOGLE, "gemini-3-pro", "xhigh", "Thinking level XHIGH is not supported", "XHIGH HIGH"),
        (GOOGLE, "gemini-2.5-pro", "off", "This model only works in thinking mode.", "0 1024"),
    ],
)
async def test_a_refused_level_gives_way_to_the_nearest(dialect, id, asked, refusal, tried):
    script = [as_json({"error": {"message": refusal}}, 400)] * tried.count(" ")
    async with open_recorded(
        dialect.api, [*script, dialect.reply("ok")], id=id, thinking=asked
    ) as s:
        await s.ask(Request("s", GO))
    assert " ".join(str(level_in(request.json)) for request in s.requests) == tried
    assert len(s.heard.notices) == (0 if asked == "low" else 1)  # another form of it is no loss


@pytest.mark.parametrize(
    ("dialect", "base", "url"),
    [
        (RESPONSES, "https://h/v1/", "https://h/v1/responses"),
        (RESPONSES, "https://h/v1/responses?v=1", "https://h/v1/responses?v=1"),
        (ANTHROPIC, "https://h", "https://h/v1/messages"),
        (ANTHROPIC, "https://h/v1/", "https://h/v1/messages"),
        (ANTHROPIC, "https://h/apps/anthropic", "https://h/apps/anthropic/v1/messages"),
        (
            GOOGLE,
            "https://h/v1beta?v=1",
            "https://h/v1beta/models/a%3Fb:streamGenerateContent?alt=sse&v=1",
        ),
    ],
)
def test_addresses(dialect, base, url):
    assert (
        load_codec(dialect.api).encoder(endpoint_for(dialect.api, base_url=base, id="a?b")).url()
        == url
    )


@pytest.mark.parametrize(
    ("dialect", "whole"),
    [
        (RESPONSES, RESPONSES.events("hi", calls=LS)[-1]["response"]),
        (
            ANTHROPIC,
            {
                "type": "message",
                "stop_reason": "tool_use",
                "content": [
                    {"type": "text", "text": "hi"},
                    {"type": "tool_use", "id": "a", "name": "ls", "input": {}},
                ],
            },
        ),
        (
            GOOGLE,
            {
                "candidates": [
                    {
                        "finishReason": "STOP",
                        "content": {"parts": [{"text": "hi"}, {"functionCall": {"name": "ls"}}]},
                    }
                ]
            },
        ),
    ],
)
async def test_a_server_that_ignores_stream(dialect, whole):
    async with open_recorded(dialect.api, [as_json(whole)]) as server:
        reply, _ = await server.ask(Request("s", GO))
    assert server.heard.texts == ["hi"] and [(c.name, c.parsed()) for c in reply.calls] == [
        ("ls", {})
    ]


@pytest.mark.parametrize(
    ("refusal", "added"),
    [
        ("The `reasoning_content` in the thinking mode must be passed back", "reasoning_content"),
        ("Function call is missing a thought_signature", "skip_thought_signature_validator"),
    ],
)
async def test_chat_foreign_calls_are_given_what_the_server_demands(refusal, added):
    script = [as_json({"error": {"message": refusal}}, 400), CHAT.reply("ok")]
    async with open_recorded(CHAT.api, script) as server:
        await server.ask(Request("s", FOREIGN))
    assert [added.encode() in request.body for request in server.requests] == [False, True]


def test_caching_is_asked_for_where_it_must_be():
    assert "cache_control" in CHAT.body(GO, id="anthropic/claude-x")
    assert "cache_control" not in CHAT.body(GO)
    keys = [RESPONSES.body(m)["prompt_cache_key"] for m in (GO, FOREIGN, [UserMessage("other")])]
    assert keys[0] == keys[1] != keys[2]
    body = ANTHROPIC.body([*FOREIGN, AssistantMessage("so"), UserMessage("on")], TOOLS)
    ends = [body["tools"], body["system"], *(message["content"] for message in body["messages"])]
    assert ["cache_control" in blocks[-1] for blocks in ends] == [1, 1, 0, 0, 1, 0, 1]
    assert "cache_control" not in json.dumps(ANTHROPIC.body(GO))  # as for a summary


def test_responses_reasoning_goes_back_in_order_and_never_bare_or_alone():
    def replayed(*output):
        end = {"type": "response.completed", "response": {"output": output}}
        message, _ = RESPONSES.decode(framed([end]))
        items = RESPONSES.body([*GO, message])["input"][1:]
        return [(i["type"], i.get("id"), i.get("phase")) for i in items if "output" not in i]

    def reasoning(id, content="secret"):
        return {"type": "reasoning", "id": id, "summary": [], "encrypted_content": content}

    said = {"type": "message", "id": "msg", "phase": "commentary", "content": [{"text": "so"}]}
    call = {"type": "function_call", "id": "fc", "call_id": "a", "name": "ls", "arguments": "{}"}
    assert replayed(reasoning("1"), said, reasoning("2"), call, reasoning("orphan")) == [
        *(("reasoning", "1", None), ("message", "msg", "commentary")),
        *(("reasoning", "2", None), ("function_call", "fc", None)),
    ]
    assert replayed(reasoning("bare", None), said, call) == [
        *(("message", None, "commentary"), ("function_call", None, None))
    ]
    assert RESPONSES.body(GO)["include"] == ["reasoning.encrypted_content"]


@pytest.mark.parametrize("dialect", [RESPONSES, ANTHROPIC])
def test_a_call_that_was_cut_before_its_arguments_cannot_run(dialect):
    stop = "end" if dialect is RESPONSES else "length"  # as llama.cpp reports it
    data = dialect.reply(calls=LS, stop=stop).body.replace(b'"arguments": "{}"', b'"arguments": ""')
    with pytest.raises(ValueError):
        dialect.decode(data)[0].calls[0].parsed()


def test_anthropic_blocks_overlap_and_go_back_exactly():
    def start(index, **block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    def delta(index, kind, **fields):
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}

    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    events = [
        {"type": "message_start", "message": {"usage": usage}},
        start(0, type="thinking", thinking=""),
        start(1, type="text", text=""),
        start(2, type="tool_use", id="a", name="read", input={}),
        start(3, type="redacted_thinking", data="opaque"),
        start(4, type="tool_use", id="b", name="read", input={}),
        delta(4, "input_json_delta", partial_json='{"n":'),
        delta(2, "input_json_delta", partial_json='{"n":1}'),
        {"type": "ping"},
        delta(4, "input_json_delta", partial_json="2}"),
        delta(0, "thinking_delta", thinking=" hm\n"),
        delta(0, "signature_delta", signature="s"),
        *ANTHROPIC.events()[-2:],
    ]
    message, tokens = ANTHROPIC.decode(framed(events))
    assert tokens == Tokens(111, 20, 10, 100)
    assert ANTHROPIC.body([*GO, message])["messages"][1]["content"] == [
        {"type": "thinking", "thinking": " hm\n", "signature": "s"},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"n": 1}},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "tool_use", "id": "b", "name": "read", "input": {"n": 2}},
    ]


def test_anthropic_compatible_servers_get_the_key_both_ways():
    def carriers(url):
        encoder = load_codec(ANTHROPIC.api).encoder(
            endpoint_for(ANTHROPIC.api, base_url=url, key="KEY")
        )
        return [name for name, value in encoder.headers().items() if "KEY" in value]

    assert carriers("https://api.anthropic.com") == ["x-api-key"]
    assert carriers("https://h/anthropic") == ["x-api-key", "authorization"]


def test_anthropic_takes_up_a_thinking_budget_only_between_turns():
    def body(*messages):
        return ANTHROPIC.body(messages, id="claude-haiku-4-5", thinking="low", temperature=0.5)

    assert "thinking" not in body(*FOREIGN)
    later = body(*FOREIGN, AssistantMessage("so"), UserMessage("on"))
    assert later["thinking"]["budget_tokens"] == 4096 and "temperature" not in later


def test_google_signatures_stay_on_their_parts_and_schemas_whole():
    def replayed(reply):
        return GOOGLE.body([*GO, GOOGLE.decode(reply.body)[0]])["contents"][1]["parts"]

    signed = {"thoughtSignature": SIGNATURE}
    assert replayed(GOOGLE.reply("so", "hm")) == [{"text": "so"}, {"text": ""} | signed]
    first, second = replayed(GOOGLE.reply("", "hm", [*LS, ("b", "ls", {})]))
    assert first.items() > signed.items() and second.keys() == {"functionCall"}
    assert "thoughtSignature" not in json.dumps(GOOGLE.body(FOREIGN, id="gemini-2.5-pro"))
    (declaration,) = GOOGLE.body(GO, TOOLS)["tools"][0]["functionDeclarations"]
    assert declaration["parametersJsonSchema"] == TOOLS[0].parameters
    with pytest.raises(ModelError, match="content filter"):
        GOOGLE.decode(framed([{"promptFeedback": {"blockReason": "SAFETY"}}]))


async def test_google_delays_malformed_calls_and_calls_without_ids(workspace):
    wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.020s"}
    busy = {"code": 429, "message": "Quota", "status": "RESOURCE_EXHAUSTED", "details": [wait]}
    write = [("w", "write", {"path": "f", "content": ""})]
    script = [
        as_json({"error": busy}, 429),
        GOOGLE.reply(calls=[(None, "ls", {})] * 2),
        GOOGLE.reply(calls=write, stop="MALFORMED_FUNCTION_CALL"),
        GOOGLE.reply("done"),
    ]
    agent = await run_agent(workspace, script, api=GOOGLE.api)
    waited, malformed = agent.of("retry")
    assert 20 <= waited.data["delay_ms"] <= 25 and "MALFORMED_FUNCTION_CALL" in malformed.text
    assert agent.result.text == "done" and not list(workspace.iterdir())
    history = GOOGLE.read(agent.model.requests[-1])
    assert len({value[0] for kind, value in history if kind == "result"}) == 2
