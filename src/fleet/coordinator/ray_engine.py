"""This engine runs workers on a Ray cluster. One actor for each CPU relays a worker's bytes."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio

from ...base.errors import ConfigError, OarlockError
from ...base.installation import extra_command
from ...base.text import one_line
from .engines import start_worker

_RECEIVE_BYTES = 4 << 20


class RayWorker:
    """This is the actor. When it dies, its end of the socket closes, and so the worker ends."""

    def __init__(self) -> None:
        self._process, self._socket = start_worker()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(_RECEIVE_BYTES)


class RayEngine:
    """This joins the cluster at RAY_ADDRESS, or else the one on this machine. Joining blocks."""

    shares_disk = False

    def __init__(self) -> None:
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
        cpus = int(self._ray.cluster_resources().get("CPU", 0))
        self.cores = max(cpus, 1)

    def close(self) -> None:
        self._ray.shutdown()

    @asynccontextmanager
    async def open_worker(self) -> AsyncIterator[trio.abc.Stream]:
        """Start a worker. Its stream is silent for as long as the cluster has no room for it."""
        as_actor = self._ray.remote(
            num_cpus=1,
            max_concurrency=2,  # one `send` beside one `receive`
            scheduling_strategy="SPREAD",
        )
        actor = as_actor(RayWorker).remote()
        try:
            yield _ActorStream(self._ray, actor)
        finally:
            self._ray.kill(actor)


class _ActorStream(trio.abc.Stream):
    """This presents a `RayWorker` as a Trio stream. Each call of the actor waits in a thread."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray = ray
        self._actor = actor
        # A `receive` always has a thread, so a large cluster would use up Trio's shared ones.
        self._threads = trio.CapacityLimiter(math.inf)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._call_actor(lambda: self._actor.send.remote(data))

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return bytes(await self._call_actor(self._actor.receive.remote))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()

    async def _call_actor(self, submit: Callable[[], object]) -> Any:
        try:
            return await trio.to_thread.run_sync(
                lambda: self._ray.get(submit()), abandon_on_cancel=True, limiter=self._threads
            )
        except self._ray.exceptions.RayError as error:
            raise trio.BrokenResourceError(str(error)) from error
