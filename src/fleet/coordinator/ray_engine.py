"""Workers on a Ray cluster: an actor for each CPU, which starts a worker and carries its bytes."""

from __future__ import annotations

import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import trio

from ...base.errors import ConfigError, OarlockError
from ...base.installation import extra_command
from ...base.text import one_line
from .engines import start_worker


class RayWorker:
    """The actor. When it goes, its end of the socket closes, and so the worker ends."""

    def __init__(self) -> None:
        self._process, self._socket = start_worker()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(4 << 20)


class RayEngine:
    shares_disk = False

    def __init__(self) -> None:
        """Joins the cluster at RAY_ADDRESS, or the one that runs on this machine. Blocks."""
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise ConfigError(f"--engine ray needs Ray; run `{extra_command('ray')}`.") from None
        address = os.environ.get("RAY_ADDRESS", "auto")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            raise OarlockError(
                f"cannot join a Ray cluster: {one_line(str(error))}\n"
                "Start one with `ray start --head`, or set RAY_ADDRESS."
            ) from None
        self._ray: Any = ray
        self.cores = max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def close(self) -> None:
        self._ray.shutdown()

    @contextlib.asynccontextmanager
    async def open_worker(self) -> AsyncIterator[trio.abc.Stream]:
        """Its stream is silent for as long as the cluster has no room for it."""
        options = {"num_cpus": 1, "max_concurrency": 2, "scheduling_strategy": "SPREAD"}
        actor = self._ray.remote(**options)(RayWorker).remote()
        try:
            yield _ActorStream(self._ray, actor)
        finally:
            self._ray.kill(actor)


class _ActorStream(trio.abc.Stream):
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor
        self._threads = trio.CapacityLimiter(math.inf)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._get(lambda: self._actor.send.remote(data))

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return bytes(await self._get(self._actor.receive.remote))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()

    async def _get(self, call: Callable[[], object]) -> Any:
        try:
            return await trio.to_thread.run_sync(
                lambda: self._ray.get(call()), abandon_on_cancel=True, limiter=self._threads
            )
        except self._ray.exceptions.RayError as error:
            raise trio.BrokenResourceError(str(error)) from error
