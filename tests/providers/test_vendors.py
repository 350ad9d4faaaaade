"""What each vendor is sent, and what is read from its replies."""

import json

import jsonschema
import pytest
from providers.dialects import ANTHROPIC, CHAT, GOOGLE, RESPONSES, SIGNATURE, each_api, framed
from providers.recorder import as_json, open_recorded

from oarlock.core.messages import Tokens, UserMessage
from oarlock.core.model import Request, ToolSpec
from oarlock.testing import Raw

GO = [UserMessage("go")]
LS = [ToolSpec("ls", "List.", {"type": "object"})]
CLAUDE = "claude-sonnet-5-5"
BETA = "thinking-binding-controls-2026-08-01"


def complaint(message):
    return as_json({"error": {"type": "invalid_request_error", "message": message}}, 400)


async def sent(dialect, tools=(), left=None, messages=GO, **endpoint):
    async with open_recorded(dialect.api, [dialect.reply("ok")], **endpoint) as server:
        await server.ask(Request("Be brief.", messages, tools, left))
    return server.requests[0].json


@pytest.mark.parametrize(
    ("dialect", "provider", "field", "limit"),
    [
        (ANTHROPIC, "anthropic", "max_tokens", 128_000),
        (CHAT, "groq", "max_completion_tokens", 128_000),
        (CHAT, "deepseek", "max_tokens", 128_000),
        (CHAT, "fireworks", "max_tokens", 128_000),
        (CHAT, "openrouter", "max_tokens", None),
    ],
)
async def test_the_models_limit_is_sent_where_it_is_needed(dialect, provider, field, limit):
    body = await sent(dialect, provider=provider, output_limit=128_000, context_window=1_000_000)
    assert body.get(field) == limit


@each_api
@pytest.mark.parametrize(("left", "limit"), [(10**9, 64_000), (50_000, 50_000)])
def test_a_budget_is_capped_by_the_models_limit(dialect, left, limit):
    assert dialect.limit(dialect.body(GO, left=left, output_limit=64_000)) == limit


def test_the_limit_leaves_room_for_the_prompt():
    prompt = [UserMessage("word" * 100_000)]
    body = CHAT.body(prompt, provider="moonshot", output_limit=262_144, context_window=262_144)
    assert 100_000 < body["max_tokens"] < 262_144 - 100_000


async def test_a_prompt_that_was_underestimated_gets_more_room_and_is_not_compacted():
    full = complaint(
        "This model's maximum context length is 128000 tokens. However, you requested 134000 "
        "tokens (70000 in the messages, 64000 in the completion)."
    )
    script = [full, CHAT.reply("ok"), CHAT.reply("ok")]
    async with open_recorded(CHAT.api, script, provider="deepseek", output_limit=64_000) as server:
        await server.ask(Request("s", GO))
        await server.ask(Request("s", GO))
    assert [request.json["max_tokens"] for request in server.requests] == [64_000, 16_000, 64_000]


@each_api
async def test_extra_body_is_merged_last(dialect):
    extra = {"top_k": 20, "temperature": 1, "generationConfig": {"topK": 20}}
    body = await sent(dialect, LS, extra_body=extra, temperature=0.5)
    assert (body["top_k"], body["temperature"], body["generationConfig"]["topK"]) == (20, 1, 20)
    assert body["tools"] and dialect.read(body)
    if dialect is GOOGLE:
        assert body["generationConfig"]["temperature"] == 0.5


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [
        (CHAT, {"max_tokens": 9000}),
        (CHAT, {"max_completion_tokens": 9000}),
        (CHAT, {"n_predict": 9000}),
        (RESPONSES, {"max_output_tokens": 9000}),
        (ANTHROPIC, {"max_tokens": 9000}),
        (GOOGLE, {"generationConfig": {"maxOutputTokens": 9000}}),
    ],
)
def test_extra_body_sets_the_limit_but_cannot_lift_a_budget(dialect, extra):
    assert dialect.body(GO, extra_body=extra, left=10**6).items() >= extra.items()
    body = json.dumps(dialect.body(GO, extra_body=extra, left=700))
    assert ": 700" in body and ": 9000" not in body


async def test_the_seed_is_sent_under_each_name():
    assert (await sent(CHAT, seed=0))["seed"] == 0
    assert (await sent(CHAT, seed=7, provider="mistral"))["random_seed"] == 7
    assert (await sent(GOOGLE, seed=7))["generationConfig"]["seed"] == 7


