"""Carrying connections across a sandbox's network namespace, which has only loopback.

Init makes the sockets, so they belong to that namespace; the host uses them.
"""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ...base.errors import SandboxError
from .. import channel
from ..policy.hosts import HostRule, is_loopback
from .allow_list import DeniedError, HostAllowList

_MAX_HEAD = 64 << 10
_MAX_CONNECTIONS = 128  # a listener; each costs the host two descriptors
_HEAD_SECONDS = 30
_REQUEST = re.compile(
    rb"(?:CONNECT (?P<tunnel>\S+)|(?P<method>[A-Z-]+) (?i:http)://(?P<host>[^/?#\s]+)(?P<path>\S*))"
    rb" (?P<version>HTTP/1\.[01])"
)
_NOT_FORWARDED = (b"host:", b"connection:", b"keep-alive:", b"proxy-")
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_BROKEN = (OSError, SandboxError, trio.BrokenResourceError, trio.ClosedResourceError)

Handler = Callable[[trio.SocketStream], Awaitable[None]]


async def open_allow_list(
    nursery: trio.Nursery, control: socket.socket, gate: HostAllowList
) -> dict[str, str]:
    """Serve the proxy and the listed loopback ports. Returns the variables that name the proxy."""

    async def forward(port: int, client: trio.SocketStream) -> None:
        async with await gate.connect("localhost", port) as server:
            await _splice(client, server)

    for port in {rule.port for rule in gate.rules if is_loopback(rule.host) and rule.port}:
        await _listen(nursery, await _inside(control), port, partial(forward, port))
        with contextlib.suppress(OSError, SandboxError):  # not every host has IPv6
            listener = await _inside(control, socket.AF_INET6)
            await _listen(nursery, listener, port, partial(forward, port))
    port = await _listen(nursery, await _inside(control), 0, partial(_proxy, gate))
    variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    variables["no_proxy"] = "localhost,127.0.0.1,::1"
    variables |= {name.upper(): value for name, value in variables.items()}
    return variables | {"NODE_USE_ENV_PROXY": "1"}


async def publish(nursery: trio.Nursery, control: socket.socket, port: int) -> None:
    async def forward(client: trio.SocketStream) -> None:
        for family, address in _LOOPBACK.items():
            with await _inside(control, family) as server, contextlib.suppress(ConnectionError):
                await server.connect((address, port))
                return await _splice(client, trio.SocketStream(server))
        return None

    try:
        await _listen(nursery, trio.socket.socket(), port, forward)
    except OSError as error:
        raise SandboxError(
            f"cannot publish port {port}: {error.strerror}. Free it, or change network.publish."
        ) from error


async def _inside(control: socket.socket, family: int = socket.AF_INET) -> trio.socket.SocketType:
    _, (descriptor,) = await channel.ask(control, "socket", (int(family), int(socket.SOCK_STREAM)))
    return trio.socket.from_stdlib_socket(socket.socket(fileno=descriptor))


async def _listen(
    nursery: trio.Nursery, listener: trio.socket.SocketType, port: int, handler: Handler
) -> int:
    slots = trio.Semaphore(_MAX_CONNECTIONS)

    async def handle(client: trio.SocketStream) -> None:
        with client.socket, contextlib.suppress(*_BROKEN):
            await handler(client)
        slots.release()

    async def accept(task_status: trio.TaskStatus[None]) -> None:
        with listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            await listener.bind((_LOOPBACK[listener.family], port))
            listener.listen(_MAX_CONNECTIONS)
            task_status.started()
            while True:
                await slots.acquire()
                try:
                    nursery.start_soon(handle, await trio.SocketListener(listener).accept())
                except OSError:  # out of descriptors, for now
                    slots.release()
                    await trio.sleep(0.1)

    await nursery.start(accept)
    return int(listener.getsockname()[1])


async def _proxy(gate: HostAllowList, client: trio.SocketStream) -> None:
    received = b""
    with trio.move_on_after(_HEAD_SECONDS):
        while b"\r\n\r\n" not in received and len(received) < _MAX_HEAD:
            if not (more := await client.receive_some()):
                return None
            received += more
    head, complete, body = received.partition(b"\r\n\r\n")
    first, *headers = head.split(b"\r\n")
    try:
        if not (complete and (request := _REQUEST.fullmatch(first))):
            raise ValueError("this proxy takes CONNECT, and requests for http:// URLs")
        host, port = HostRule.parse((request["tunnel"] or request["host"]).decode())
        if "*" in host or port == 0:
            raise ValueError("a request cannot name a wildcard")
        server = await gate.connect(host, port or (443 if request["tunnel"] else 80))
    except ValueError as error:
        return await _refuse(client, "400 Bad Request", str(error))
    except DeniedError as error:
        return await _refuse(client, "403 Forbidden", str(error))
    except OSError as error:
        return await _refuse(client, "502 Bad Gateway", f"cannot reach {host}: {error}")
    async with server:
        if request["tunnel"]:
            await client.send_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            body = _forwarded_head(request, headers) + body
        await server.send_all(body)
        return await _splice(client, server)


def _forwarded_head(request: re.Match[bytes], headers: list[bytes]) -> bytes:
    """One request a connection, so that the next one's host is checked too."""
    path = b"/" + request["path"].removeprefix(b"/")
    kept = [line for line in headers if not line.lower().startswith(_NOT_FORWARDED)]
    first = b" ".join((request["method"], path, request["version"]))
    return b"\r\n".join((first, b"Host: " + request["host"], *kept, b"Connection: close\r\n\r\n"))


async def _refuse(client: trio.SocketStream, status: str, text: str) -> None:
    body = f"Oarlock's sandbox: {text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    await client.send_all(head.encode() + body)


async def _splice(one: trio.SocketStream, other: trio.SocketStream) -> None:
    async def pump(source: trio.SocketStream, sink: trio.SocketStream) -> None:
        try:
            async for data in source:
                await sink.send_all(data)
            await sink.send_eof()
        except _BROKEN:
            both.cancel_scope.cancel()

    async with trio.open_nursery() as both:
        both.start_soon(pump, one, other)
        both.start_soon(pump, other, one)
