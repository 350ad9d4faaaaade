import socket

import pytest
from setting_up import listing, serving

from oarlock.core.model import Endpoint
from oarlock.providers import listing as model_lists
from oarlock.providers.listing import not_found_hint


def endpoint_at(url, id="qwen3-max"):
    return Endpoint(provider="p", id=id, base_url=url, key="sk-secret")


async def test_the_hint_names_the_nearest_listed_ids_first():
    ids = ("wan-video", "Qwen3.8-Max", "text-embedding-v4", "qwen3.7-plus", "qwen-flash")
    with serving(listing(*ids)) as server:
        hint = await not_found_hint(endpoint_at(server.url))
    assert hint.startswith("The nearest ids in the provider's list are: Qwen3.8-Max, ")
    assert "wan-video" not in hint and "embedding" not in hint
    assert server.seen[0].headers["authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize(
    "reply", [listing("qwen3-max", "other"), listing(), (404, {}, {}), (500, {}, {}), {"data": 7}]
)
async def test_there_is_no_hint_if_the_list_is_no_help(reply):
    with serving(reply) as server:
        assert await not_found_hint(endpoint_at(server.url)) == ""


async def test_the_hint_does_not_wait_for_a_silent_server(monkeypatch):
    monkeypatch.setattr(model_lists, "_HINT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert await not_found_hint(endpoint_at(url)) == ""
