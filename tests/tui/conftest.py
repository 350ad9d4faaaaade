import contextlib

import pytest

from bench.screen import on_screen
from oarlock.config.models.presets import PRESETS
from oarlock.testing import ScriptedModel


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    """With one of these, a start with no model would pick a real provider."""
    for preset in PRESETS.values():
        for variable in preset.variables:
            monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def configured(home):
    """Serves a script as the provider `mock`, whose model `one` is the default."""
    with contextlib.ExitStack() as stack:

        def configure(script, more=""):
            model = stack.enter_context(ScriptedModel(script))
            (home / "config.toml").write_text(
                f'# mine\nmodel = "mock/one"\n[providers.mock]\nbase_url = "{model.url}"\n'
                'context_window = "100k"\nprice = { input = 10, output = 10 }\n'
                f"models = {{ one = {{}}, two = {{}} }}\n{more}"
            )
            return model

        yield configure


@pytest.fixture
def ui(workspace):
    """Starts the program in the workspace, and waits until it shows `ready`."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, ready="· /help", **options):
            terminal = stack.enter_context(on_screen(*arguments, cwd=workspace, **options))
            terminal.see(ready)
            return terminal

        yield start
