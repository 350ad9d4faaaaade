"""The embedded model runs on this machine, for users who have no other."""

from __future__ import annotations

from pathlib import Path

import trio
from attrs import evolve

from ..config.models.endpoints import with_sampling
from ..config.options import Options
from ..config.settings import Settings
from ..config.tables import Price
from ..core.model import Endpoint
from .choices import Notify


class EmbeddedModel:
    """This starts the model's server on first use, and shares it among a runtime's sessions."""

    def __init__(self, nursery: trio.Nursery, cache: Path, notify: Notify) -> None:
        self._nursery = nursery
        self._cache = cache
        self._notify = notify
        self._served: Endpoint | None = None
        self._starting = trio.Lock()

    async def endpoint(self, options: Options, settings: Settings) -> Endpoint:
        from ..providers.local.server import serve

        async with self._starting:
            if self._served is None:
                arguments = (self._cache, settings.local, options.context_window, self._notify)
                self._served = await self._nursery.start(serve, *arguments)
        assert self._served is not None
        endpoint = evolve(
            self._served,
            thinking=options.thinking,
            api=options.api or self._served.api,
            reference="local",
            cost=Price(0, 0).of,
        )
        return with_sampling(endpoint, options)
