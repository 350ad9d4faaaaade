"""This module adds the extensions' providers to the settings, outside of any session."""

from __future__ import annotations

from collections.abc import Callable

from ...config.extension_sources import find_sources
from ...config.settings import Settings, with_providers


def with_extensions(settings: Settings, workspace: str, notify: Callable[[str], None]) -> Settings:
    """Return `settings` with the providers of the extensions that `workspace` gets.

    This blocks, and runs each `setup` that this process has not run. Raises ConfigError.
    """
    sources = tuple(find_sources(settings.folders, workspace))
    if not sources:
        return with_providers(settings, ())
    import trio

    from .loader import LOADED, load_extensions

    registry = LOADED.get(sources)
    if registry is None:
        registry = trio.run(load_extensions, sources, notify)
    return with_providers(settings, registry.providers)


def with_loaded_extensions(settings: Settings) -> Settings:
    """Return `settings` with the providers of the extensions that were used last. None is run."""
    from .loader import last_used

    registry = last_used()
    if registry is None:
        return settings
    return with_providers(settings, registry.providers)
