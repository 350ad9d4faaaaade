"""Running each extension's `setup`, once for all the sessions of a process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ...base.errors import ConfigError
from ...config.extension_sources import MAIN, ExtensionSource
from ...config.settings import checked
from .api import ExtensionAPI, Registration
from .calls import ExtensionError, call_extension, describe_failure, is_extension_failure
from .importer import setup_of

if TYPE_CHECKING:
    from ...base.tomlfile import TomlFile

_SETUP_SECONDS = 30
LOADED: dict[tuple[ExtensionSource, ...], ExtensionRegistry] = {}
_LOCK = trio.lowlevel.RunVar[trio.Lock]("loading extensions")


class Channel:
    def __init__(self, entries: list[Registration], notify: Callable[[str], None]) -> None:
        self._entries = entries
        self._notify = notify
        self._token = trio.lowlevel.current_trio_token()

    def listen_from(self, notify: Callable[[str], None]) -> None:
        """Failures go to whoever used the extensions last."""
        self._notify, self._token = notify, trio.lowlevel.current_trio_token()

    def publish(self, topic: str, value: object) -> None:
        """From any thread."""
        for entry in self._entries:
            if entry.kind == "listener" and entry.value[0] == topic:
                try:
                    entry.value[1](value)
                except BaseException as error:
                    if not is_extension_failure(error):
                        raise
                    text = f"A listener of the extension {entry.extension} failed: "
                    with suppress(trio.RunFinishedError):
                        self._token.run_sync_soon(self._notify, text + describe_failure(error))


class ExtensionRegistry:
    """All that a set of extensions has registered. One that fails leaves nothing here."""

    def __init__(self, sources: tuple[ExtensionSource, ...], notify: Callable[[str], None]) -> None:
        self.sources = sources
        self.entries: list[Registration] = []
        self.providers: list[TomlFile] = []
        self.failures: dict[str, str] = {}
        self.channel = Channel(self.entries, notify)

    def of(self, kind: str) -> list[Registration]:
        return [entry for entry in self.entries if entry.kind == kind]

    async def add(self, source: ExtensionSource, again: bool) -> None:
        api = ExtensionAPI(source.name, self.channel)
        try:
            if source.fault:
                raise ExtensionError(source.fault)
            setup = await call_extension(partial(setup_of, source, again), _SETUP_SECONDS, None)
            await call_extension(partial(setup, api), _SETUP_SECONDS, None)
            entries = api._close()
            self._require_free(entries)
            providers = [_layer(source, entry) for entry in entries if entry.kind == "provider"]
        except (ExtensionError, ConfigError) as error:
            self.failures[source.name] = str(error)
        else:
            self.entries += entries
            self.providers += providers

    def _require_free(self, entries: list[Registration]) -> None:
        owners = {(entry.kind, entry.name): entry.extension for entry in self.entries}
        for kind, name, extension, *_ in entries:
            if name and (owner := owners.get((kind, name))):
                raise ExtensionError(f"{owner} has the {kind} {name} already; rename one")
            owners[kind, name] = extension


async def load(
    sources: tuple[ExtensionSource, ...], notify: Callable[[str], None], again: bool = False
) -> ExtensionRegistry:
    """Names those that fail, unless they have been loaded before."""
    try:
        lock = _LOCK.get()
    except LookupError:
        _LOCK.set(lock := trio.Lock())
    async with lock:
        if again or sources not in LOADED:
            registry = ExtensionRegistry(sources, notify)
            for source in sources:
                await registry.add(source, again)
            LOADED[sources] = registry
            for name, failure in registry.failures.items():
                notify(f"The extension {name} is skipped: {failure}")
    registry = LOADED[sources] = LOADED.pop(sources)  # the one in use comes last
    registry.channel.listen_from(notify)
    return registry


def _layer(source: ExtensionSource, provider: Registration) -> TomlFile:
    """Raises ConfigError."""
    from ...base.tomlfile import TomlFile
    from ...config.models.presets import PRESETS

    preset = PRESETS.get(provider.name)
    if preset and not preset.gives_way:  # it would be sent the key that is meant for that one
        raise ConfigError(f"{provider.name} is a built-in provider; choose another name")
    if "base_url" not in provider.value:
        raise ConfigError(f"the provider {provider.name} has no base_url; add one")
    path = Path(source.origin, MAIN) if source.files else Path("/", source.origin)
    file = TomlFile(path, b"")
    file.data = {"providers": {provider.name: provider.value}}
    checked(file)
    return file
