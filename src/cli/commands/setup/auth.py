"""`oarlock auth`: stored keys."""

import os
import sys
from typing import Annotated

from typer import Argument, Context

from ....base.errors import ConfigError, suggest
from ....base.folders import Folders
from ....config.auth import auth_path, remove_key, store_key, stored_keys
from ....config.models.model_config import ModelConfig, keyed_names
from ....config.models.presets import NO_PRESET, PRESETS, SERVICES
from ....config.settings import Settings
from ...output.console import say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...questions import ask_secret
from ...settings import settings_with_providers

_MAX_KEY_BYTES = 16_384

Provider = Annotated[str, Argument(metavar="PROVIDER", help="A provider's name, or tavily.")]

app = new_app("Store, remove and list API keys.")


# Typer's own complaint about a further word would quote it, and it is likely to be the key.
@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def login(context: Context, name: Provider, workspace: Workspace = None) -> None:
    """Store a key. It is asked for at a terminal, and otherwise read from stdin."""
    if context.args:
        raise ConfigError(
            "a key on the command line stays in the shell's history. "
            "Give only the provider, and type or pipe the key."
        )
    if name not in PRESETS and name not in SERVICES:
        known = [*settings_with_providers(workspace).provider_names, *SERVICES]
        if name not in known:  # nor is this quoted
            raise ConfigError(f"there is no such provider; {suggest(name, known)}")
    folders, name = Folders.find(), PRESETS.get(name, NO_PRESET).key_of or name
    if os.isatty(0):
        key = ask_secret(f"Key for {name} (not shown)")
    elif len(data := sys.stdin.buffer.read(_MAX_KEY_BYTES) if sys.stdin else b"") < _MAX_KEY_BYTES:
        key = data.decode("utf-8-sig", errors="replace")
    else:
        raise ConfigError("stdin has far more than a key. Pipe the key alone.")
    store_key(folders, name, key)
    say(f"Stored the key for {name} in {auth_path(folders)}.")


@app.command()
def logout(name: Provider) -> None:
    """Remove a stored key."""
    folders, name = Folders.find(), PRESETS.get(name, NO_PRESET).key_of or name
    if remove_key(folders, name):
        say(f"Removed the key for {name}.")
    elif name in PRESETS or name in SERVICES:
        say(f"No key is stored for {name}.")
    else:
        raise ConfigError(f"no key is stored by that name; {suggest(name, stored_keys(folders))}")
    for source in ModelConfig(Settings(folders=folders), name).key_sources()[:1]:
        say(f"{source.place} still has one.")


@app.command()
def status(workspace: Workspace = None, as_json: Json = False) -> None:
    """Show where each key comes from. No key is shown, and no key's command is run."""
    settings = settings_with_providers(workspace)
    places = {
        name: [source.place for source in ModelConfig(settings, *name.split("/", 1)).key_sources()]
        for name in keyed_names(settings)
    }
    if as_json:
        return say_json(
            [
                {"provider": name, "source": next(iter(found), None), "unused": found[1:]}
                for name, found in places.items()
            ]
        )
    rows = [
        (name, found[0] + f" (not {', '.join(found[1:])})" * bool(found[1:]))
        for name, found in places.items()
        if found
    ]
    if not rows:
        return say("There is no key. Store one, as in: oarlock auth login anthropic")
    return say_table([("PROVIDER", "KEY FROM"), *rows])
