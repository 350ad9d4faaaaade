"""The extensions' providers, for a command that starts no session."""

from __future__ import annotations

from collections.abc import Callable

from ...config.extension_sources import find_sources
from ...config.settings import Settings, with_providers


def with_extensions(settings: Settings, workspace: str, notify: Callable[[str], None]) -> Settings:
    """Blocks, and runs each `setup` that this process has not run. Raises ConfigError."""
    if not (sources := tuple(find_sources(settings.folders, workspace))):
        return with_providers(settings, ())
    import trio

    from .loader import LOADED, load

    registry = LOADED.get(sources) or trio.run(load, sources, notify)
    return with_providers(settings, registry.providers)


def with_loaded_extensions(settings: Settings) -> Settings:
    """With those of the session that this process opened last. It runs nothing."""
    from .loader import LOADED

    loaded = list(LOADED.values())
    return with_providers(settings, loaded[-1].providers) if loaded else settings