@pytest.mark.parametrize("dialect", [ANTHROPIC, RESPONSES])
async def test_an_api_without_a_seed_says_so_once(dialect):
    async with open_recorded(dialect.api, lambda _: dialect.reply("ok"), seed=7) as server:
        await server.ask(Request("s", GO))
        await server.ask(Request("s", GO))
    assert server.heard.notices == [f"p/m is not sent the seed, because {dialect.api} has none."]
    assert "seed" not in server.requests[0].json


@pytest.mark.parametrize(
    ("provider", "field", "off", "on"),
    [
        ("deepseek", "thinking", {"type": "disabled"}, {"type": "enabled"}),
        ("zai", "thinking", {"type": "disabled"}, {"type": "enabled"}),
        ("zhipu", "thinking", {"type": "disabled"}, {"type": "enabled"}),
        ("qwen", "enable_thinking", False, True),
        ("together", "reasoning", {"enabled": False}, {"enabled": True}),
    ],
)
async def test_thinking_uses_the_vendors_own_switch(provider, field, off, on):
    body = await sent(CHAT, provider=provider, thinking="off")
    assert body[field] == off and "reasoning_effort" not in body
    body = CHAT.body(GO, provider=provider, thinking="high")
    assert (body[field], body["reasoning_effort"]) == (on, "high")
    assert field not in CHAT.body(GO, provider=provider)


async def test_a_model_that_always_thinks_is_asked_to_think_little():
    script = [complaint("This model always engages in thinking"), CHAT.reply("ok")]
    async with open_recorded(CHAT.api, script, provider="zai", thinking="off") as server:
        await server.ask(Request("s", GO))
    assert server.requests[1].json["reasoning_effort"] == "low"
    assert server.heard.notices == ["zai/m refuses thinking `off`; using `low`."]


def test_a_vendor_is_known_by_its_host_too():
    assert CHAT.body(GO, LS, base_url="https://api.z.ai/api/paas/v4")["tool_stream"] is True
    assert "tool_stream" not in CHAT.body(GO, LS, base_url="https://model.test/api.z.ai")


@pytest.mark.parametrize("provider", ["mistral", "moonshot", "openrouter"])
async def test_a_conversation_keeps_one_cache_key(provider):
    key = (await sent(CHAT, provider=provider))["prompt_cache_key"]
    assert CHAT.body([*GO, UserMessage("on")], provider=provider)["prompt_cache_key"] == key
    assert CHAT.body([UserMessage("other")], provider=provider)["prompt_cache_key"] != key


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"cached_tokens": 60}, Tokens(100, 20, 60)),
        ({"cost": 0.25}, Tokens(100, 20, billed=0.25)),
        ({"cost": 0}, Tokens(100, 20, billed=0)),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}},
            Tokens(100, 20, billed=5.25),
        ),
        ({"cost": -1}, Tokens(100, 20)),
        ({"cost": {"total_cost": 1}}, Tokens(100, 20)),
        (
            {"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 30}},
            Tokens(100, 50),
        ),
    ],
)
async def test_usage_is_read_in_each_vendors_form(usage, tokens):
    events = CHAT.events("ok")
    events[-1]["usage"] = {"prompt_tokens": 100, "completion_tokens": 20} | usage
    async with open_recorded(CHAT.api, [Raw(framed(events))]) as server:
        assert (await server.ask(Request("s", GO)))[1] == tokens


async def test_encrypted_reasoning_that_comes_only_in_the_last_event_goes_back():
    events = RESPONSES.events("so", "hm")
    for event in events:
        if event["type"] == "response.output_item.done":
            event["item"] = event["item"] | {"encrypted_content": None}
    reply, _ = RESPONSES.decode(framed(events))
    body = await sent(RESPONSES, messages=[*GO, reply, UserMessage("on")])
    assert ("signature", SIGNATURE) in RESPONSES.read(body)


@pytest.mark.parametrize("id", [CLAUDE, "us.anthropic.claude-opus-5", "claude-fable-5-1"])
async def test_claude_is_asked_to_show_the_thinking_that_it_does_by_default(id):
    body = await sent(ANTHROPIC, id=id)
    assert body["thinking"]["display"] == "summarized" and "output_config" not in body


@pytest.mark.parametrize("id", ["claude-opus-4-8", "claude-haiku-4-5", "claude-3-5-sonnet"])
def test_an_earlier_claude_is_not_made_to_think(id):
    assert "thinking" not in ANTHROPIC.body(GO, id=id)


