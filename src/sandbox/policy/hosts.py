"""Entries of a network allow-list, and what they match."""

from __future__ import annotations

import ipaddress
import re
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

WEB_PORTS = (80, 443)
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^\s:/@\[\]]+))(?::([0-9]{1,5}|\*))?")
_NAME = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def address_of(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")


def join(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class HostRule(NamedTuple):
    host: str  # a name, `*.name`, `*` or an address
    port: int | None  # None: the web's two; 0: any

    @classmethod
    def parse(cls, text: str) -> HostRule:
        """Raises ValueError, with the remedy."""
        problem = ValueError(
            f"{text!r} is not a host; write it like example.com, *.example.com, "
            "example.com:8443 or localhost:8080, with no scheme or path"
        )
        if not (match := _HOST_AND_PORT.fullmatch(text)):
            raise problem
        host = match[1] or match[2]
        if address := address_of(host):
            host = str(address)
        else:
            try:
                host = host.removesuffix(".").lower().encode("idna").decode()
            except UnicodeError:
                raise problem from None
            if not _NAME.fullmatch(host):
                raise problem
        if match[3] not in (None, "*") and not 0 < int(match[3]) < 65536:
            raise ValueError(f"{text!r} has no valid port; ports run from 1 to 65535")
        return cls(host, None if match[3] is None else int(match[3].replace("*", "0")))

    def matches(self, host: str, port: int) -> bool:
        """`host` is as `parse` spells it. A wildcard matches names only, never an address."""
        if self.port != 0 and port not in (WEB_PORTS if self.port is None else (self.port,)):
            return False
        if is_loopback(host):
            return is_loopback(self.host)
        if self.host.startswith("*"):
            return host.endswith(self.host[1:]) and not address_of(host)
        return host == self.host
