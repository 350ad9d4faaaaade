"""A sandbox policy, as people write it. docs/policy.md is the reference."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Protocol

from attrs import Factory, evolve, field

from ...base.errors import ConfigError, suggest
from ...base.globs import compile_glob, is_glob
from ...base.values import frozen
from .hosts import HostRule, is_loopback

Key = tuple[str | int, ...]

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt])(?:i?b)?", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RULE = re.compile(r"""(?=.*\S)(?:[^\n;&|<>$`()'"\\]|'[^']*'|"[^"\\]*")+""")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_MOST_BYTES = 1 << 63
_LEAST_MEMORY = 32 << 20
_LEAST_PROCESSES = 4


def _size(value: str | int | None) -> int | None:
    if value is None or (type(value) is int and value > 0):
        return value
    if (match := _SIZE.fullmatch(str(value))) and float(match[1]) > 0:
        size = float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1)
        if not 1 <= size < _MOST_BYTES:  # 0 would mean no limit, and the kernel's numbers wrap
            raise ValueError('this size is out of range; write one such as "512M" or "2G"')
        return int(size)
    raise ValueError(f'expected a size such as "512M" or "2G", not {value!r}')


def size_text(size: int) -> str:
    for unit, shift in (("G", 30), ("M", 20), ("K", 10)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.4g}{unit}"
    return str(size)


@frozen
class Filesystem:
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    git: Literal["read", "commit"] = "read"
    root: str | None = None
    workspace: Literal["write", "read"] = "write"
    caches: bool = False


@frozen
class Network:
    mode: Literal["off", "allow-list", "host"] | None = None  # None is "off", but was not said
    allow: tuple[str, ...] = ()
    publish: tuple[int, ...] = ()
    ask: bool = False


@frozen
class Environment:
    pass_: tuple[str, ...] = ()
    set: dict[str, str] = Factory(dict)


@frozen
class Limits:
    seconds: float | None = None
    memory: int | None = field(default=None, converter=_size)
    processes: int | None = None
    tmp: int | None = field(default=None, converter=_size)
    log: int | None = field(default=None, converter=_size)

    @property
    def tmp_bytes(self) -> int:
        return self.tmp or 2 << 30

    @property
    def log_bytes(self) -> int:
        return self.log or 64 << 20


@frozen
class Rule:
    command: str
    decision: Literal["deny", "ask", "allow"]


@frozen
class PolicyTest:
    name: str
    run: str
    expect: Literal["denied", "allowed"]


class Source(Protocol):
    """The file that a policy came from. The code that reads one is imported on use."""

    path: Path

    def place(self, key: Key) -> str: ...

    def error(self, key: Key, problem: str) -> ConfigError: ...


@frozen
class Policy:
    """What a sandbox allows. Get one from `load_policy`; its attributes are not public."""

    filesystem: Filesystem = Filesystem()
    network: Network = Network()
    environment: Environment = Environment()
    limits: Limits = Limits()
    rules: tuple[Rule, ...] = ()
    tests: tuple[PolicyTest, ...] = ()
    protect: tuple[str, ...] = field(default=(), metadata={"internal": True})  # from --protect
    name: str = field(default="default", metadata={"internal": True})
    file: Source | None = field(default=None, metadata={"internal": True})

    def cite(self, *key: str) -> str:
        """The setting `key`, and where it stands."""
        place = self.file.place(key) if self.file else f"the {self.name} policy"
        return f"{'.'.join(key)} in {place}"

    def error(self, key: Key, problem: str) -> ConfigError:
        if self.file:
            return self.file.error(key, problem)
        return ConfigError(f"the {self.name} policy: {'.'.join(map(str, key))}: {problem}")

    def read_only(self) -> Policy:
        """This policy, with nothing on the host writable."""
        files = self.filesystem
        files = evolve(files, read=files.read + files.write, write=(), git="read", caches=False)
        return evolve(self, filesystem=evolve(files, workspace="read"))

    def online_by_default(self) -> Policy:
        """This policy, with the host's network unless it names a mode."""
        return evolve(self, network=evolve(self.network, mode=self.network.mode or "host"))


BUILT_IN = {
    "default": Policy(),
    "read-only": Policy(Filesystem(workspace="read"), Network("off"), name="read-only"),
    "develop": Policy(
        Filesystem(git="commit", caches=True), Network("allow-list", ask=True), name="develop"
    ),
}


def load_policy(source: str | os.PathLike[str]) -> Policy:
    """The built-in policy of that name, or the policy in that TOML file.

    Raises ConfigError, naming the file, the key and the remedy.
    """
    return load_policy_content(source, None)


def load_policy_content(source: str | os.PathLike[str], content: bytes | None) -> Policy:
    """With `content`, the file is not read again."""
    if isinstance(source, str) and source in BUILT_IN:
        return BUILT_IN[source]
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if not os.path.exists(path) and not {".", "/"} & set(str(source)):
        remedy = suggest(str(source), BUILT_IN)
        raise ConfigError(f"there is no policy file or built-in policy {str(source)!r}; {remedy}")

    from ...base.tomlfile import TomlFile

    file = TomlFile(path, content)
    policy = evolve(file.structure(Policy), name=str(path), file=file)
    for faults in (_filesystem_faults, _network_faults, _other_faults):
        for key, problem in faults(policy):
            raise file.error(key, problem)
    return policy


def _filesystem_faults(policy: Policy) -> Iterator[tuple[Key, str]]:
    files = policy.filesystem
    seen: dict[str, str] = {}
    for key in ("read", "write", "hide"):
        for path in getattr(files, key):
            if not path.strip() or "\0" in path:
                yield ("filesystem", key), f"{path!r} is not a path; remove it"
            if is_glob(path):
                try:
                    compile_glob(path)
                except ValueError as error:
                    yield ("filesystem", key), f"{error}; split it into several entries"
            if (other := seen.setdefault(os.path.normpath(path), key)) != key:
                yield ("filesystem", key), f"{path!r} is also under {other}; keep one of the two"
    if files.workspace == "read" and files.git == "commit":
        yield ("filesystem", "git"), 'a commit needs workspace = "write"; change one of the two'


def _network_faults(policy: Policy) -> Iterator[tuple[Key, str]]:
    network = policy.network
    for key in ("allow", "ask"):
        if getattr(network, key) and network.mode != "allow-list":
            mode = network.mode or "off"
            yield ("network", key), f'has no effect with mode "{mode}"; set mode = "allow-list"'
    for entry in network.allow:
        try:
            rule = HostRule.parse(entry)
        except ValueError as error:
            yield ("network", "allow"), str(error)
            continue
        if is_loopback(rule.host) and not rule.port:
            yield ("network", "allow"), f"{entry!r} needs a port, as in localhost:8080"
        if is_loopback(rule.host) and rule.port in network.publish:
            yield ("network", "publish"), f"port {rule.port} is also under allow; keep one"
    if network.publish and network.mode == "host":
        yield ("network", "publish"), 'mode "host" already shares every port; remove one of the two'
    for port in network.publish:
        if not 0 < port < 65536:
            yield ("network", "publish"), f"{port} is not a port; they run from 1 to 65535"


def _other_faults(policy: Policy) -> Iterator[tuple[Key, str]]:
    environment, limits = policy.environment, policy.limits
    for name in environment.pass_:
        if not _VARIABLE.fullmatch(name.removesuffix("*")):
            yield ("environment", "pass"), f"{name!r} is not a name such as CI or a prefix, LC_*"
        if name in environment.set:
            yield ("environment", "pass"), f"{name} is also under set; keep one of the two"
    for name, value in environment.set.items():
        if not _VARIABLE.fullmatch(name) or "\0" in value:
            yield ("environment", "set", name), "this cannot be an environment variable; remove it"
    for number, rule in enumerate(policy.rules):
        if not _RULE.fullmatch(rule.command):
            problem = 'write one program and its first arguments, such as "git push"'
            yield ("rules", number, "command"), problem
        elif not _QUOTED.sub("", rule.command).replace("\t", " ").isprintable():
            # A no-break space would join two words into one that no command has.
            problem = f"{rule.command!a} has an invisible character; retype it"
            yield ("rules", number, "command"), problem
    for number, test in enumerate(policy.tests):
        if not test.run.strip():
            yield ("tests", number, "run"), "this is empty, so it tests nothing; write a command"
    if limits.seconds is not None and not 0 < limits.seconds < float("inf"):
        yield ("limits", "seconds"), "must be more than 0; remove it for no limit"
    if limits.processes is not None and limits.processes < _LEAST_PROCESSES:
        yield ("limits", "processes"), f"a shell needs at least {_LEAST_PROCESSES}; raise it"
    if limits.memory is not None and limits.memory < _LEAST_MEMORY:
        yield ("limits", "memory"), 'a sandbox needs at least "32M"; raise it, or add the unit'
