"""The allow-list decides which hosts a sandbox may reach, and connects to those."""

from __future__ import annotations

import contextlib
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from ...base.folders import private_folder
from ..policy.definition import Network
from ..policy.hosts import (
    WEB_PORTS,
    Address,
    HostRule,
    is_loopback,
    join_host_and_port,
    parse_address,
)

# This asks a person about HOST:PORT. It returns None if no one can be asked just now.
AskHost = Callable[[str], Awaitable[bool | None]]

_CONNECT_SECONDS = 15
_MAX_DENIALS = 20


class DeniedError(Exception):
    """A host is not allowed. The text names it, and the policy line that would allow it."""


class HostAllowList:
    """This allows the hosts that the policy lists, and those that a person has approved."""

    def __init__(self, network: Network, approvals_file: Path) -> None:
        self.rules = {HostRule.parse(entry): entry for entry in network.allow}
        self.approvals_file = approvals_file
        self.approved: set[str] = set()  # each approved HOST:PORT
        self.ask: AskHost | None = None  # is set by whoever can reach a person
        self._rejected: set[str] = set()
        self._denials: deque[str] = deque(maxlen=_MAX_DENIALS)
        self._asking = trio.Lock()
        if network.ask:
            with contextlib.suppress(FileNotFoundError):
                self.approved = set(approvals_file.read_text().split())

    def allowed_by(self, host: str, port: int) -> str | None:
        """Return the entry that allows this host, if one does."""
        for rule, entry in self.rules.items():
            if rule.matches(host, port):
                return entry
        target = join_host_and_port(host, port)
        if target in self.approved:
            return target
        return None

    def take_denials(self) -> list[str]:
        """Return the texts of the denials since the last call, and forget them."""
        denials = list(self._denials)
        self._denials.clear()
        return denials

    async def connect(self, host: str, port: int) -> trio.SocketStream:
        """Connect to a host. Raises DeniedError, or OSError if an allowed one cannot be reached."""
        await self._require(
            host, port, f"{join_host_and_port(host, port)} is not on the allow-list"
        )
        if is_loopback(host):
            return await _connect_to_first(["127.0.0.1", "::1"], port)
        # This connects to the very addresses that were checked, as a second look-up could differ.
        return await _connect_to_first(await self._allowed_addresses(host, port), port)

    async def _allowed_addresses(self, host: str, port: int) -> list[str]:
        """Look a host up. A local address counts only if it is allowed in its own right."""
        addresses = await _resolve(host, port)
        allowed = []
        for address in addresses:
            if not _is_local(address) or self.allowed_by(str(address), port):
                allowed.append(str(address))
        if allowed:
            return allowed
        local = str(addresses[0])
        await self._require(local, port, f"{host} resolves to the local address {local}")
        return [local]

    async def _require(self, host: str, port: int, cause_of_denial: str) -> None:
        """Raise DeniedError unless the host is allowed already, or a person approves it now."""
        if self.ask and not self.allowed_by(host, port):
            await self._ask_once(self.ask, join_host_and_port(host, port))
        if self.allowed_by(host, port) is None:
            denial = f"{cause_of_denial}. {remedy(host, port)}"
            if denial not in self._denials:
                self._denials.append(denial)
            raise DeniedError(denial)

    async def _ask_once(self, ask: AskHost, target: str) -> None:
        async with self._asking:  # a package manager opens many connections at once
            if target in self.approved or target in self._rejected:
                return
            approved = await ask(target)
            if approved:
                self._remember(target)
            elif approved is not None:
                self._rejected.add(target)

    def _remember(self, target: str) -> None:
        self.approved.add(target)
        private_folder(self.approvals_file.parent)
        with self.approvals_file.open("a") as file:
            file.write(f"{target}\n")


def remedy(host: str, port: int) -> str:
    """Return a sentence with the policy line that would allow this host."""
    entry = join_host_and_port(host, port)
    if port in WEB_PORTS and ":" not in host and not is_loopback(host):
        entry = host
    return f'To allow it: [network] mode = "allow-list", allow = ["{entry}"]'


async def _resolve(host: str, port: int) -> list[Address]:
    addresses = []
    for *_, socket_address in await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        address = parse_address(str(socket_address[0]))
        if address:
            addresses.append(address)
    return addresses


def _is_local(address: Address) -> bool:
    """Say whether an address is private, link-local or the like, or one of this host's own."""
    if not address.is_global or address.is_multicast:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))  # only an address of this host can be bound
    except OSError:
        return False
    return True


async def _connect_to_first(addresses: list[str], port: int) -> trio.SocketStream:
    """Try the addresses in turn, and return the first connection that is accepted."""
    failure = OSError(f"no answer in {_CONNECT_SECONDS} s")
    for address in addresses:
        with trio.move_on_after(_CONNECT_SECONDS):
            try:
                return await trio.open_tcp_stream(address, port)
            except OSError as error:
                failure = error
    raise failure
