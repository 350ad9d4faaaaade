"""The options of one session. Each is also a flag of `oarlock run`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping

from attrs import evolve, field

from ..base.errors import ConfigError, require_choice
from ..base.values import frozen
from ..core.check import Check, Checker
from ..core.messages import Json
from ..core.model import THINKING_LEVELS
from .mcp_servers import McpServer, given_servers

PERMISSIONS = ("read-only", "ask", "auto", "allow")
ON_ASK = ("deny", "wait", "park")
APIS = ("openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai")

_TOKENS = re.compile(r"(\d+(?:\.\d+)?)([km]?)", re.IGNORECASE)
_LEAST_WINDOW = 256
_SEED_LIMIT = 2**63
_MODEL_OPTIONS = ("model", "base_url", "api", "context_window", "thinking")
# Not `sandbox` or `unsafe_no_ask`: going without isolation is said anew each time.
_KEPT_OPTIONS = (
    "policy",
    "permission",
    "on_ask",
    "tools",
    "protect",
    "output_schema",
    "verify_retries",
    "temperature",
    "seed",
)


def parse_window(value: int | str | None) -> int | None:
    """Raises ValueError."""
    if value is None:
        return None
    if match := _TOKENS.fullmatch(str(value).replace("_", "").strip()):
        tokens = int(float(match[1]) * {"": 1, "k": 1000, "m": 1_000_000}[match[2].lower()])
        if tokens >= _LEAST_WINDOW:
            return tokens
    raise ValueError(f"{value!r} is not a context window; write it like 32000, 128k or 1m")


def _window(value: int | str | None) -> int | None:
    try:
        return parse_window(value)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _names(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    return None if value is None else tuple(value)


def _globs(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if value is None else (value,) if isinstance(value, str) else tuple(value)


def _check(value: Check | str | Checker | None) -> Check | None:
    return value if value is None or isinstance(value, Check) else Check(value)


def _path(value: str | os.PathLike[str] | None) -> str | None:
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    return value


def _folders(value: Iterable[str | os.PathLike[str]] | os.PathLike[str]) -> tuple[str, ...]:
    paths = (value,) if isinstance(value, str | os.PathLike) else value
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


@frozen(kw_only=True)
class Options:
    """How a session runs. None means: as the resumed session ran, else as configured.

    Raises ConfigError for a value that cannot be right.
    """

    workspace: str | None = field(default=None, converter=_path)
    model: str | None = None
    base_url: str | None = None
    api: str | None = None
    context_window: int | None = field(default=None, converter=_window)
    thinking: str | None = None
    temperature: float | None = None
    seed: int | None = None
    sandbox: str = "auto"
    policy: str | None = field(default=None, converter=_path)
    permission: str | None = None
    on_ask: str | None = None
    unsafe_no_ask: bool = False
    tools: tuple[str, ...] | None = field(default=None, converter=_names)
    max_steps: int | None = 200
    max_seconds: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    verify: Check | None = field(default=None, converter=_check)
    verify_retries: int | None = None
    protect: tuple[str, ...] | None = field(default=None, converter=_globs)
    output_schema: Json | None = None
    snapshots: bool = True
    extensions: tuple[str, ...] = field(default=(), converter=_folders)
    # By name, each like an [mcp.NAME] table, but with no $VAR or !command. It has no flag.
    mcp: Mapping[str, McpServer] = field(factory=dict, converter=given_servers)
    name: str | None = None
    resume: str | None = None

    def __attrs_post_init__(self) -> None:
        for what, value, choices in (
            ("API", self.api, APIS),
            ("thinking level", self.thinking, THINKING_LEVELS),
            ("permission", self.permission, PERMISSIONS),
            ("--on-ask value", self.on_ask, ON_ASK),
        ):
            if value is not None:
                require_choice(what, value, choices)
        for flag, budget in (
            ("--max-steps", self.max_steps),
            ("--max-seconds", self.max_seconds),
            ("--max-tokens", self.max_tokens),
            ("--max-cost", self.max_cost),
        ):
            if budget is not None and not budget > 0:
                raise ConfigError(f"{flag} is {budget}; it must be more than 0")
        if (self.verify_retries or 0) < 0:
            raise ConfigError(f"--verify-retries is {self.verify_retries}; it must be 0 or more")
        for glob in self.protect or ():
            if not glob.strip() or "\0" in glob:
                raise ConfigError(f"--protect {glob!r} names no path; write one such as tests/**")
        if self.name is not None:
            require_name(self.name)
        if self.temperature is not None:
            _require_temperature(self.temperature)
        if self.seed is not None:
            _require_seed(self.seed)


def _require_temperature(value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ConfigError(f"--temperature is {value!r}; it must be a number, 0 or more")


def _require_seed(value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < _SEED_LIMIT:
        raise ConfigError(f"--seed is {value!r}; it must be a whole number from 0 to 2^63 - 1")


def for_repeat(options: Options, number: int) -> Options:
    """Add a repeat's number to the seed, since repeats with one seed would all be alike."""
    if options.seed is None:
        return options
    return evolve(options, seed=(options.seed + number) % _SEED_LIMIT)


def require_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= 200):
        raise ConfigError(f"{name!r} cannot be a name; use 1 to 200 printable characters")


def to_keep(options: Options, model: str) -> Json:
    """What a later `--resume` takes over."""
    kept = {name: getattr(options, name) for name in _MODEL_OPTIONS + _KEPT_OPTIONS}
    kept["model"] = model
    if (check := options.verify) and isinstance(check.run, str) and check == Check(check.run):
        kept["verify"] = check.run
    if options.on_ask == "wait":  # whoever would have answered may not be there next time
        kept["on_ask"] = None
    if {"@", "?"} & set(options.base_url or ""):  # such a URL may hold a key
        kept["base_url"] = kept["api"] = None
    return {name: value for name, value in kept.items() if value is not None}


def resumed(options: Options, kept: Json, is_configured: Callable[[str], bool]) -> Options:
    names: tuple[str, ...] = (*_KEPT_OPTIONS, "verify")
    if not options.model:
        names += _MODEL_OPTIONS
    elif not is_configured(options.model):  # another model of the same endpoint
        names += ("base_url", "api")
    unsaid = [name for name in names if name in kept and getattr(options, name) is None]
    return evolve(options, **{name: kept[name] for name in unsaid})


def without_model(options: Options) -> Options:
    return evolve(options, model=None, base_url=None, api=None, context_window=None)
