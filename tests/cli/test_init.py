import tomllib

import pytest
from setting_up import command, listing, refusing, serving, tree
from terminal import in_terminal

from oarlock.base.folders import Folders
from oarlock.config.auth import stored_keys


def written(home):
    return tomllib.loads((home / "config.toml").read_text("utf-8-sig"))


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--preset groq", "groq/openai/gpt-oss-120b"),
        ("--preset groq --model openai/x", "groq/openai/x"),
        ("--preset openai --model openai/x", "openai/x"),
        ("--preset openrouter --model openrouter/auto", "openrouter/openrouter/auto"),
        ("--model openrouter/a/b", "openrouter/a/b"),
        ("--local", "local"),
        ("", "mistral/mistral-medium-latest"),
    ],
)
def test_flags_and_a_second_time(home, monkeypatch, flags, model):
    monkeypatch.setenv("MISTRAL_API_KEY", "sk-secret")
    monkeypatch.setenv("no_proxy", "")
    with refusing() as proxy:  # so that the provider's list cannot be had
        monkeypatch.setenv("https_proxy", proxy)
        assert command("init", "--yes", "--json", *flags.split()).json["changed"]
    assert written(home) == {"model": model}
    assert not command("init", "--yes", "--json", *flags.split()).json["changed"]


def test_the_wizard(home):
    with serving(listing("a", "b")) as server, in_terminal("init") as terminal:
        for question, answer in [
            ("Provider: ", "99"),
            ("Provider: ", "other"),
            ("Base URL: ", "nonsense"),
            ("Base URL: ", server.url),
            ("API [openai-completions]: ", ""),
            ("[custom]: ", "lab"),
            ("Enter for none): ", "sk-typed"),
            ("Model [a]: ", "2"),
        ]:
            terminal.expect(question)
            terminal.type(f"{answer}\n")
        terminal.expect("The default model is lab/b.")
    assert written(home)["providers"]["lab"]["base_url"] == server.url
    assert stored_keys(Folders.find()) == {"lab": "sk-typed"} and "sk-typed" not in terminal.screen
    assert server.seen[0].headers["authorization"] == "Bearer sk-typed"


