"""The server's side of each API: how it writes a reply, and the rules that it holds a request to.

`events` gives a reply whose usage is always USAGE. `read` gives a request's history as pairs of
a kind and a value. test_sdks.py holds both against the official SDKs.
"""

import base64
import json
import re
from itertools import pairwise

import pytest
from providers.recorder import Heard, endpoint_for

from oarlock.core.messages import Tokens
from oarlock.core.model import Request
from oarlock.providers.codec import load_codec
from oarlock.providers.failures import classify
from oarlock.providers.http.sse import EventSplitter
from oarlock.testing import Raw

USAGE = Tokens(100, 20, 60)
SIGNATURE = "c2lnbmVk"


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def framed(events):
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        for event in events
    ).encode()


def image_in(url):
    kind, data = re.fullmatch(r"data:(image/\w+);base64,(.+)", url).groups()
    return "image", (kind, base64.b64decode(data))


class Dialect:
    def reply(self, *arguments, **options):
        return Raw(framed(self.events(*arguments, **options)))

    def read(self, body):
        history, waiting = list(self._history(body)), []
        for kind, value in history:
            if kind == "call":
                assert re.fullmatch(self.ids, value[0]) and re.fullmatch(r"[\w-]{1,64}", value[1])
                waiting.append(value[0])
            elif kind == "result":
                assert value[0] == waiting.pop(0)
            elif kind == "user":
                assert not waiting
        assert not waiting
        return history

    def body(self, messages, tools=(), left=None, images=None, **endpoint):
        request = Request("Be brief.", messages, tools, left, images or {})
        return json.loads(
            load_codec(self.api).encoder(endpoint_for(self.api, **endpoint)).body(request)
        )

    def decode(self, *chunks, limit=None):
        heard, splitter, endpoint = Heard(), EventSplitter(), endpoint_for(self.api)
        decoder = load_codec(self.api).decoder(
            "p/m", heard, lambda t: classify(endpoint, 200, {}, t), limit
        )
        for chunk in chunks:
            decoder.feed(splitter.feed(chunk))
        decoder.feed(splitter.finish())
        message, tokens = decoder.result()
        assert ("".join(heard.texts), "".join(heard.thoughts)) == (message.text, message.thinking)
        return message, tokens


class Chat(Dialect):
    api, ids = "openai-completions", r".{1,40}"
    path, key = "/v1/chat/completions", "authorization"

    def events(self, text="", thinking="", calls=(), stop="end"):
        deltas = [{"role": "assistant"}]
        deltas += [{"reasoning_content": piece} for piece in halves(thinking)]
        if thinking:
            deltas.append(
                {"reasoning_details": [{"type": "reasoning.encrypted", "data": SIGNATURE}]}
            )
        deltas += [{"content": piece} for piece in halves(text)]
        for index, (id, name, arguments) in enumerate(calls):
            head = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
            pieces = [
                head,
                *({"function": {"arguments": p}} for p in halves(json.dumps(arguments))),
            ]
            deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
        ends = {"end": "tool_calls" if calls else "stop", "refusal": "content_filter"}
        choices = [{"delta": delta} for delta in deltas]
        choices.append({"delta": {}, "finish_reason": ends.get(stop, stop)})
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        usage["prompt_tokens_details"] = {"cached_tokens": 60}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return [
            *(chunk | {"choices": [choice | {"index": 0}]} for choice in choices),
            chunk | {"choices": [], "usage": usage},
        ]

    def unfinished(self, events):
        return events[:-2]

    def error(self, message):
        return {"error": {"message": message}}

    def limit(self, body):
        return body.get("max_tokens")

    def _history(self, body):
        for message in body["messages"][1:]:
            role, content = message["role"], message["content"]
            for detail in message.get("reasoning_details", ()):
                yield "signature", detail["data"]
            if role == "tool":
                yield "result", (message["tool_call_id"], content)
            elif isinstance(content, list):
                for part in content:
                    yield (
                        (role, part["text"])
                        if "text" in part
                        else image_in(part["image_url"]["url"])
                    )
            elif content:
                yield role, content
            for call in message.get("tool_calls", ()):
                function = call["function"]
                yield "call", (call["id"], function["name"], json.loads(function["arguments"]))


