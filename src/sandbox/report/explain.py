"""What a sandbox is made of, and what its policy says about one path or host."""

from __future__ import annotations

import errno
import os
import re
import socket
from typing import Any

import trio

from ...base.errors import ConfigError
from .. import channel
from ..backends import seccomp
from ..inside.confine import landlock_version
from ..network.allow_list import remedy
from ..policy.definition import Policy, size_text
from ..policy.hosts import HostRule, address_of, is_loopback, join
from ..policy.rules import judge_command
from ..warm import WarmSandbox
from .denials import path_denial

Json = dict[str, Any]


async def describe(warm: WarmSandbox) -> Json:
    """Starts the sandbox, to read its links and routes from the kernel."""
    plan, isolates = warm.plan, warm.backend.isolates
    policy = plan.policy
    control = (await warm.instance()).control
    _, (netlink,) = await channel.ask(
        control, "socket", (socket.AF_NETLINK.value, socket.SOCK_DGRAM.value)
    )
    mounts = sorted([*plan.mounts(), *plan.guards()], key=lambda m: m.target) if isolates else []
    # A variable that is passed through may be a secret, and this output gets pasted around.
    passed = tuple(name.removesuffix("*") for name in policy.environment.pass_)
    limits = {
        "seconds": policy.limits.seconds,
        "memory": policy.limits.memory and size_text(policy.limits.memory),
        "processes": policy.limits.processes,
        "tmp": size_text(policy.limits.tmp_bytes),
        "log": size_text(policy.limits.log_bytes),
    }
    methods = {"seconds": "timer", "tmp": "tmpfs" if isolates else "not enforced", "log": "Oarlock"}
    methods |= warm.limiter.methods
    return {
        "backend": warm.backend.name,
        "policy": policy.name,
        "workspace": plan.workspace,
        "mounts": [mount._asdict() for mount in mounts],
        "environment": {
            name: "(passed from the host)" if name.startswith(passed) else value
            for name, value in sorted((await warm.environment()).items())
        },
        "limits": {name: {"value": v, "by": methods[name]} for name, v in limits.items() if v},
        "seccomp": [
            {"calls": rule.calls.split(), "error": errno.errorcode[rule.error], "why": rule.why}
            for rule in (seccomp.RULES if isolates else ())
        ],
        "landlock": landlock_version() if isolates else 0,
        "network": {
            "mode": "host" if warm.has_host_network else policy.network.mode or "off",
            "allow": [*policy.network.allow, *sorted(warm.gate.remembered)],
            "publish": list(policy.network.publish),
            **await trio.to_thread.run_sync(_links_and_routes, netlink),
        },
        "notices": warm.notices,
    }


def _links_and_routes(netlink: int) -> Json:
    """A netlink socket answers for the namespace that it was made in."""
    from pyroute2 import IPRoute

    with IPRoute(fileno=netlink) as kernel:
        links = {
            found["index"]: {
                "name": found.get("ifname"),
                "up": bool(found["flags"] & 1),
                "addresses": [],
            }
            for found in kernel.get_links()
        }
        for found in kernel.get_addr():
            links[found["index"]]["addresses"].append(
                f"{found.get('address')}/{found['prefixlen']}"
            )
        routes = [
            {
                "to": f"{route.get('dst')}/{route['dst_len']}" if route.get("dst") else "default",
                "via": route.get("gateway"),
                "link": links.get(route.get("oif"), {}).get("name"),
            }
            for route in kernel.get_routes()
        ]
    return {"links": list(links.values()), "routes": routes}


def verdicts(warm: WarmSandbox, subject: str) -> list[Json]:
    """One verdict, or two for a word such as `notes.md` that may be a path or a host."""
    path = os.path.join(warm.plan.workspace, os.path.expanduser(subject))
    url = re.match(r"(https?)://(?:[^/@]*@)?([^/?#]*)", subject)
    try:
        host, port = HostRule.parse(url[2] if url else subject)
    except ValueError as error:
        if url or re.fullmatch(r"[\w.-]+:\d+", subject):
            raise ConfigError(str(error)) from None
        return [_path_verdict(warm, path)]
    certain = url or port or address_of(host) or is_loopback(host)
    if not certain and (os.path.lexists(path) or "." not in host):
        return [_path_verdict(warm, path)]
    as_host = _host_verdict(warm, host, port or (80 if url and url[1] == "http" else 443))
    return [as_host] if certain else [as_host, _path_verdict(warm, path)]


def command_verdict(policy: Policy, command: str) -> Json:
    verdict, reason = judge_command(policy, command)
    said = {
        "deny": "denied",
        "ask": "needs a yes",
        "unclear": "needs a yes, or is denied under --permission allow",
        "allow": "allowed",
        "none": "left to the permission mode",
    }
    text = f"{said[verdict]}: {reason}."
    return {"command": command, "verdict": verdict, "because": reason, "text": text}


def _path_verdict(warm: WarmSandbox, path: str) -> Json:
    real = warm.plan.real_path(path)
    verdict = warm.plan.judge()(real)
    denial = path_denial(warm.plan, real, verdict, changing=verdict.access == "read")
    text = denial or f"{real} is writable: {verdict.why}."
    if not warm.backend.isolates:
        text += " Without a sandbox, that holds for file tools and not for commands."
    return {"path": real, "verdict": verdict.access, "because": verdict.why, "text": text}


def _host_verdict(warm: WarmSandbox, host: str, port: int) -> Json:
    policy, target = warm.plan.policy, join(host, port)
    verdict, why = "denied", policy.cite("network", "mode")
    if warm.has_host_network:
        verdict, why = "allowed", why if warm.backend.isolates else "there is no sandbox"
    elif entry := warm.gate.allowed_by(host, port):
        where = (
            policy.cite("network", "allow") if entry in policy.network.allow else warm.gate.memory
        )
        verdict, why = "allowed", f"it matches {entry!r}, {where}"
    elif policy.network.ask and not is_loopback(host):
        verdict, why = "ask", policy.cite("network", "ask")
    elif policy.network.mode == "allow-list":
        why = f"it matches nothing under {policy.cite('network', 'allow')}"
    else:
        why = f"the network is off, by {why}"
    said = {"allowed": "is allowed", "ask": "needs a yes", "denied": "is denied"}[verdict]
    text = f"{target} {said}: {why}." + f" {remedy(host, port)}" * (verdict == "denied")
    return {"host": target, "verdict": verdict, "because": why, "text": text}
