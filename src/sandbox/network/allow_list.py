"""Which hosts a sandbox may reach under `allow-list`, and connecting to those."""

from __future__ import annotations

import contextlib
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from ...base.folders import private_folder
from ..policy.definition import Network
from ..policy.hosts import WEB_PORTS, Address, HostRule, address_of, is_loopback, join

# Asks a person about HOST:PORT. None if no one can be asked just now.
AskHost = Callable[[str], Awaitable[bool | None]]

_CONNECT_SECONDS = 15


class DeniedError(Exception):
    """The text names the host, and the policy line that would allow it."""


class HostAllowList:
    def __init__(self, network: Network, memory: Path) -> None:
        """`memory` is the file of hosts that a person has said yes to."""
        self.rules = {HostRule.parse(entry): entry for entry in network.allow}
        self.denials: deque[str] = deque(maxlen=20)
        self.memory = memory
        self.ask: AskHost | None = None  # for whoever can reach a person to set
        self._refused: set[str] = set()
        self._asking = trio.Lock()
        self.remembered: set[str] = set()
        if network.ask:
            with contextlib.suppress(FileNotFoundError):
                self.remembered = set(memory.read_text().split())

    def allowed_by(self, host: str, port: int) -> str | None:
        """The entry that allows this host, if one does."""
        entries = (entry for rule, entry in self.rules.items() if rule.matches(host, port))
        return next(entries, join(host, port) if join(host, port) in self.remembered else None)

    async def connect(self, host: str, port: int) -> trio.SocketStream:
        """Raises DeniedError, or OSError if an allowed host cannot be reached."""
        if not await self._permits(host, port):
            raise self._deny(host, port, f"{join(host, port)} is not on the allow-list")
        if is_loopback(host):
            return await _first_to_answer(["127.0.0.1", "::1"], port)
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [address for info in found if (address := address_of(str(info[4][0])))]
        # Connect to the very addresses that were checked: a second look-up could differ.
        usable = [a for a in addresses if not _is_local(a) or self.allowed_by(str(a), port)]
        if not usable and not await self._permits(local := str(addresses[0]), port):
            raise self._deny(local, port, f"{host} resolves to the local address {local}")
        return await _first_to_answer(list(map(str, usable or addresses[:1])), port)

    async def _permits(self, host: str, port: int) -> bool:
        target = join(host, port)
        if self.ask and not self.allowed_by(host, port):
            async with self._asking:  # a package manager opens many connections at once
                if target not in self.remembered | self._refused:
                    self._remember(target, await self.ask(target))
        return self.allowed_by(host, port) is not None

    def _remember(self, target: str, answer: bool | None) -> None:
        if answer:
            self.remembered.add(target)
            with (private_folder(self.memory.parent) / self.memory.name).open("a") as file:
                file.write(f"{target}\n")
        elif answer is not None:
            self._refused.add(target)

    def _deny(self, host: str, port: int, cause: str) -> DeniedError:
        text = f"{cause}. {remedy(host, port)}"
        if text not in self.denials:
            self.denials.append(text)
        return DeniedError(text)


def remedy(host: str, port: int) -> str:
    bare = port in WEB_PORTS and ":" not in host and not is_loopback(host)
    entry = host if bare else join(host, port)
    return f'To allow it: [network] mode = "allow-list", allow = ["{entry}"]'


def _is_local(address: Address) -> bool:
    """Private, link-local and the like, or one of this host's own."""
    if not address.is_global or address.is_multicast:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((str(address), 0))
        return True
    return False


async def _first_to_answer(addresses: list[str], port: int) -> trio.SocketStream:
    failure = OSError(f"no answer in {_CONNECT_SECONDS} s")
    for address in addresses:
        with trio.move_on_after(_CONNECT_SECONDS):
            try:
                return await trio.open_tcp_stream(address, port)
            except OSError as error:
                failure = error
    raise failure
