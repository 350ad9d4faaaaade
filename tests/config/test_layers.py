import pytest
from setting_up import command
from support import make_files

from oarlock import ConfigError, Options
from oarlock.base.folders import Folders
from oarlock.config.auth import store_key
from oarlock.config.models.endpoints import choose_endpoint
from oarlock.config.settings import load_settings

PROVIDER = '[providers.p]\nbase_url = "http://model.test/v1"\n'


def endpoint(workspace="/", **options):
    return choose_endpoint(Options(**options), load_settings(Folders.find(), str(workspace)), [])


def test_layers_merge_by_key_in_order(home, workspace, tmp_path, monkeypatch):
    user = "retries = 1\ntimeout = 1\nmax_tokens = 1\ncontext_window = 1000\n"
    project = "timeout = 2\nmax_tokens = 2\ncontext_window = 2000\n"
    make_files(home, {"config.toml": f'model = "p/m"\n{PROVIDER}{user}headers = {{A="1", B="1"}}'})
    make_files(workspace, {".oarlock/config.toml": f'[providers.p]\n{project}headers.B = "2"'})
    make_files(tmp_path, {"named.toml": "[providers.p]\nmax_tokens = 3\ncontext_window = 3000"})
    monkeypatch.setenv("OARLOCK_CONFIG", str(tmp_path / "named.toml"))
    assert command("trust", "-C", workspace).status == 0
    found = endpoint(workspace, context_window=4000, api="openai-responses")
    assert (found.retries, found.timeout, found.max_tokens, found.context_window) == (1, 2, 3, 4000)
    assert (found.headers, found.api) == ({"A": "1", "B": "2"}, "openai-responses")


def test_paths_and_commands_start_beside_their_own_file(home, tmp_path, monkeypatch):
    text = f'model = "p/m"\npolicy = "a.toml"\nlocal.gguf = "a.gguf"\n{PROVIDER}api_key = "!cat k"'
    make_files(home, {"config.toml": text, "k": "mine"})
    make_files(tmp_path, {"named.toml": 'policy = "b.toml"', "k": "the workspace's"})
    monkeypatch.setenv("OARLOCK_CONFIG", "named.toml")
    monkeypatch.chdir(tmp_path)
    settings = load_settings(Folders.find(), str(tmp_path))
    assert settings.default_policy == tmp_path / "b.toml"
    assert (settings.local.gguf, endpoint().key) == (str(home / "a.gguf"), "mine")


@pytest.mark.parametrize(
    ("user", "named", "message"),
    [
        ('model = "local"', None, "OARLOCK_CONFIG names"),
        ('model = "local"', '\nmodel = "q/m"', "named.toml:2: model: unknown provider 'q'"),
        (f'{PROVIDER}api = "x"', 'providers.p.api = "openai-responses"', "config.toml:3: prov"),
        ("[providers.antropic]", "", "config.toml:1: providers.antropic.base_url: this key is"),
        ('model = "openai"', "", "model: 'openai' is a provider; write openai/ID"),
        ("", f"{PROVIDER}price = {{ input = -1, output = 1 }}", "price.input: must be 0 or more"),
        ("", f"{PROVIDER}models.m.temperature = nan", "m.temperature: must be 0 or more"),
        ("", f'{PROVIDER}headers = {{ "A: b" = "" }}', "named.toml:3: providers.p.headers: a name"),
        ("", f'{PROVIDER}models = {{ a.id = "b", b.id = "c" }}', "is an alias itself; write 'c'"),
        ("", '[providers."a/b"]', "cannot be empty or have a /"),
        ("", 'policy = ""', "named.toml:1: policy: this is not a path"),
    ],
)
def test_a_mistake_is_placed_in_its_own_layer(home, monkeypatch, user, named, message):
    make_files(home, {"config.toml": user} | ({} if named is None else {"named.toml": named}))
    monkeypatch.setenv("OARLOCK_CONFIG", str(home / "named.toml"))
    done = command("models", "-C", "/")
    assert done.status == 2 and message in done.err


def test_a_folder_that_cannot_be_read_is_not_an_empty_one(home, monkeypatch):
    (home / "loop").symlink_to("loop")
    monkeypatch.setenv("OARLOCK_HOME", str(home / "loop"))
    with pytest.raises(ConfigError, match=r"cannot read .*config\.toml"):
        endpoint(model="local")


def test_a_model_overrides_its_provider_and_an_alias_its_model(home):
    (home / "config.toml").write_text(f"""{PROVIDER}
        max_tokens = 1
        temperature = 1
        input = ["text"]
        headers = {{ A = "1", B = "1" }}
        [providers.p.models."org/big"]
        base_url = "http://other.test"
        api = "anthropic-messages"
        api_key = "own"
        max_tokens = 2
        input = ["text", "image"]
        headers = {{ b = "2" }}
        [providers.p.models.calm]
        id = "org/big"
        temperature = 0
    """)
    store_key(Folders.find(), "p", "stored")
    calm, plain = endpoint(model="p/calm"), endpoint(model="p/plain")
    assert (calm.reference, calm.id, calm.base_url) == ("p/calm", "org/big", "http://other.test")
    assert (calm.api, calm.key, calm.headers) == ("anthropic-messages", "own", {"A": "1", "b": "2"})
    assert (calm.max_tokens, calm.temperature, calm.sees_images) == (2, 0, True)
    assert (plain.max_tokens, plain.key, plain.sees_images) == (1, "stored", False)


def test_the_order_of_key_sources(home, monkeypatch):
    with pytest.raises(ConfigError, match=r"auth login groq.*GROQ_API_KEY"):
        endpoint(model="groq/m")
    (home / "config.toml").write_text('providers.groq.api_key = "configured"')
    assert endpoint(model="groq/m").key == "configured"
    monkeypatch.setenv("GROQ_API_KEY", "variable")
    assert endpoint(model="groq/m").key == "variable"
    store_key(Folders.find(), "groq", "stored")
    assert (endpoint(model="groq/m").key, endpoint(model="groq/m").key_source) == (
        "stored",
        "auth.json",
    )


def test_the_embedded_model_takes_the_apis_that_it_speaks():
    assert endpoint(model="local", api="anthropic-messages") is None
    with pytest.raises(ConfigError, match="does not speak"):
        endpoint(model="local", api="google-generative-ai")
