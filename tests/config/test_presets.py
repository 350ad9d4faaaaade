import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from setting_up import serving

from oarlock import ConfigError, Options
from oarlock.base.folders import Folders
from oarlock.config.auth import store_key
from oarlock.config.models import prices
from oarlock.config.models.endpoints import choose_endpoint
from oarlock.config.models.presets import PRESETS
from oarlock.config.settings import load_settings
from oarlock.core.messages import Tokens, UserMessage
from oarlock.core.model import ModelError, Request
from oarlock.providers.registry import open_model

SK = "sk-0123456789"
BEARER = ("authorization", f"Bearer {SK}")
CHAT = "/v1/chat/completions"
# By preset: its variable, and the path and the header that its provider documents.
EXPECTED = {
    "anthropic": ("ANTHROPIC_API_KEY", "/v1/messages", ("x-api-key", SK)),
    "openai": ("OPENAI_API_KEY", "/v1/responses", BEARER),
    "google": (
        "GEMINI_API_KEY",
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        ("x-goog-api-key", SK),
    ),
    "deepseek": ("DEEPSEEK_API_KEY", CHAT, BEARER),
    "qwen": ("DASHSCOPE_API_KEY", f"/compatible-mode{CHAT}", BEARER),
    "qwen-anthropic": ("DASHSCOPE_API_KEY", "/apps/anthropic/v1/messages", ("x-api-key", SK)),
    "moonshot": ("MOONSHOT_API_KEY", CHAT, BEARER),
    "zhipu": ("ZHIPUAI_API_KEY", "/api/paas/v4/chat/completions", BEARER),
    "openrouter": ("OPENROUTER_API_KEY", f"/api{CHAT}", BEARER),
    "groq": ("GROQ_API_KEY", f"/openai{CHAT}", BEARER),
    "mistral": ("MISTRAL_API_KEY", CHAT, BEARER),
    "azure": ("AZURE_OPENAI_API_KEY", "/openai/v1/responses", BEARER),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "/anthropic/v1/messages", BEARER),
    "xai": ("XAI_API_KEY", "/v1/responses", BEARER),
    "together": ("TOGETHER_API_KEY", CHAT, BEARER),
    "fireworks": ("FIREWORKS_API_KEY", f"/inference{CHAT}", BEARER),
    "cerebras": ("CEREBRAS_API_KEY", CHAT, BEARER),
    "zai": ("ZAI_API_KEY", "/api/paas/v4/chat/completions", BEARER),
    "ollama": ("OPENAI_API_KEY", CHAT, ("authorization", None)),
    "vllm": ("VLLM_API_KEY", CHAT, BEARER),
    "llamacpp": ("LLAMA_API_KEY", CHAT, BEARER),
    "lmstudio": ("LM_API_TOKEN", CHAT, BEARER),
}


def endpoint(notices=None, **options):
    settings = load_settings(Folders.find(), "/")
    return choose_endpoint(Options(**options), settings, [] if notices is None else notices)


@pytest.mark.parametrize("name", PRESETS)
async def test_a_preset_needs_only_its_variable(home, monkeypatch, name):
    variable, path, (header, value) = EXPECTED[name]
    monkeypatch.setenv(variable, SK)
    deaf = SimpleNamespace(text=print, thinking=print, notice=print)
    with serving((401, {"error": {"message": "no"}}, {})) as server:
        url = server.url + urlsplit(PRESETS[name].base_url).path
        (home / "config.toml").write_text(f'providers.{name}.models.m.base_url = "{url}"')
        model = open_model(endpoint(model=f"{name}/m"))
        with pytest.raises(ModelError, match="401"):
            await model.generate(Request("", [UserMessage("hi")]), deaf)
        await model.aclose()
    assert [(seen.path, seen.headers.get(header)) for seen in server.seen] == [(path, value)]


