import json

import pytest
from genai_prices import update_prices
from setting_up import command, serving

from oarlock import Options
from oarlock.base.files import write_atomically
from oarlock.base.folders import Folders
from oarlock.config.models.endpoints import choose_endpoint
from oarlock.config.settings import load_settings
from oarlock.core.messages import Tokens


def published(rate):
    model = {
        "id": "claude-next",
        "match": {"equals": "claude-next"},
        "context_window": 2_000_000,
        "prices": {"input_mtok": rate, "output_mtok": 9},
    }
    provider = {"id": "anthropic", "name": "A", "api_pattern": r"https://api\.anthropic\.com"}
    mapping = {"path": "new", "dest": "tokens_of_a_new_kind"}
    provider["extractors"] = [{"root": "usage", "mappings": [mapping]}]
    return {"units": {}, "providers": [provider | {"models": [model]}]}


def refresh(monkeypatch, reply):
    with serving(reply) as server:
        monkeypatch.setattr(update_prices, "DEFAULT_UPDATE_URL", server.url)
        return command("models", "--refresh", "claude-next", "--json")


def price_in_a_run():
    options = Options(base_url="https://api.anthropic.com", model="claude-next")
    endpoint = choose_endpoint(options, load_settings(Folders.find(), "/"), [])
    return endpoint.cost and endpoint.cost(Tokens(1_000_000, 0))


def test_each_refresh_replaces_the_cached_price(monkeypatch):
    assert price_in_a_run() is None
    (listed,) = refresh(monkeypatch, published(3)).json
    assert (listed["window"], price_in_a_run()) == (2_000_000, 3)
    refresh(monkeypatch, published(2)["providers"])
    assert price_in_a_run() == 2


@pytest.mark.parametrize("reply", [(503, b"", {}), b"<html>", [], {"providers": [{"id": 7}]}, 7])
def test_a_failed_refresh_keeps_the_old_list(monkeypatch, reply):
    refresh(monkeypatch, published(3))
    done = refresh(monkeypatch, reply)
    assert done.status == 1 and "stay" in done.err
    assert price_in_a_run() == 3


def test_an_upgrade_of_the_package_retires_the_download(home, monkeypatch):
    refresh(monkeypatch, published(3))
    assert price_in_a_run() == 3
    path = home / "cache/price-list.json"
    write_atomically(
        path, json.dumps(json.loads(path.read_text()) | {"package_version": "0.1"}).encode()
    )
    assert price_in_a_run() is None


def test_a_damaged_download_gives_way_to_the_packages_list(home):
    (home / "cache").mkdir()
    (home / "cache/price-list.json").write_text('{"package_version"')
    assert command("models", "openai/gpt-4o-mini", "--json").json[0]["price"]["input"] == 0.15
