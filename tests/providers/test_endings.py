"""How replies end, what in them is thinking, and how long they may be."""

import json
import tracemalloc
from itertools import pairwise

import pytest
from providers.dialects import ANTHROPIC, CHAT, GOOGLE, RESPONSES, each_api, framed
from providers.recorder import open_recorded

from oarlock.core.messages import UserMessage
from oarlock.core.model import ModelError, Request
from oarlock.testing import Raw

GO = Request("s", [UserMessage("go")])
WRITE = [("a", "write", {"path": "f", "content": "some words"})]
LIMIT = 4_000_000


def ending_with(dialect, reason):
    events = dialect.events("half", stop=reason)
    if dialect is RESPONSES:
        events[-1]["type"] = "response.incomplete"
        events[-1]["response"] |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return Raw(framed(events))


async def ask(dialect, raw):
    async with open_recorded(dialect.api, [raw]) as server:
        reply, _ = await server.ask(GO)
    return reply, server.heard


@pytest.mark.parametrize(
    ("dialect", "reason", "stop"),
    [
        (CHAT, "eos", "end"),
        (CHAT, "end_turn", "end"),
        (CHAT, "stop_sequence", "end"),
        (CHAT, "max_tokens", "length"),
        (CHAT, "abort", "unknown"),
        (ANTHROPIC, "pause_turn", "paused"),
        (ANTHROPIC, "schema_enforcement_failed", "unknown"),
        (GOOGLE, "CONTINUATION", "paused"),
        (GOOGLE, "SOMETHING_NEW", "unknown"),
        (RESPONSES, "reasoning_deadline_exceeded", "unknown"),
    ],
)
async def test_only_a_known_clean_reason_is_a_clean_end(dialect, reason, stop):
    reply, _ = await ask(dialect, ending_with(dialect, reason))
    assert (reply.text, reply.stop) == ("half", stop)


@pytest.mark.parametrize(
    ("dialect", "reason", "kind", "retryable"),
    [
        (CHAT, "network_error", "server", True),
        (CHAT, "sensitive", "refusal", False),
        (CHAT, "model_context_window_exceeded", "overflow", False),
        (ANTHROPIC, "model_context_window_exceeded", "overflow", False),
    ],
)
async def test_some_reasons_are_errors(dialect, reason, kind, retryable):
    with pytest.raises(ModelError) as caught:
        await ask(dialect, ending_with(dialect, reason))
    assert (caught.value.kind, caught.value.retryable) == (kind, retryable)


def test_a_closing_stop_does_not_hide_the_real_reason():
    events = [*CHAT.events("half", stop="length"), *CHAT.events()[-2:]]
    assert CHAT.decode(framed(events))[0].stop == "length"


def test_a_cancelled_response_is_no_clean_end():
    whole = RESPONSES.events("half")[-1]["response"] | {"status": "cancelled"}
    assert RESPONSES.decode(framed([whole]))[0].stop == "unknown"


def test_a_call_that_ended_for_an_unknown_reason_before_its_arguments_cannot_run():
    reply, _ = ANTHROPIC.decode(ANTHROPIC.reply(calls=[("a", "ls", {})], stop="new").body)
    with pytest.raises(ValueError):
        reply.calls[0].parsed()


@each_api
@pytest.mark.parametrize("thinking", ["", "hm"])
def test_a_reply_without_an_answer_leaves_a_valid_history(dialect, thinking):
    reply, _ = dialect.decode(dialect.reply("", thinking, stop="length").body)
    body = dialect.body([UserMessage("go"), reply, UserMessage("go on")])
    assert [text for kind, text in dialect.read(body) if kind == "user"] == ["go", "go on"]
    if dialect is CHAT:  # many chat templates demand that the roles alternate
        assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "user"]
        assert all(message["content"] for message in body["messages"])


@each_api
async def test_think_tags_stream_as_thinking(dialect):
    reply, heard = await ask(dialect, dialect.reply('<think>let me see</think>\n\n{"a": 1}'))
    assert (reply.thinking, reply.text) == ("let me see", '{"a": 1}')
    assert ("".join(heard.thoughts), "".join(heard.texts)) == ("let me see", '{"a": 1}')


@pytest.mark.parametrize(
    ("sent", "thinking", "text"),
    [
        ("\n<think>a < b</th</think>\n\nso <think>", "a < b</th", "so <think>"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("<think></think>so", "", "so"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        (" <thing>", "", " <thing>"),
        ("<thi", "", "<thi"),
    ],
)
def test_think_tags_may_be_split_anywhere(sent, thinking, text):
    splits = [[0, cut, len(sent)] for cut in range(len(sent))] + [range(len(sent) + 1)]
    for cuts in splits:
        deltas = [{"content": sent[start:end]} for start, end in pairwise(cuts)]
        chunks = [framed([{"choices": [{"delta": delta}]}]) for delta in deltas]
        reply, _ = CHAT.decode(*chunks, CHAT.reply().body)
        assert (reply.thinking, reply.text) == (thinking, text)


@each_api
async def test_arguments_are_heard_once_and_before_the_reply_ends(dialect):
    events = dialect.events(calls=WRITE)
    for sent in (events, dialect.unfinished(events)):
        async with open_recorded(dialect.api, [Raw(framed(sent))]) as server:
            try:
                await server.ask(GO)
            except ModelError:
                assert sent is not events
        assert json.loads("".join(server.heard.pieces_of_arguments)) == WRITE[0][2]


def endless(dialect, part, size):
    """A reply in which one event of `part` repeats until it has about `size` characters."""
    piece = "x" * 10_000
    given = {"text": piece * 2, "thinking": piece * 2, "calls": [("a", "write", {"c": piece * 2})]}
    events = dialect.events(**{part: given[part]})
    first = next(n for n, event in enumerate(events) if piece[:9000] in json.dumps(event))
    repeated = framed([events[first]]) * (size // len(piece))
    return Raw(framed(events[:first]) + repeated + framed(events[first:]))


@each_api
@pytest.mark.parametrize("part", ["text", "thinking", "calls"])
def test_each_part_of_a_reply_counts_towards_its_limit(dialect, part):
    reply, tokens = dialect.decode(endless(dialect, part, LIMIT + 100_000).body)
    assert (reply.stop, reply.calls) == ("length", ())
    assert len(reply.text + reply.thinking) == (0 if part == "calls" else LIMIT)
    assert tokens.completion >= LIMIT // 4


@pytest.mark.slow
async def test_a_reply_of_100_mb_is_cut_in_little_memory():
    async with open_recorded(CHAT.api, [endless(CHAT, "text", 100_000_000)]) as server:
        tracemalloc.start()
        try:
            reply, _ = await server.ask(GO)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (len(reply.text), reply.stop) == (LIMIT, "length")
    assert peak < 20_000_000
    assert "4,000,000 characters" in server.heard.notices[0]