def test_a_blank_key_or_a_local_servers_key_picks_no_provider(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", SK)
    monkeypatch.setenv("GROQ_API_KEY", " ")
    assert endpoint() is None


def test_one_key_picks_its_provider_and_says_so(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", SK)
    notices = []
    assert endpoint(notices).reference == "qwen/qwen4-max"
    assert "qwen/qwen4-max, as DASHSCOPE_API_KEY" in notices[0]


def test_two_keys_make_the_user_choose(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", SK)
    monkeypatch.setenv("MISTRAL_API_KEY", SK)
    with pytest.raises(ConfigError, match="keys for qwen, mistral"):
        endpoint()


def test_a_stored_key_beats_keys_in_variables(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", SK)
    monkeypatch.setenv("MISTRAL_API_KEY", SK)
    store_key(Folders.find(), "google", SK)
    assert endpoint().provider == "google"


def test_a_key_goes_where_its_sdk_would_send_it(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SK)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://gateway.test/v1")
    assert endpoint().base_url == "http://gateway.test/v1"
    (home / "config.toml").write_text('providers.openai.base_url = "http://mine.test"')
    assert endpoint().base_url == "http://mine.test"


def test_where_a_price_comes_from(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SK)
    (home / "config.toml").write_text(
        "providers.openai.models.gpt-4o.price = { input = 1, output = 2, cached = 0.5 }\n"
        'providers.openai.models.small.id = "gpt-4o-mini"'
    )
    tokens = Tokens(prompt=100_000, completion=1000, cached=50_000)
    assert endpoint(model="openai/gpt-4o").cost(tokens) == pytest.approx(0.077)
    for listed in (
        endpoint(model="openai/small"),
        endpoint(model="gpt-4o-mini", base_url="https://api.openai.com/v1"),
    ):
        assert listed.cost(tokens) == pytest.approx(0.0075 + 0.00375 + 0.0006)
    assert endpoint(model="openai/gpt-4").context_window == 8192
    assert endpoint(model="openai/unheard-of").cost is None
    assert endpoint(model="gpt-4o", base_url="https://gateway.test/v1").cost is None


def test_costs_agree_with_genai_prices():
    from genai_prices import Usage, calc_price

    chance, checked = random.Random(1), 0
    for preset in (preset for preset in PRESETS.values() if preset.prices):
        where = preset.base_url, preset.prices
        if preset.prices == "qwen":  # genai-prices has no such vendor
            continue
        for id in (*preset.models, *prices.listed_ids(*where)[:60]):
            when = datetime(2026, 9, 1, tzinfo=UTC) + timedelta(hours=chance.uniform(0, 4000))
            if not (listing := prices.look_up(*where, id, when)).tiers:
                continue
            prompt = chance.choice([1000, 200_000, 200_001, 900_000])
            tokens = Tokens(prompt, 500, prompt // 2, prompt // 4)
            usage = Usage(
                input_tokens=prompt,
                output_tokens=500,
                cache_read_tokens=tokens.cached,
                cache_write_tokens=tokens.cache_write,
            )
            last = datetime.fromtimestamp(min(listing.until - 1, 4e9), UTC)
            for moment in (when, last):
                theirs = calc_price(
                    usage, id, provider_id=preset.prices, genai_request_timestamp=moment
                )
                assert listing.of(tokens) == pytest.approx(float(theirs.total_price)), id
            checked += 1
    assert checked > 200


def test_a_price_is_cached_and_a_damaged_cache_is_not_believed(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SK)
    cost = endpoint(model="openai/gpt-4o").cost(Tokens(1000, 10))
    code = """if True:
        import sys
        from oarlock.base.folders import Folders
        from oarlock.config import options, settings
        from oarlock.config.models import endpoints
        from oarlock.core.messages import Tokens
        loaded = settings.load_settings(Folders.find(), "/")
        endpoints.choose_endpoint(options.Options(model="m", base_url="http://a.test"), loaded, [])
        found = endpoints.choose_endpoint(options.Options(model="openai/gpt-4o"), loaded, [])
        print(found.cost(Tokens(1000, 10)), *{"genai_prices", "tomlkit", "cattrs"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{cost}\n"
    (cached,) = (home / "cache/prices").iterdir()
    for damage in ("", "[1, 2, 3]", "{}", "[1000, [[0, [9, 9]]], 5]"):
        cached.write_text(damage)
        assert endpoint(model="openai/gpt-4o").cost(Tokens(1000, 10)) == cost
