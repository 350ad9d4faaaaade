"""`init` and `doctor` go by the models that a provider lists today."""

import tomllib

import pytest
from setting_up import command, listing, refusing, serving

from oarlock.base.folders import Folders
from oarlock.doctor.checks import CHECKS
from oarlock.doctor.findings import DoctorContext


def init(home, *flags):
    done = command("init", "--yes", *flags)
    assert done.status == 0, done.err
    return tomllib.loads((home / "config.toml").read_text())


def findings():
    return [(f.status, f.text) for f in CHECKS["model"](DoctorContext(Folders.find(), "/"))]


@pytest.mark.parametrize(
    ("listed", "chosen"),
    [
        (("wan-video", "qwen3.8-flash", "qwen4-max"), "qwen4-max"),
        (("wan-video", "qwen3.8-flash"), "qwen3.8-flash"),
        (("wan-video", "qwen5-max"), "qwen5-max"),
    ],
)
def test_init_passes_over_models_that_are_no_longer_listed(home, listed, chosen):
    with serving(listing(*listed)) as server:
        written = init(home, "--preset", "qwen", "--base-url", server.url)
    assert written["model"] == f"qwen/{chosen}"


def test_init_without_a_list_takes_the_default_and_says_so(home):
    with refusing() as url:
        done = command("init", "--yes", "--preset", "qwen", "--base-url", url)
    assert done.status == 0 and "qwen/qwen4-max" in done.out and "was not checked" in done.out


@pytest.mark.parametrize(
    ("preset", "entry"),
    [
        ("anthropic", {"id": "m", "max_input_tokens": 9000, "max_tokens": 700}),
        ("google", {"name": "models/m", "inputTokenLimit": 9000, "outputTokenLimit": 700}),
        ("groq", {"id": "m", "context_window": 9000, "max_completion_tokens": 700}),
        (
            "openrouter",
            {"id": "m", "context_length": 9000, "top_provider": {"max_completion_tokens": 700}},
        ),
    ],
)
def test_init_records_the_limits_that_the_list_reports(home, preset, entry):
    with serving({"data": [entry]}) as server:
        init(home, "--preset", preset, "--base-url", server.url)
    default = command("models", "--json").json[0]
    assert (default["id"], default["window"], default["output_limit"]) == ("m", 9000, 700)


def test_init_writes_out_a_preset_that_would_give_way_to_its_address(home, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "sk-secret")
    with refusing() as url:
        written = init(home, "--preset", "azure", "--base-url", url)
    assert written["model"] == "azure/gpt-6.2-sol"
    assert written["providers"]["azure"] == {
        "base_url": f"{url}/openai/v1",
        "api": "openai-responses",
        "api_key": "$AZURE_OPENAI_API_KEY",
    }


def test_doctor_names_each_configured_model_that_is_not_listed(home):
    with serving(listing("here", "old-2", "other")) as server:
        (home / "config.toml").write_text(
            f'model = "p/old-1"\nscoped_models = ["p/gone", "p/*"]\n[providers.p]\n'
            f'base_url = "{server.url}"\nmodels.here = {{}}\nmodels.fast.id = "retired"\n'
        )
        default, alias, scoped = findings()
    assert {default[0], alias[0], scoped[0]} == {"warning"}
    assert "does not list old-1. The nearest ids in the provider's list are: old-2" in default[1]
    assert alias[1].startswith("p/fast: ") and "does not list retired" in alias[1]
    assert "does not list gone" in scoped[1]


def test_doctor_only_warns_of_an_unused_provider_that_is_down(home):
    with serving(listing("m")) as server, refusing() as url:
        (home / "config.toml").write_text(
            f'model = "p/m"\nproviders.p.base_url = "{server.url}"\n'
            f'providers.q = {{ base_url = "{url}", models.x = {{}} }}\n'
        )
        assert [status for status, _ in findings()] == ["ok", "warning"]


def test_doctor_does_not_look_for_an_azure_deployment_in_the_list(home, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "sk-secret")
    (home / "config.toml").write_text('model = "azure/my-deployment"')
    assert "export AZURE_OPENAI_ENDPOINT=" in command("doctor").out
    with serving(listing("gpt-6.2-sol")) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        assert [status for status, _ in findings()] == ["ok"]
    assert server.seen[0].path == "/openai/v1/models"
