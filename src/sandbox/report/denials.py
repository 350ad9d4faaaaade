"""Saying which path or limit stopped a command, and which policy line would allow it.

The kernel does not report what it refused, so paths are read from the command's own errors.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator

from ..mounts.plan import GIT, NOT_WRITABLE_BY_LISTING, MountPlan, PathAccess
from ..network.allow_list import remedy
from ..paths import ancestors, within, within_any
from ..policy.definition import Policy, size_text

_WRITE_REFUSED = re.compile(r"read-only file system|resource busy|EROFS", re.IGNORECASE)
_READ_REFUSED = re.compile(r"permission denied|no such file|not found|EACCES|ENOENT", re.IGNORECASE)
_NAMED_PATH = re.compile(r"""['"‘`]([^'"’`\n]+)['"’`]|([^\s'":]+):(?= )""")  # noqa: RUF001
_NO_NETWORK = re.compile(
    r"network is unreachable|failure in name resolution|could not resolve|EAI_AGAIN|ENETUNREACH",
    re.IGNORECASE,
)
_REFUSED_LOOPBACK = re.compile(
    r"(?:connect to|ECONNREFUSED) (?:localhost|127\.0\.0\.1|::1)(?: port |:)(\d{1,5})"
    r"|(?:localhost|127\.0\.0\.1)\W+(?:port\W+)?(\d{1,5}).{0,200}Connection refused",
    re.IGNORECASE,
)
_SYMPTOMS = {
    "memory": re.compile(r"cannot allocate|MemoryError|out of memory|memory exhausted", re.I),
    "processes": re.compile(
        r"fork: |resource temporarily unavailable|can't start new thread", re.I
    ),
}
_MAX_PATHS = 3


def path_denial(plan: MountPlan, path: str, verdict: PathAccess, changing: bool) -> str | None:
    """Why `path` cannot be read or changed, if the policy is the reason."""
    access, why = verdict
    if access == "private" and within(path, plan.home):
        access, why = "unseen", "the sandbox has a home folder of its own"
    key = "write" if changing else "read"
    # A listed path must exist. Whether an unseen one does is not for the sandbox to learn.
    listed = next(filter(os.path.exists, ancestors(path)), path) if access == "read" else path
    line = f"To allow it: [filesystem] {key} = [{json.dumps(listed, ensure_ascii=False)}]"
    line = "" if within_any(path, ("/proc", "/dev")) else line
    path = plan.view.inside(path)
    if access == "hidden":
        return f"{path} is hidden: {why}."
    if access == "unseen":
        return f"{path} is not in the sandbox: {why}. {line}".rstrip()
    if access != "read" or not changing:
        return None
    if why == GIT and plan.policy.filesystem.git == "read":
        line = 'To allow commits: [filesystem] git = "commit"'
    elif why in NOT_WRITABLE_BY_LISTING:
        line = ""
    return f"{path} is read-only: {why}. {line}".rstrip()


def path_denials(plan: MountPlan, output: str) -> list[str]:
    lines = [
        (line, changing)
        for line in output.splitlines()
        if (changing := bool(_WRITE_REFUSED.search(line))) or _READ_REFUSED.search(line)
    ]
    if not lines:
        return []
    judge = plan.judge()
    found: dict[str, None] = {}
    for line, changing in lines:
        for quoted, bare in _NAMED_PATH.findall(line.partition(": ")[2] or line):
            if "\0" in (name := quoted or bare):
                continue
            path = plan.real_path(name)
            if text := path_denial(plan, path, judge(path), changing):
                found[text] = None
    return list(found)[:_MAX_PATHS]


def network_denial(policy: Policy, output: str) -> Iterator[str]:
    if policy.network.mode == "host":
        return
    if refused := _REFUSED_LOOPBACK.search(output):
        own = "In the sandbox, localhost is its own and not the host's."
        yield f"{own} {remedy('localhost', int(refused[1] or refused[2]))}"
    if not _NO_NETWORK.search(output):
        return
    if policy.network.mode == "allow-list":
        yield (
            "Only programs that honour http_proxy and https_proxy reach the allow-list. "
            'For others: [network] mode = "host"'
        )
    else:
        yield 'The network is off. To allow a host: [network] mode = "allow-list", allow = ["HOST"]'


def rlimit_symptoms(methods: dict[str, str], output: str) -> list[str]:
    return [
        limit
        for limit, method in methods.items()
        if method == "rlimit" and _SYMPTOMS[limit].search(output)
    ]


def limit_denial(policy: Policy, limit: str) -> str:
    limits = policy.limits
    if limit in ("memory", "tmp"):
        size = (limits.memory or 0) if limit == "memory" else limits.tmp_bytes
        now, more = size_text(size), f'"{size_text(size * 2)}"'
    else:
        now, more = f"{getattr(limits, limit):g}", f"{getattr(limits, limit) * 2:g}"
    where = policy.cite("limits", limit) if getattr(limits, limit) else "the default"
    return (
        f"The limit {limit} = {now} ({where}) was reached. To raise it: [limits] {limit} = {more}"
    )
