"""`--temperature`, `--seed` and `extra_body`, from the user's words to the request."""

import math

import pytest
import trio
from batches import open_batch
from setting_up import command
from support import cli, make_files, run_agent, run_flags

from oarlock import ConfigError, Options
from oarlock.base.folders import Folders
from oarlock.config.models.endpoints import choose_endpoint
from oarlock.config.options import for_repeat
from oarlock.config.settings import load_settings
from oarlock.core.model import Endpoint
from oarlock.providers.local import server
from oarlock.runtime.embedded import EmbeddedModel
from oarlock.testing import Call, ScriptedModel

PROVIDER = '[providers.p]\nbase_url = "http://model.test"\n'


def endpoint(workspace="/", **options):
    return choose_endpoint(Options(**options), load_settings(Folders.find(), str(workspace)), [])


def sampling(request):
    return request.get("temperature"), request.get("seed")


async def test_the_flags_are_sent_and_a_resume_keeps_them(workspace):
    with ScriptedModel(["one"]) as model:
        flags = ("--temperature", "0", "--seed", "0", "--name", "s")
        assert cli(*run_flags(model, workspace), *flags, "go").returncode == 0
    unchanged = await run_agent(workspace, ["two"], resume="s")
    reseeded = await run_agent(workspace, ["three"], resume="s", seed=5)
    requests = [*model.requests, *unchanged.model.requests, *reseeded.model.requests]
    assert [sampling(request) for request in requests] == [(0, 0), (0, 0), (0, 5)]


def test_each_repeat_gets_its_own_seed():
    assert for_repeat(Options(seed=100), 2).seed == 102
    assert for_repeat(Options(seed=2**63 - 1), 2).seed == 1
    assert for_repeat(Options(), 2).seed is None


@pytest.mark.slow
def test_each_repeat_adds_its_number_and_a_batch_can_be_continued(tmp_path):
    with open_batch(tmp_path) as batch:
        batch.write({"id": "a"})
        assert batch.run().returncode == 0
        done = batch.run("--repeat", "3", "--seed", "100", "--temperature", "0.5")
    assert done.returncode == 0 and "edited" not in done.stderr
    first, *later = map(sampling, batch.model.requests)
    assert (first, sorted(later)) == ((None, None), [(0.5, 102), (0.5, 103)])


async def test_a_subagent_on_another_model_samples_alike(workspace):
    def script(request):
        if request["model"] == "other" or any(m["role"] == "tool" for m in request["messages"]):
            return "done"
        return Call("agent", action="start", message="help", model="other")

    agent = await run_agent(workspace, script, temperature=0.25, seed=7)
    children = [request for request in agent.model.requests if request["model"] == "other"]
    assert [sampling(request) for request in children] == [(0.25, 7)]


async def test_the_embedded_model_takes_them_for_one_session_only(tmp_path, monkeypatch):
    async def serve(*arguments, task_status):
        task_status.started(Endpoint(provider="local", id="m", base_url="", temperature=0.7))

    monkeypatch.setattr(server, "serve", serve)
    settings = load_settings(Folders.find(), "/")
    async with trio.open_nursery() as nursery:
        embedded = EmbeddedModel(nursery, tmp_path, print)
        first = await embedded.endpoint(Options(temperature=0, seed=3), settings)
        second = await embedded.endpoint(Options(), settings)
    assert [(e.temperature, e.seed) for e in (first, second)] == [(0, 3), (0.7, None)]


def test_the_flag_overrides_the_configured_temperature(home):
    (home / "config.toml").write_text(f"{PROVIDER}temperature = 1")
    assert endpoint(model="p/m").temperature == 1
    assert endpoint(model="p/m", temperature=0).temperature == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-0.1, math.nan, math.inf, "hot", True)),
        *(("seed", value) for value in (-1, 2**63, 1.5, "7", True)),
    ],
)
def test_a_bad_value_names_its_flag(name, value):
    with pytest.raises(ConfigError, match=f"--{name} is .*; it must be"):
        Options(**{name: value})


def test_extra_body_merges_from_provider_to_model_to_alias_and_stays_text(home):
    (home / "config.toml").write_text(
        f"{PROVIDER}extra_body = {{ top_k = 20, route = {{ a = 1, b = [1] }} }}\n"
        'models.m.extra_body = { route.b = [2], user = "!echo $HOME" }\n'
        'models.fast = { id = "m", extra_body.top_k = 1 }\n'
    )
    assert endpoint(model="p/other").extra_body == {"top_k": 20, "route": {"a": 1, "b": [1]}}
    assert endpoint(model="p/fast").extra_body == {
        "top_k": 1,
        "route": {"a": 1, "b": [2]},
        "user": "!echo $HOME",
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("'{}'", "extra_body: expected a table"),
        ("{ a = [2026-01-01] }", "extra_body.a: JSON has no dates"),
        ("{ a.b = nan }", "extra_body.a: JSON has no dates, inf or nan"),
        ("{ stream = false }", "extra_body.stream: Oarlock sets this"),
    ],
)
def test_a_bad_extra_body_is_refused_with_its_place(home, value, message):
    (home / "config.toml").write_text(f"{PROVIDER}extra_body = {value}")
    with pytest.raises(ConfigError, match=f"config.toml:3: providers.p.{message}"):
        endpoint(model="p/m")


def test_a_projects_extra_body_counts_only_once_it_is_trusted(home, workspace):
    (home / "config.toml").write_text(PROVIDER)
    make_files(workspace, {".oarlock/config.toml": "providers.p.extra_body.store = true"})
    assert endpoint(workspace, model="p/m").extra_body == {}
    assert command("trust", "-C", workspace).status == 0
    assert endpoint(workspace, model="p/m").extra_body == {"store": True}


async def test_extra_body_reaches_the_request(home, workspace):
    with ScriptedModel(["done"]) as model:
        (home / "config.toml").write_text(
            f'providers.p = {{ base_url = "{model.url}", extra_body.top_k = 20 }}'
        )
        agent = await run_agent(workspace, [], base_url=None, model="p/m")
    assert agent.result.text == "done"
    assert model.requests[0]["top_k"] == 20
