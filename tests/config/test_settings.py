import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import cli

from oarlock import ConfigError, Options
from oarlock.base.folders import Folders
from oarlock.config.keys import resolve
from oarlock.config.models.endpoints import choose_endpoint
from oarlock.config.settings import load_settings

PROVIDER = '[providers.p]\nbase_url = "http://model.test/v1"\n'
CONFIG = f"""model = "p/org/m"
{PROVIDER}api_key = "$TEST_KEY"
headers = {{ X-Team = "blue" }}
[providers.p.models."org/m"]
context_window = "32k"
max_tokens = 100
reasoning = false
input = ["text"]
"""


@pytest.fixture(params=[CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")], ids=["plain", "windows"])
def settings(request, home, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-123")
    (home / "config.toml").write_text(request.param)
    return load_settings(Folders.find(), "/")


def test_a_configured_model_has_its_limits_key_and_headers(settings):
    endpoint = choose_endpoint(Options(), settings, [])
    assert (endpoint.id, endpoint.context_window, endpoint.max_tokens) == ("org/m", 32_000, 100)
    assert (endpoint.key, endpoint.headers) == ("sk-123", {"X-Team": "blue"})


def test_a_model_without_reasoning_ignores_the_thinking_level(settings):
    assert choose_endpoint(Options(thinking="high"), settings, []).thinking is None


def test_an_endpoints_repr_has_no_key(settings):
    assert "sk-123" not in repr(choose_endpoint(Options(), settings, []))


def test_the_option_overrides_the_configured_window(settings):
    assert choose_endpoint(Options(context_window="1m"), settings, []).context_window == 10**6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nmodle = "x"', "config.toml:2: modle: unknown key; did you mean 'model'?"),
        ("model = 3", "config.toml:1: model: expected a string in quotes, not a whole number"),
        ("model = ", "is not valid TOML"),
        (f'model = "q/m"\n{PROVIDER}', "unknown provider 'q'"),
        (
            '[providers.p]\nbase-url = "x"',
            ":2: providers.p.base-url: unknown key; did you mean 'base_url'?",
        ),
        ("[providers.p]", "providers.p.base_url: this key is required"),
        ('[providers.p]\nbase_url = "model.test"', "this is not a URL"),
        (f'{PROVIDER}api = "openai-completion"', "did you mean 'openai-completions'?"),
        (
            f'{PROVIDER}models.m.context_window = "big"',
            ":3: providers.p.models.m.context_window: 'big'",
        ),
        (f'{PROVIDER}models.m.input = "text"', "expected a list"),
        (f'{PROVIDER}models.m.reasoning = "no"', "expected true or false"),
        ('providers = "p"', "expected a table"),
    ],
)
def test_a_wrong_file_names_its_place_and_remedy(home, text, message):
    (home / "config.toml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_settings(Folders.find(), "/")
    assert message in str(caught.value)


def test_a_key_of_the_wrong_type_is_not_shown(home):
    (home / "config.toml").write_text(f'{PROVIDER}api_key = ["sk-secret"]')
    with pytest.raises(ConfigError) as caught:
        load_settings(Folders.find(), "/")
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("plain", "plain"),
        ("$A", "1"),
        ("x${A}y", "x1y"),
        ("$$A", "$A"),
        ("$!cmd", "!cmd"),
        ("!echo 'a  b' $A", "a  b $A"),
    ],
)
def test_a_key_is_a_literal_a_variable_or_a_command(monkeypatch, written, key):
    monkeypatch.setenv("A", "1")
    assert resolve(written, "key") == key


@pytest.mark.parametrize(
    "written", ["x$NOT_SET_ANYWHERE", "!false", "!no-such-program", "!", "a\nb"]
)
def test_a_key_that_cannot_be_had_is_an_error_that_names_its_place(written):
    with pytest.raises(ConfigError, match="the place"):
        resolve(written, "the place")


def test_the_key_is_sent_and_is_in_no_error(workspace, monkeypatch):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"got {self.headers['authorization']}".encode())

    monkeypatch.setenv("OARLOCK_API_KEY", "sk-very-secret")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}"
        done = cli("run", "-C", workspace, "--base-url", url, "--model", "m", "go")
    assert "got Bearer [hidden]. Check the key in OARLOCK_API_KEY." in done.stderr
