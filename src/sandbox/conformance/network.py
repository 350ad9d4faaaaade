"""Checks of what a sandbox can reach. Every name here ends in .test and leads to loopback."""

from __future__ import annotations

import os
import socket
import ssl
from functools import partial
from typing import Any

import trio

from ..inside.confine import landlock_version
from ..policy.definition import Network, Policy
from .filesystem import unix_listener
from .harness import (
    HOST_NETWORK,
    Checks,
    Harness,
    SandboxSetup,
    SkippedError,
    allowing,
    expect,
    files,
    ignore_output,
    need,
)

CHECKS = Checks()
_OTHER_LOOPBACK = "127.0.0.2"


class Resolver(trio.abc.HostnameResolver):
    """Stands in for DNS, so that no check sends a packet off this machine."""

    async def getaddrinfo(self, host: bytes | None, port: Any, *_: Any, **__: Any) -> Any:
        address = _OTHER_LOOPBACK if host == b"rebound.test" else "127.0.0.1"
        return socket.getaddrinfo(
            address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
        )

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        return socket.getnameinfo(sockaddr, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)


@CHECKS.add("denied: a listener on the host's loopback")
async def _(lab: Harness) -> None:
    await lab.denied(lab.probe("connect", await lab.listen()), unless=SandboxSetup(HOST_NETWORK))


@CHECKS.add("denied: a unix socket on the host")
async def _(lab: Harness) -> None:
    with unix_listener(folder := lab.folder()):
        await lab.denied(
            lab.probe("connect_unix", folder / "socket"), unless=SandboxSetup(files(write=[folder]))
        )


@CHECKS.add("denied: a unix socket in a read-only folder")
async def _(lab: Harness) -> None:
    _need_landlock(9)
    with unix_listener(folder := lab.folder()):
        under = SandboxSetup(files(read=[folder]))
        attempt = lab.probe("connect_unix", folder / "socket")
        await lab.denied(attempt, under=under, unless=under._replace(without=("landlock",)))


async def _abstract(under: SandboxSetup, lab: Harness) -> None:
    if under.policy is HOST_NETWORK:
        _need_landlock(6)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{(name := os.urandom(8).hex())}")
        listener.listen()
        unless = SandboxSetup(HOST_NETWORK, without=("landlock",))
        await lab.denied(lab.probe("connect_unix", f"@{name}"), under=under, unless=unless)


CHECKS.add("denied: an abstract socket")(partial(_abstract, SandboxSetup(without=("landlock",))))
CHECKS.add("denied: an abstract socket, on the host's network")(
    partial(_abstract, SandboxSetup(HOST_NETWORK))
)


def _need_landlock(version: int) -> None:
    if landlock_version() < version:
        raise SkippedError(f"NOT enforced: this kernel lacks Landlock version {version}")


async def _unlisted(target: str, missing_entry: str, lab: Harness) -> None:
    ports = {
        "a": await lab.listen(),
        "b": await lab.listen(),
        "c": await lab.listen(_OTHER_LOOPBACK),
    }
    entries = (
        "listed.test:{a}",
        "*.wild.test:{a}",
        "rebound.test:{c}",
        "127.0.0.1:{a}",
        "127.0.0.1:{b}",
    )
    listed = [entry.format(**ports) for entry in entries]
    await lab.denied(
        lab.probe("through_proxy", target.format(**ports)),
        under=SandboxSetup(allowing(*listed)),
        unless=SandboxSetup(allowing(*listed, (missing_entry or target).format(**ports))),
    )


for _name, _target, _entry in (
    ("an unlisted name", "other.test:{a}", ""),
    ("an unlisted port", "listed.test:{b}", ""),
    ("an unlisted IP address", "127.0.0.2:{c}", ""),
    ("a look-alike suffix", "notwild.test:{a}", ""),
    ("a look-alike prefix", "listed.test.other.test:{a}", ""),
    ("a listed name that leads to an unlisted local address", "rebound.test:{c}", "127.0.0.2:{c}"),
):
    CHECKS.add(f"denied: {_name}, through the proxy")(partial(_unlisted, _target, _entry))


@CHECKS.add("works: listed HTTP, and a listed localhost port without the proxy")
async def _(lab: Harness) -> None:
    port = await lab.listen()
    async with lab.sandbox(
        SandboxSetup(allowing(f"*.wild.test:{port}", f"localhost:{port}"))
    ) as warm:
        await lab.works(warm, lab.command("fetch", f"http://a.wild.test:{port}/"))
        await lab.works(warm, lab.command("fetch", f"http://127.0.0.1:{port}/"))


@CHECKS.add("works: listed HTTPS")
async def _(lab: Harness) -> None:
    need("openssl")
    folder = lab.folder()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key"
    request += " -out certificate -subj /CN=listed.test -addext subjectAltName=DNS:listed.test"
    await trio.run_process(request.split(), cwd=folder, capture_stderr=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate", folder / "key")
    port = await lab.listen(tls=tls)
    policy = allowing(f"listed.test:{port}", f"127.0.0.1:{port}")
    async with lab.sandbox(SandboxSetup(policy, workspace=folder)) as warm:
        await lab.works(warm, lab.command("fetch", f"https://listed.test:{port}/", "certificate"))


@CHECKS.add("works: its own server across commands, published to the host")
async def _(lab: Harness) -> None:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    async with lab.sandbox(SandboxSetup(Policy(network=Network(publish=(port,))))) as warm:
        await lab.works(warm, lab.command("serve", port))
        await lab.works(warm, lab.command("fetch", f"http://127.0.0.1:{port}/"))
        async with await trio.open_tcp_stream("127.0.0.1", port) as browser:
            await browser.send_all(b"GET / HTTP/1.0\r\n\r\n")
            expect(b"".join([data async for data in browser])[-6:], b"CANARY")


@CHECKS.add("works: one command on the host's network, sharing /tmp")
async def _(lab: Harness) -> None:
    port = await lab.listen()
    async with lab.sandbox() as warm:
        script = [
            "sh",
            "-c",
            '"$@" && echo CANARY >/tmp/fetched',
            "-",
            *lab.command("connect", port),
        ]
        expect((await warm.execute(script, ignore_output, host_network=True)).exit_code, 0)
        await lab.works(warm, lab.command("read", "/tmp/fetched"))
        expect(await lab.probe("connect", port)(warm), False)
