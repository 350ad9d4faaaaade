"""Steering: from the socket write to the new model request"""

import contextlib
import multiprocessing
import os
import random
import subprocess
import time
from statistics import median, quantiles

import trio

import oarlock
from oarlock.control.target import SessionTarget
from oarlock.testing.script import Reply, opening

from . import agents, contenders
from .report import figure, target
from .workloads import WORKLOADS

STEERS = 300
NEIGHBOURS = 200
PACE = 0.02


def serve(pipe):
    """A model that never stops talking. One task paces every stream, to leave the cores free."""
    delta = list(opening(Reply("word ")))[-1]
    chunk, streams = b"%x\r\n%b\r\n" % (len(delta), delta), set()

    async def attend(stream):
        with contextlib.suppress(trio.BrokenResourceError):
            request = b""
            async for data in stream:
                if (request := request + data).endswith(b"}]}"):
                    if b'"model":"steered"' in request:
                        pipe.send(time.monotonic())
                    await stream.send_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                    streams.add(stream.socket.fileno())
                    await stream.receive_some()
        streams.discard(stream.socket.fileno())

    async def main():
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        pipe.send(listener.socket.getsockname()[1])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, attend, [listener])
            while True:
                await trio.sleep(PACE)
                for descriptor in streams:
                    with contextlib.suppress(OSError):
                        os.write(descriptor, chunk)

    trio.run(main)


def host(url, workspace, neighbours, pipe):
    async def one(model, name, task_status):
        options = oarlock.Options(
            workspace=workspace,
            base_url=url,
            model=model,
            name=name,
            max_steps=None,
            context_window="9m",
        )
        async with runtime.open_session(options) as session:
            task_status.started()
            await session.prompt("go")

    async def main():
        nonlocal runtime
        async with oarlock.open_runtime() as runtime, trio.open_nursery() as nursery:
            for _ in range(neighbours):
                await nursery.start(one, "neighbour", None)
            await nursery.start(one, "steered", f"beside-{neighbours}")
            await trio.to_thread.run_sync(pipe.recv)
            nursery.cancel_scope.cancel()

    runtime = None
    trio.run(main)


@contextlib.contextmanager
def steered_session(scratch, neighbours):
    spawn = multiprocessing.get_context("fork")
    (arrivals, theirs), (stop, stopped) = spawn.Pipe(), spawn.Pipe()
    (server := spawn.Process(target=serve, args=[theirs], daemon=True)).start()
    url = f"http://127.0.0.1:{arrivals.recv()}/v1"
    (
        process := spawn.Process(target=host, args=[url, scratch / "project", neighbours, stopped])
    ).start()
    try:
        arrivals.recv()
        time.sleep(2)
        yield f"beside-{neighbours}", arrivals
    finally:
        stop.send(None)
        process.join()
        server.kill()
        server.join()


def latencies(name, arrivals):
    found, rng = [], random.Random(0)
    with contextlib.closing(SessionTarget(name).connect()) as connection:
        streaming = [
            s for s in connection.ask({"command": "ps"})["sessions"] if s["state"] == "model"
        ]
        assert len(streaming) == int(name.partition("-")[2]) + 1
        for _ in range(STEERS):
            time.sleep(PACE * (1 + rng.random()))
            began = time.monotonic()
            connection.ask({"command": "steer", "session": name, "text": "now", "delivery": "now"})
            found.append((arrivals.recv() - began) * 1e3)
    return found


def run(scratch, options):
    (scratch / "project").mkdir()
    samples = {
        key: [
            agents.sample("oarlock", contenders.OARLOCK, WORKLOADS[key], scratch)
            for _ in range(options.rounds)
        ]
        for key in ("W1", "W3")
    }
    launch, step = (
        median(s["wall"] for s in samples["W1"]),
        median(s["step"] for s in samples["W3"]) * 1e3,
    )
    with steered_session(scratch, 0) as (name, arrivals):
        alone, commands = median(latencies(name, arrivals)), []
        for _ in range(options.rounds):
            began = time.perf_counter()
            subprocess.run(
                [contenders.OARLOCK, "steer", name, "hello"], check=True, capture_output=True
            )
            commands.append(time.perf_counter() - began)
    figure("steer --now, median", alone, "ms")
    target("against the W3 step", alone / step, 2)
    figure("the steer command", median(commands), "s")
    target("against W1", median(commands) / launch, 0.5)
    with steered_session(scratch, NEIGHBOURS) as session:
        crowded = latencies(*session)
    figure(f"beside {NEIGHBOURS} streaming sessions, median", median(crowded), "ms")
    target("the 99th percentile of that, ms", quantiles(crowded, n=100)[98], 100)