async def test_a_temperature_that_claude_cannot_take_is_mentioned_once():
    script = [ANTHROPIC.reply("ok")] * 2
    async with open_recorded(ANTHROPIC.api, script, id=CLAUDE, temperature=0.5) as server:
        await server.ask(Request("s", GO))
        await server.ask(Request("s", GO))
    (notice,) = server.heard.notices
    assert "no temperature" in notice and "temperature" not in server.requests[0].json


async def test_claude_keeps_its_valid_reasoning_when_a_compacted_session_resumes():
    def answer(request):
        binding = request.json.get("thinking", {}).get("block_binding", {})
        betas = request.headers.get("anthropic-beta", "").split(",")
        drops = binding.get("prefix_mismatch_behavior") == "drop_block" and BETA in betas
        if SIGNATURE.encode() in request.body and not drops:
            return complaint("Invalid `signature` in `thinking` block. The block is bound to a")
        return ANTHROPIC.reply("so", "hm")

    fields = {"id": CLAUDE, "headers": {"Anthropic-Beta": "mine"}}
    async with open_recorded(ANTHROPIC.api, answer, **fields) as server:
        reply, _ = await server.ask(Request("s", GO))
    async with open_recorded(ANTHROPIC.api, answer, **fields) as server:
        await server.ask(Request("s", [UserMessage("a summary"), reply, UserMessage("on")]))
    (request,) = server.requests
    assert ("signature", SIGNATURE) in ANTHROPIC.read(request.json)
    assert request.headers["anthropic-beta"] == f"mine,{BETA}"


@pytest.mark.parametrize(
    "text", ["thinking.adaptive.block_binding: Extra inputs are not permitted", "invalid beta flag"]
)
async def test_a_gateway_without_the_beta_loses_nothing_else(text):
    script = [complaint(text), ANTHROPIC.reply("ok")]
    async with open_recorded(ANTHROPIC.api, script, id=CLAUDE, thinking="high") as server:
        await server.ask(Request("s", GO))
    last = server.requests[1]
    assert last.json["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert "anthropic-beta" not in last.headers and not server.heard.notices


async def test_off_becomes_between_tools_where_claude_asks_for_that():
    text = 'To turn thinking off on this model, send "thinking": {"type": "between_tools"}'
    script = [complaint(text), ANTHROPIC.reply("ok")]
    async with open_recorded(ANTHROPIC.api, script, id=CLAUDE, thinking="off") as server:
        await server.ask(Request("s", GO))
    assert server.requests[1].json["thinking"] == {"type": "between_tools"}


async def test_bedrock_gets_the_key_in_one_header():
    script = [ANTHROPIC.reply("ok")]
    async with open_recorded(ANTHROPIC.api, script, provider="bedrock", key="KEY") as server:
        await server.ask(Request("s", GO))
    headers = server.requests[0].headers
    assert headers["x-api-key"] == "KEY" and "authorization" not in headers


def form(kind, **properties):
    properties["kind"] = {"const": kind}
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize("dialect", [ANTHROPIC, CHAT, RESPONSES])
async def test_alternatives_at_a_schemas_root_become_one_usable_object(dialect, keyword):
    schema = {
        keyword: [form("text", content={"type": "string"}), {"$ref": "#/$defs/link"}],
        "$defs": {"link": form("link", url={"type": "string"})},
    }
    (tool,) = (await sent(dialect, [ToolSpec("attach", "", schema)]))["tools"]
    fitted = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert fitted["type"] == "object" and keyword not in fitted
    assert fitted["properties"].keys() == {"kind", "content", "url"}
    assert fitted["required"] == ["kind"] and "content, kind; url, kind" in fitted["description"]
    validator = jsonschema.Draft202012Validator(fitted)
    assert validator.is_valid({"kind": "text", "content": "x"})
    assert validator.is_valid({"kind": "link", "url": "x"})
    assert not validator.is_valid({"kind": "other"})


def test_a_schema_that_refers_to_itself_is_fitted():
    schema = {"allOf": [{"$ref": "#"}, form("text")]}
    (tool,) = ANTHROPIC.body(GO, [ToolSpec("t", "", schema)])["tools"]
    assert tool["input_schema"]["required"] == ["kind"]


def test_moonshot_gets_no_type_beside_any_of():
    either = {"type": "string", "anyOf": [{"minLength": 3}, {"const": ""}]}
    tools = [ToolSpec("t", "", {"type": "object", "properties": {"type": either}})]
    (tool,) = CHAT.body(GO, tools, provider="moonshot")["tools"]
    assert tool["function"]["parameters"]["properties"]["type"] == {
        "anyOf": [{"type": "string", "minLength": 3}, {"type": "string", "const": ""}]
    }
