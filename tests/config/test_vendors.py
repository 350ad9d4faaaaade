"""Vendors' variables, addresses and limits, and what must keep working beside them."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from setting_up import command, listing, serving
from support import cli, make_files

from oarlock import ConfigError, Options
from oarlock.base.folders import Folders
from oarlock.config.auth import store_key
from oarlock.config.models.endpoints import choose_endpoint, with_other_id
from oarlock.config.models.presets import PRESETS
from oarlock.config.settings import load_settings
from oarlock.core.messages import Tokens, UserMessage
from oarlock.core.model import ModelError, Request
from oarlock.providers.local import server as embedded_server
from oarlock.providers.registry import open_model
from oarlock.runtime.choices import endpoint_for
from oarlock.runtime.resolve import with_stored_options
from oarlock.store.journal import StoredSession
from oarlock.testing import ScriptedModel

SK = "sk-0123456789"
CLAUDE = "anthropic/claude-sonnet-5-5"
LATER_PRESETS = ("azure", "bedrock", "xai", "together", "fireworks", "cerebras", "zai")
REFUSAL = (401, {"error": {"message": "no"}}, {})


def settings():
    return load_settings(Folders.find(), "/")


def endpoint(**options):
    return choose_endpoint(Options(**options), settings(), [])


async def send_refused_request(endpoint):
    model = open_model(endpoint)
    listener = SimpleNamespace(text=print, thinking=print, notice=print)
    with pytest.raises(ModelError, match="401") as caught:
        await model.generate(Request("", [UserMessage("hi")]), listener)
    await model.aclose()
    return str(caught.value)


@pytest.fixture
def all_keys(monkeypatch):
    for preset in PRESETS.values():
        for variable in preset.variables:
            monkeypatch.setenv(variable, SK)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")


def test_no_preset_offers_a_retired_model():
    offered = " ".join(id for preset in PRESETS.values() for id in preset.models)
    assert not re.search(r"qwen3-coder-plus|qwen3-max|gemini-4-argon", offered)


def test_every_offered_model_has_its_limits_and_nearly_all_a_price(all_keys):
    unpriced = set()
    for name, preset in PRESETS.items():
        for id in preset.models:
            found = endpoint(model=f"{name}/{id}")
            assert found.context_window != 128_000 and found.max_tokens is None, found.name
            assert 16_000 < found.output_limit <= found.context_window * 1.01, found.name
            if found.cost is None:
                unpriced.add(id)
    assert unpriced <= {"claude-sonnet-5-6", "claude-opus-5-6"}


@pytest.mark.parametrize(
    ("base_url", "id", "window", "output_limit"),
    [
        ("https://api.anthropic.com", "claude-opus-5-6", 1_000_000, 128_000),
        ("https://api.anthropic.com", "claude-haiku-4-5-20251001", 200_000, 64_000),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", 131_072, 65_536),
        ("https://api.cerebras.ai/v1", "gpt-oss-120b", 131_072, 32_768),
        ("https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen3.8-max", 1_000_000, 131_072),
        ("http://gateway.test", "us.anthropic.claude-opus-4-1-20250805-v1:0", 200_000, 32_000),
        ("http://gateway.test", "openai/gpt-6.2-sol", 1_050_000, 128_000),
        ("http://own.test", "openai/gpt-oss-120b", 128_000, None),
        ("http://own.test", "qwen3-8b-claude-opus-4.6-distill", 128_000, None),
    ],
)
def test_limits_at_a_base_url(base_url, id, window, output_limit):
    found = endpoint(base_url=base_url, model=id)
    assert (found.context_window, found.output_limit) == (window, output_limit)


def test_the_users_limits_come_first(home, all_keys):
    (home / "config.toml").write_text("providers.anthropic = {output_limit=9000, max_tokens=500}")
    found = endpoint(model=CLAUDE, context_window="32k")
    assert (found.context_window, found.output_limit, found.max_tokens) == (32_000, 9000, 500)


def test_anthropic_is_asked_for_the_models_whole_output_limit(workspace):
    with ScriptedModel(["done"]) as model:
        flags = ("--api", "anthropic-messages", "--model", "claude-sonnet-5-6")
        cli("run", "--base-url", model.url, *flags, "-C", workspace, "go")
    assert model.requests[0]["max_tokens"] == 128_000


def test_a_subagents_model_has_its_own_limits():
    parent = endpoint(base_url="http://gateway.test", model="claude-opus-5-6")
    child = with_other_id(parent, "claude-haiku-4-5", Options())
    assert (child.context_window, child.output_limit) == (200_000, 64_000)
    assert with_other_id(parent, "unheard-of", Options()).output_limit is None


def test_qwen_is_priced_by_prompt_length_in_its_international_region(all_keys):
    cost = endpoint(model="qwen/qwen3.7-plus").cost
    assert cost(Tokens(100_000, 1000)) == pytest.approx(0.0416)
    assert cost(Tokens(300_000, 1000)) == pytest.approx(0.3648)
    china = "https://dashscope.aliyuncs.com/compatible-mode/v1"
    assert endpoint(base_url=china, model="qwen3.7-plus").cost is None


def test_azure_and_bedrock_take_their_address_from_the_environment(all_keys):
    assert endpoint(model="azure/d").base_url == "https://mine.openai.azure.com/openai/v1"
    bedrock = endpoint(model="bedrock/m")
    assert bedrock.base_url == "https://bedrock-mantle.eu-west-1.api.aws/anthropic"
    assert (bedrock.key, bedrock.headers) == (None, {"authorization": f"Bearer {SK}"})


@pytest.mark.parametrize(
    ("name", "variable"), [("azure", "AZURE_OPENAI_ENDPOINT"), ("bedrock", "AWS_REGION")]
)
def test_an_address_that_is_missing_is_named(all_keys, monkeypatch, name, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(ConfigError, match=f"Set {variable}"):
        endpoint(model=f"{name}/m")


def test_a_bad_address_of_an_unused_preset_does_not_stop_the_listing(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "mine.openai.azure.com")
    assert command("models").status == 0


@pytest.mark.parametrize("variable", ["XAI_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_another_programs_variable_is_the_last_resort(monkeypatch, variable):
    async def chosen(has_embedded_model):
        monkeypatch.setattr(embedded_server, "is_installed", lambda: has_embedded_model)
        return await endpoint_for(Options(), settings(), print)

    monkeypatch.setenv(variable, SK)
    assert await chosen(has_embedded_model=True) is None
    assert (await chosen(has_embedded_model=False)).key_source == variable
    monkeypatch.setenv("GROQ_API_KEY", SK)
    assert (await chosen(has_embedded_model=False)).provider == "groq"


@pytest.mark.parametrize("name", LATER_PRESETS)
def test_a_users_own_provider_takes_nothing_from_the_preset_of_its_name(home, monkeypatch, name):
    monkeypatch.setenv(PRESETS[name].variables[0], SK)
    (home / "config.toml").write_text(f'providers.{name}.base_url = "http://mine.test"')
    found = endpoint(model=f"{name}/m")
    assert (found.base_url, found.api) == ("http://mine.test", "openai-completions")
    assert (found.key, found.headers) == (None, {})
    store_key(Folders.find(), name, "stored")
    assert endpoint(model=f"{name}/m").key == "stored"
    assert endpoint() is None


def test_an_extension_may_still_name_its_provider_like_a_later_preset(home):
    call = 'api.provider("xai", base_url="http://mine.test", models={"own": {}})'
    code = f"def setup(api):\n    {call}"
    make_files(home, {"extensions/mine/extension.py": code})
    assert command("models", "xai/", "--json").json[0]["reference"] == "xai/own"


def test_a_resumed_session_keeps_its_gateway_for_an_id_like_a_presets():
    stored = StoredSession.new(None, "/", {"model": "m", "base_url": "http://gateway.test"})
    options = with_stored_options(Options(model="azure/gpt-5"), stored, settings(), print)
    assert options.base_url == "http://gateway.test"


def test_anthropics_token_and_headers_reach_requests_and_the_list(home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", SK)
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_1")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:$b\r\n\nno colon\nX-Both: variable")
    (home / "config.toml").write_text(
        f'model = "{CLAUDE}"\nproviders.anthropic.headers.x-both = "file"'
    )
    with serving(listing("claude-sonnet-5-5"), REFUSAL) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        doctor = command("doctor").out
        error = trio.run(send_refused_request, endpoint())
    assert "and lists it" in doctor and "anthropic: from ANTHROPIC_AUTH_TOKEN" in doctor
    assert "Check the key in ANTHROPIC_AUTH_TOKEN" in error
    names = ("authorization", "x-api-key", "anthropic-workspace-id", "x-team", "x-both")
    sent = [[seen.headers.get(name) for name in names] for seen in server.seen]
    assert sent == [[f"Bearer {SK}", None, "wrkspc_1", "a:$b", "file"]] * 2
    assert command("models", "--json").json[0]["key_source"] == "ANTHROPIC_AUTH_TOKEN"


def test_anthropics_key_beats_its_token(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    monkeypatch.setenv("ANTHROPIC_API_KEY", SK)
    assert (endpoint().key, endpoint().headers) == (SK, {})
    assert "ANTHROPIC_API_KEY (not ANTHROPIC_AUTH_TOKEN)" in command("auth", "status").out


def test_anthropics_variables_go_to_no_other_provider(all_keys, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Secret: s")
    assert endpoint(model="qwen-anthropic/m").headers == {}
    direct = endpoint(model="m", base_url="http://a.test", api="anthropic-messages")
    assert (direct.key, direct.headers) == (None, {})


@pytest.mark.parametrize("headers", ["my secret: 1", "X-Name: secret\u00e9"])
def test_a_bad_custom_header_is_refused_and_not_quoted(all_keys, monkeypatch, headers):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", headers)
    with pytest.raises(ConfigError, match=r"^ANTHROPIC_CUSTOM_HEADERS has") as caught:
        endpoint(model=CLAUDE)
    assert "secret" not in str(caught.value)


async def test_the_documented_recipe_for_vertex(home, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/guides/setup.md").read_text()
    recipe = re.search(r"### Vertex AI.*?```toml\n(.*?)```", manual, re.DOTALL)[1]
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\n[ "$*" = "auth print-access-token" ] && echo ya29.token\n')
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with serving(REFUSAL) as server:
        recipe = recipe.replace("https://aiplatform.googleapis.com", server.url)
        (home / "config.toml").write_text(recipe)
        assert endpoint().base_url.startswith(server.url)
        await send_refused_request(endpoint())
    (seen,) = server.seen
    assert seen.headers["authorization"] == "Bearer ya29.token"
    assert seen.path == (
        "/v1/projects/PROJECT/locations/global/publishers/google"
        "/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
    )