LAYOUTS = [
    '# mine\n[providers.p] # here\nbase_url = "URL"\n\n[providers.p.models.a]\nmax_tokens = 5',
    '# mine\nproviders.p.base_url = "URL" # here\nproviders.p.models.a.max_tokens = 5\n',
    '[providers]\n# mine\np = { base_url = "URL", models = { a = { max_tokens = 5 } } } # here\n',
    '[providers.p.models.a] # mine\nmax_tokens=5\n[local]\n[providers.p]\nbase_url="URL" # here',
    '\ufeff# mine\r\n[providers.p]\r\nbase_url = "URL" # here\r\nmodels.a.max_tokens = 5\r\n',
    '# mine\r[providers.p]\rbase_url = "URL" # here\rmodels.a.max_tokens = 5\r',
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
def test_refresh_adds_to_any_layout_and_keeps_comments(home, layout):
    odd = 'b.1:"x"\\'
    models = [{"id": "a", "max_model_len": 4096}, {"id": odd}, {"id": "text-embedding-3"}, 7, {}]
    with serving({"data": models}) as server:
        (path := home / "config.toml").write_bytes(layout.replace("URL", server.url).encode())
        path.chmod(0o640)
        done = command("init", "--refresh", "--preset", "p")
        assert done.status == 0, done.err
        first = path.read_bytes()
        assert command("init", "--refresh").status == 0
    assert path.read_bytes() == first and b"# mine" in first and b"# here" in first
    assert first.count(b"\r\n") in (0, first.count(b"\n")) and path.stat().st_mode & 0o777 == 0o640
    assert written(home)["model"] == "p/a"
    expected = {"a": {"max_tokens": 5, "context_window": 4096}, odd: {}}
    assert written(home)["providers"]["p"]["models"] == expected


def test_nothing_is_overwritten(home):
    with serving({"data": [{"id": "a", "context_length": 9000}]}) as server:
        text = f'model = "p/a"\n[providers.p]\nbase_url = "{server.url}"\n'
        (home / "config.toml").write_text(text := text + "models.a.context_window = 1000\n")
        assert command("init", "--refresh").status == 0
        assert 'write model = "local" at' in command("init", "--local").out
        done = command("init", "--preset", "p", "--base-url", f"{server.url}/other")
    assert done.status == 2 and "config.toml:3: providers.p.base_url" in done.err
    assert (home / "config.toml").read_text() == text


def claude(id, **facts):
    return {"id": id, "capabilities": {"image_input": {"supported": True}}} | facts


def gemini(id, method="generateContent"):
    return {"name": f"models/{id}", "inputTokenLimit": 9000, "supportedGenerationMethods": [method]}


SEES = {"input": ["text", "image"]}


@pytest.mark.parametrize(
    ("preset", "pages", "paths", "header", "models"),
    [
        (
            "anthropic",
            [
                {"data": [claude("a", max_input_tokens=9000)], "has_more": True, "last_id": "a"},
                {"data": [claude("b"), claude("c", lifecycle="retired")], "has_more": False},
            ],
            ["/v1/models?limit=1000", "/v1/models?limit=1000&after_id=a"],
            "x-api-key",
            {"a": {"context_window": 9000} | SEES, "b": SEES},
        ),
        (
            "google",
            [{"models": [gemini("a")], "nextPageToken": "n"}, {"models": [gemini("b", "predict")]}],
            ["/models?pageSize=1000", "/models?pageSize=1000&pageToken=n"],
            "x-goog-api-key",
            {"a": {"context_window": 9000}},
        ),
        (
            "openrouter",
            [
                {
                    "data": [
                        {"id": "o/a", "architecture": {"input_modalities": ["text"]}},
                        {"id": "o/b", "supported_parameters": ["temperature"]},
                    ]
                }
            ],
            ["/models"],
            "authorization",
            {"o/a": {"input": ["text"]}},
        ),
    ],
)
def test_each_kind_of_list(home, preset, pages, paths, header, models):
    command("auth", "login", preset, input=b"sk-secret")
    with serving(*pages) as server:
        command("init", "--refresh", "--preset", preset, "--base-url", server.url)
    assert written(home)["providers"][preset]["models"] == models
    assert [seen.path for seen in server.seen] == paths
    assert server.seen[0].headers[header].endswith("sk-secret")


def test_a_failure_writes_nothing_and_a_key_follows_no_redirect(home, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "sk-secret")
    with serving(listing("a")) as elsewhere, refusing() as closed:
        answers = [
            ((307, b"", {"location": elsewhere.url}), "It redirects"),
            ((401, b"bad sk-secret", {}), "Check the key in VLLM_API_KEY"),
            (b"<html>", "not with a list of models"),
            ({"data": None}, "lists no model"),
        ]
        for answer, message in answers:
            with serving(answer) as server:
                done = command("init", "--preset", "vllm", "--base-url", server.url)
            assert done.status == 1 and message in done.err and "sk-secret" not in done.err
        assert "Connection refused" in command("init", "--base-url", closed).err
    assert (elsewhere.seen, tree(home)) == ([], {})


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--preset opnai",
        "--local --preset groq",
        "--base-url x",
        "--name n",
        "--preset groq --model=",
    ],
)
def test_wrong_flags(home, flags):
    assert (command("init", "--yes", *flags.split()).status, tree(home)) == (2, {})


def test_a_list_comes_through_the_proxy_except_on_loopback(home, monkeypatch):
    with serving(listing("far")) as proxy, serving(listing("near")) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        command("init", "--refresh", "--name", "a", "--base-url", "http://u:pw@model.test/v1?v=1")
        command("init", "--refresh", "--name", "b", "--base-url", server.url)
    assert [(seen.path, seen.headers["authorization"]) for seen in proxy.seen] == [
        ("http://model.test/v1/models?v=1", "Basic dTpwdw==")
    ]
    assert [list(p["models"]) for p in written(home)["providers"].values()] == [["far"], ["near"]]


def test_the_list_of_presets():
    found = {row["name"]: row for row in command("init", "--list-presets", "--json").json}
    assert found["qwen-anthropic"]["variables"] == ["DASHSCOPE_API_KEY"]
    assert "lmstudio" in command("init", "--list-presets").out