class Responses(Dialect):
    api, ids = "openai-responses", r".{1,64}"
    path, key = "/v1/responses", "authorization"

    def events(self, text="", thinking="", calls=(), stop="end"):
        events, output = [], []

        def add(item, empty, *inner):
            place = {"output_index": len(output)}
            events.append({"type": "output_item.added", "item": item | empty} | place)
            events.extend(event | place | {"item_id": item["id"]} for event in inner)
            events.append({"type": "output_item.done", "item": item} | place)
            output.append(item)

        def deltas(kind, text, **more):
            return [{"type": f"{kind}.delta", "delta": piece, **more} for piece in halves(text)]

        if thinking:
            part = {"type": "summary_text", "text": thinking}
            add(
                {
                    "type": "reasoning",
                    "id": "rs_1",
                    "summary": [part],
                    "encrypted_content": SIGNATURE,
                },
                {"summary": [], "encrypted_content": None},
                {
                    "type": "reasoning_summary_part.added",
                    "summary_index": 0,
                    "part": part | {"text": ""},
                },
                *deltas("reasoning_summary_text", thinking, summary_index=0),
            )
        if text:
            part = {"type": "output_text", "text": text, "annotations": []}
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            add(
                item | {"content": [part]},
                {"content": []},
                {"type": "content_part.added", "content_index": 0, "part": part | {"text": ""}},
                *deltas("output_text", text, content_index=0, logprobs=[]),
            )
        for number, (id, name, arguments) in enumerate(calls):
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": id, "name": name}
            item["arguments"] = json.dumps(arguments)
            add(item, {"arguments": ""}, *deltas("function_call_arguments", item["arguments"]))
        response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 5}
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(stop)
        final = {
            "status": "incomplete" if reason else "completed",
            "output": output,
            "usage": usage,
        }
        final["incomplete_details"] = reason and {"reason": reason}
        events.insert(0, {"type": "created", "response": response})
        events.append({"type": final["status"], "response": response | final})
        return [
            event | {"type": f"response.{event['type']}", "sequence_number": number}
            for number, event in enumerate(events)
        ]

    def unfinished(self, events):
        return events[:-1]

    def error(self, message):
        response = {"error": {"code": None, "message": message}, "instructions": "rate limit"}
        return {"type": "response.failed", "response": response}

    def limit(self, body):
        return body.get("max_output_tokens")

    def _history(self, body):
        assert body["store"] is False and all(t["strict"] is False for t in body.get("tools", ()))
        for item, following in pairwise([*body["input"], {}]):
            if item["type"] == "reasoning":
                assert following["id"]
                yield "signature", item["encrypted_content"]
            elif item["type"] == "function_call":
                yield "call", (item["call_id"], item["name"], json.loads(item["arguments"]))
            elif item["type"] == "function_call_output":
                yield "result", (item["call_id"], item["output"])
            elif isinstance(item["content"], str):
                yield item["role"], item["content"]
            else:
                for part in item["content"]:
                    yield (
                        (item["role"], part["text"])
                        if "text" in part
                        else image_in(part["image_url"])
                    )


class Anthropic(Dialect):
    api, ids = "anthropic-messages", r"[A-Za-z0-9_-]+"
    path, key = "/v1/messages", "authorization"

    def events(self, text="", thinking="", calls=(), stop="end"):
        blocks = []
        if thinking:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(thinking)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if text:
            deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for id, name, arguments in calls:
            pieces = halves(json.dumps(arguments)) if arguments else [""]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
        usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
        events = [{"type": "message_start", "message": message | {"usage": usage}}]
        for index, (block, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ends = {"end": "tool_use" if calls else "end_turn", "length": "max_tokens"}
        delta, usage = {"stop_reason": ends.get(stop, stop)}, {"output_tokens": 20}
        events.append({"type": "message_delta", "delta": delta, "usage": usage})
        return [*events, {"type": "message_stop"}]

    def unfinished(self, events):
        return events[:-2]

    def error(self, message):
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def limit(self, body):
        return body["max_tokens"]

    def _history(self, body):
        roles = [message["role"] for message in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        assert json.dumps(body).count('"cache_control"') <= 4
        if "budget_tokens" in body.get("thinking", ()):
            assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
        for message in body["messages"]:
            assert not message["content"][-1]["type"].endswith("thinking")
            yield from self._blocks(message["role"], message["content"])

    def _blocks(self, role, blocks):
        for block in blocks:
            if block["type"] == "text":
                assert block["text"].strip()
                yield role, block["text"]
            elif block["type"] == "thinking":
                yield "signature", block["signature"]
            elif block["type"] == "tool_use":
                yield "call", (block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                (_, text), *images = self._blocks(role, block["content"])
                yield from [("result", (block["tool_use_id"], text)), *images]
            else:
                yield image_in("data:{media_type};base64,{data}".format(**block["source"]))


class Google(Dialect):
    api, ids = "google-generative-ai", r".+"
    path, key = "/v1/models/m:streamGenerateContent?alt=sse", "x-goog-api-key"

    def events(self, text="", thinking="", calls=(), stop="end"):
        parts = [{"text": piece, "thought": True} for piece in halves(thinking)]
        parts += [{"text": piece} for piece in halves(text)]
        last = [{"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in calls]
        last.append({"text": ""})
        if thinking:
            last[0]["thoughtSignature"] = SIGNATURE
        events = [
            {"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts + last
        ]
        reason = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(stop, stop)
        events[-1]["candidates"][0]["finishReason"] = reason
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "totalTokenCount": 120}
        events[-1]["usageMetadata"] = usage | {"candidatesTokenCount": 15, "thoughtsTokenCount": 5}
        return events

    def unfinished(self, events):
        return events[:-1]

    def error(self, message):
        return {"error": {"message": message, "status": "INTERNAL"}}

    def limit(self, body):
        return body["generationConfig"].get("maxOutputTokens")

    def _history(self, body):
        assert body["contents"][0]["role"] == body["contents"][-1]["role"] == "user"
        for turn, following in pairwise([*body["contents"], None]):
            if calls := [part for part in turn["parts"] if "functionCall" in part]:
                assert calls[0]["thoughtSignature"]
                names = [part["functionResponse"]["name"] for part in following["parts"]]
                assert names == [part["functionCall"]["name"] for part in calls]
            for part in turn["parts"]:
                if not part.get("thoughtSignature", "skip").startswith("skip"):
                    yield "signature", part["thoughtSignature"]
                elif "text" in part:
                    assert part["text"]
                if call := part.get("functionCall"):
                    yield "call", (call["id"], call["name"], call["args"])
                elif result := part.get("functionResponse"):
                    yield "result", (result["id"], *result["response"].values())
                elif "inlineData" in part:
                    yield image_in("data:{mimeType};base64,{data}".format(**part["inlineData"]))
                elif part["text"]:
                    yield "user" if turn["role"] == "user" else "assistant", part["text"]


DIALECTS = CHAT, RESPONSES, ANTHROPIC, GOOGLE = Chat(), Responses(), Anthropic(), Google()
each_api = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.api)
