"""The official SDKs as oracles: their types for our requests, and their clients for our decoding.

Each is imported by its one test, since that takes a second.
"""

import json
import types
import typing
from collections.abc import Iterable
from functools import cache

import pytest
import typing_extensions
from providers.dialects import ANTHROPIC, CHAT, GOOGLE, RESPONSES
from providers.recorder import recording

from oarlock.core.messages import AssistantMessage, Image, Tokens, ToolCall, ToolResult, UserMessage
from oarlock.core.model import THINKING_LEVELS
from oarlock.tools.registry import BUILT_IN

pytestmark = pytest.mark.slow

REPLY = ("é\u2028🙂 so", "hmm so", [("a1", "read", {"path": "é", "limit": 2}), ("b2", "ls", {})])
PICTURE = Image("1", "image/png")


def bodies(dialect, *ids):
    """Requests with every kind of part, at each thinking level."""
    own, _ = dialect.decode(dialect.reply(*REPLY).body)
    messages = [
        UserMessage("look", (PICTURE,)),
        AssistantMessage("foreign", calls=(ToolCall("f", "ls", "{}"),)),
        AssistantMessage("plain"),
        UserMessage("on"),
        own,
        ToolResult("a1", "read", "a picture", images=(PICTURE,)),
        ToolResult("b2", "ls", "no", "denied"),
    ]
    tools = [tool.spec for tool in BUILT_IN.values()]
    for id in ("m", *ids):
        for level in (None, *THINKING_LEVELS):
            yield dialect.body(messages, tools, 9000, {PICTURE: b"png"}, id=id, thinking=level)


@cache
def fields_of(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, {k for k, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def fits(value, kind):
    """Stricter than pydantic is with a TypedDict: an unknown key does not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        if not isinstance(value, dict):
            return False
        hints, required = fields_of(kind)
        known = required <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[key]) for key, item in value.items())
    if origin in (list, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict)
    return isinstance(kind, type) and isinstance(value, kind)


def assert_all_fit(bodies, kind, array):
    for body in bodies:
        for key, value in body.items():
            assert fits(value, fields_of(kind)[0][key]), (key, value)
        assert fits(body, kind)
    body[array][0]["surplus"] = 1
    assert not fits(body, kind)


def assert_agree(dialect, server, text, thinking, calls, tokens):
    ours, counted = dialect.decode(dialect.reply(*REPLY).body)
    assert (text, thinking, calls) == REPLY and counted == tokens
    assert (ours.text, ours.thinking, [(c.id, c.name, c.parsed()) for c in ours.calls]) == REPLY
    (request,) = server.requests
    assert request.path == dialect.path and request.headers[dialect.key].endswith("key")


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_openai():
    import openai
    from openai.types.chat import ChatCompletionChunk
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses import Response
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    standard = list(bodies(CHAT, "other"))[8:]  # to its author goes back what OpenAI never sends
    assert_all_fit(standard, CompletionCreateParamsStreaming, "messages")
    assert_all_fit(bodies(RESPONSES), ResponseCreateParamsStreaming, "input")
    for chunk in CHAT.events(*REPLY):
        ChatCompletionChunk.model_validate(chunk)
    Response.model_validate(RESPONSES.events(*REPLY)[-1]["response"])

    with (
        recording([CHAT.reply(*REPLY)]) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key") as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        final = stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    cached = usage.prompt_tokens_details.cached_tokens
    tokens = Tokens(usage.prompt_tokens, usage.completion_tokens, cached)
    assert_agree(CHAT, server, message.content, message.reasoning_content, calls, tokens)

    with (
        recording([RESPONSES.reply(*REPLY)]) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key") as client,
        client.responses.stream(model="m", input="go") as stream,
    ):
        deltas = [event for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    (reasoning, _, *items), usage = final.output, final.usage
    calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in items]
    tokens = Tokens(
        usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens
    )
    assert_agree(RESPONSES, server, deltas[-1].snapshot, reasoning.summary[0].text, calls, tokens)


def test_anthropic():
    import anthropic
    import pydantic
    from anthropic.types.beta import message_create_params as beta
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert_all_fit(bodies(ANTHROPIC, "claude-opus-4-8"), MessageCreateParamsStreaming, "messages")
    assert_all_fit(
        bodies(ANTHROPIC, "claude-opus-5"), beta.MessageCreateParamsStreaming, "messages"
    )
    events = pydantic.TypeAdapter(list[anthropic.types.RawMessageStreamEvent])
    events.validate_python(ANTHROPIC.events(*REPLY))
    with (
        recording([ANTHROPIC.reply(*REPLY)]) as server,
        anthropic.Anthropic(base_url=server.url, api_key="key") as client,
        client.messages.stream(model="m", max_tokens=9, messages=[]) as stream,
    ):
        final = stream.get_final_message()
    (thinking, text, *uses), usage = final.content, final.usage
    cached = usage.cache_read_input_tokens
    tokens = Tokens(usage.input_tokens + cached, usage.output_tokens, cached)
    calls = [(use.id, use.name, use.input) for use in uses]
    assert_agree(ANTHROPIC, server, text.text, thinking.thinking, calls, tokens)
    replayed = next(bodies(ANTHROPIC))["messages"][-2]["content"]
    assert replayed == [block.model_dump(exclude_none=True) for block in final.content]


def test_google():
    from google import genai

    for body in bodies(GOOGLE, "gemini-2.5-flash"):  # these models forbid unknown keys
        for content in (*body.pop("contents"), body.pop("systemInstruction")):
            genai.types.Content.model_validate_json(json.dumps(content))
        genai.types.GenerationConfig.model_validate(body.pop("generationConfig"))
        genai.types.Tool.model_validate(*body.pop("tools"))
        assert not body
    for event in GOOGLE.events(*REPLY):
        genai.types.GenerateContentResponse.model_validate_json(json.dumps(event))

    with recording([GOOGLE.reply(*REPLY)]) as server:
        address = {"base_url": server.url, "api_version": "v1"}
        with genai.Client(api_key="key", vertexai=False, http_options=address) as client:
            chunks = list(client.models.generate_content_stream(model="m", contents="go"))
    parts, usage = [part for chunk in chunks for part in chunk.parts], chunks[-1].usage_metadata
    text, thinking = ("".join(p.text or "" for p in parts if p.thought is t) for t in (None, True))
    calls = [(c.id, c.name, c.args) for chunk in chunks for c in chunk.function_calls or ()]
    prompt = usage.prompt_token_count
    tokens = Tokens(prompt, usage.total_token_count - prompt, usage.cached_content_token_count)
    assert_agree(GOOGLE, server, text, thinking, calls, tokens)
