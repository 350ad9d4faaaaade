"""web_search, against a server that gives Tavily's documented replies."""

import socket

import pytest
from providers.recorder import as_json, recording
from support import call_tools, run_agent

from oarlock.base.errors import ConfigError
from oarlock.base.folders import Folders
from oarlock.config.auth import store_key
from oarlock.testing import Call, Raw

KEY = "tvly-secret-key"
FOUND = {"title": "Trio\n1.0", "url": "https://trio.test/", "content": "Out now.", "score": 0.8}


def found(*results):
    return as_json({"query": "q", "results": results, "images": [], "response_time": 1.2})


@pytest.fixture
def tavily(monkeypatch):
    """Answers each query with what `answers` has for it."""
    answers = {}
    with recording(lambda request: answers[request.json["query"]]) as server:
        monkeypatch.setenv("TAVILY_BASE_URL", server.url)
        monkeypatch.setenv("TAVILY_API_KEY", KEY)
        server.answers = answers
        yield server


async def test_the_host_searches_and_the_sandbox_has_neither_key_nor_network(tavily, workspace):
    query = 'é "x"\n&y'
    tavily.answers[query] = found(FOUND | {"published_date": "2026-01-02"}, FOUND)
    asked = {"query": query, "max_results": 2, "topic": "news", "time_range": "week"}
    asked["include_domains"] = ["trio.test"]
    probe = f"env; echo > /dev/tcp/127.0.0.1/{tavily.server_port}"
    search, inside = await call_tools(
        workspace, Call("web_search", **asked), Call("execute", command=probe)
    )
    (request,) = tavily.requests
    assert (request.path, request.json) == ("/search", asked)
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert search.text.startswith("1. Trio 1.0 (2026-01-02)\nhttps://trio.test/\nOut now.\n\n2. ")
    assert "Connection refused" in inside.text and KEY not in inside.text


async def test_each_failure_is_told_to_the_model_without_the_key(tavily, workspace):
    cases = {
        400: ("Query is too long.", "request", "Change the arguments"),
        401: (f"Unauthorized: invalid API key {KEY}", "auth", "the key in TAVILY_API_KEY"),
        429: ("Blocked due to excessive requests.", "rate_limit", "Wait"),
        432: ("This request exceeds your plan's set usage limit.", "quota", "raise the limit"),
        433: ("This request exceeds the pay-as-you-go limit.", "quota", "raise the limit"),
        500: ("Internal Server Error", "server", "Try again later"),
    }
    for status, (message, *_) in cases.items():
        tavily.answers[str(status)] = as_json({"detail": {"error": message}}, status)
    ends = await call_tools(workspace, *(Call("web_search", query=q) for q in tavily.answers))
    for end, (message, kind, remedy) in zip(ends, cases.values(), strict=True):
        assert end.data["error"] == kind and remedy in end.text
        assert message.replace(KEY, "[hidden]") in end.text


async def test_an_answer_without_results_is_explained(tavily, workspace):
    tavily.answers |= {"none": found(), "page": Raw(b"<html>")}
    none, page = await call_tools(workspace, *(Call("web_search", query=q) for q in tavily.answers))
    assert "Nothing was found" in none.text
    assert "not a list of results" in page.text


async def test_a_long_result_is_cut_and_hides_no_other(tavily, workspace):
    tavily.answers["q"] = found(FOUND | {"content": "é" * 9000}, FOUND)
    (end,) = await call_tools(workspace, Call("web_search", query="q"), context_window=4000)
    assert end.data["truncated"]
    assert len(end.text.encode()) < 4000
    assert "Out now." in end.text


async def test_bad_arguments_send_no_request(tavily, workspace):
    ends = await call_tools(
        workspace,
        Call("web_search", query=" "),
        Call("web_search", query="q", max_results=21),
        Call("web_search", query="q", topic="x"),
    )
    assert {end.data["error"] for end in ends} == {"bad_arguments"}
    assert not tavily.requests


async def test_without_a_key_there_is_no_tool(tavily, workspace, monkeypatch):
    monkeypatch.delenv("TAVILY_API_KEY")
    agent = await run_agent(workspace, ["done"])
    assert "web_search" not in str(agent.model.requests[0]["tools"])
    with pytest.raises(ConfigError, match="TAVILY_API_KEY"):
        await run_agent(workspace, [], tools="web_search")


async def test_a_stored_key_comes_before_the_variable(tavily, workspace):
    store_key(Folders.find(), "tavily", "tvly-stored")
    tavily.answers["q"] = found(FOUND)
    await call_tools(workspace, Call("web_search", query="q"))
    assert tavily.requests[0].headers["authorization"] == "Bearer tvly-stored"


async def test_a_server_that_is_down_is_a_network_error(tavily, workspace, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TAVILY_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        (end,) = await call_tools(workspace, Call("web_search", query="q"))
    assert end.data["error"] == "network" and "Connection refused" in end.text
