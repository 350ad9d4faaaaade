"""This module declares `oarlock auth`, which manages stored API keys."""

from typing import Annotated

from typer import Context

from ....base.errors import ConfigError, suggest
from ....base.folders import Folders
from ....config.auth import auth_path, remove_key, store_key, stored_keys
from ....config.models.model_config import ModelConfig, keyed_names
from ....config.models.presets import NO_PRESET, PRESETS, SERVICES
from ....config.settings import Settings
from ...output.console import print_json, print_line, print_table
from ...parsing import KEEP_EXTRA_WORDS, AsJson, Workspace, argument, new_app
from ...questions import read_secret
from ...settings import settings_with_providers

ProviderName = Annotated[str, argument("PROVIDER", "A provider's name, or tavily.")]

app = new_app("Store, remove and list API keys.")


@app.command(context_settings=KEEP_EXTRA_WORDS)
def login(command_line: Context, provider: ProviderName, workspace: Workspace = None) -> None:
    """Store a key. It is asked for at a terminal, and otherwise read from stdin."""
    if command_line.args:
        raise ConfigError(
            "a key on the command line stays in the shell's history. "
            "Give only the provider, and type or pipe the key."
        )
    if not _is_built_in(provider):
        known = [*settings_with_providers(workspace).provider_names, *SERVICES]
        if provider not in known:  # the word is not quoted, because it may be the key
            raise ConfigError(f"there is no such provider; {suggest(provider, known)}")
    folders = Folders.find()
    name = _key_name(provider)
    store_key(folders, name, read_secret(f"Key for {name} (not shown)", noun="key"))
    print_line(f"Stored the key for {name} in {auth_path(folders)}.")


@app.command()
def logout(provider: ProviderName) -> None:
    """Remove a stored key."""
    folders = Folders.find()
    name = _key_name(provider)
    if remove_key(folders, name):
        print_line(f"Removed the key for {name}.")
    elif _is_built_in(name):
        print_line(f"No key is stored for {name}.")
    else:
        raise ConfigError(f"no key is stored by that name; {suggest(name, stored_keys(folders))}")
    other_sources = ModelConfig(Settings(folders=folders), name).key_sources()
    if other_sources:
        print_line(f"{other_sources[0].place} still has one.")


@app.command()
def status(workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Show where each key comes from. No key is shown, and no key's command is run."""
    settings = settings_with_providers(workspace)
    entries: list[dict[str, object]] = []
    rows = []
    for name in keyed_names(settings):
        sources = ModelConfig(settings, *name.split("/", 1)).key_sources()
        if not sources:
            entries.append({"provider": name, "source": None, "unused": []})
            continue
        used, *unused = [source.place for source in sources]
        entries.append({"provider": name, "source": used, "unused": unused})
        if unused:
            rows.append((name, f"{used} (not {', '.join(unused)})"))
        else:
            rows.append((name, used))

    if as_json:
        print_json(entries)
    elif rows:
        print_table([("PROVIDER", "KEY FROM"), *rows])
    else:
        print_line("There is no key. Store one, as in: oarlock auth login anthropic")


def _is_built_in(name: str) -> bool:
    return name in PRESETS or name in SERVICES


def _key_name(provider: str) -> str:
    """Return the name that a provider's key is stored under. Some presets share a key."""
    return PRESETS.get(provider, NO_PRESET).key_of or provider
