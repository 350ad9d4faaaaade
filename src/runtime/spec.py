"""From options, and the user's files, to all that a session is made of."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import evolve

from ..actors.group import SubagentRole
from ..base.errors import ConfigError
from ..config.models.endpoints import choose_endpoint
from ..config.options import Options, resumed, without_model
from ..config.roles import Roles
from ..config.settings import Settings, model_fault
from ..core.model import Endpoint
from ..extensions.discovery import DiscoveredPlugins
from ..sandbox.backends.registry import Backend, choose_backend
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.policy.definition import BUILT_IN, Policy, load_policy_content
from ..store.journal import StoredSession

Notify = Callable[[str], None]


class SessionSpec(NamedTuple):
    """With this, a session needs no configuration of the machine that it runs on."""

    options: Options
    endpoint: Endpoint
    policy: Policy
    instructions: str
    stored: StoredSession
    view: WorkspaceMapping | None = None  # for a batch's task, which works on a copy
    additions: DiscoveredPlugins = DiscoveredPlugins()
    roles: Roles = Roles()
    role: SubagentRole | None = None  # for a subagent


def taken_over(
    asked: Options, stored: StoredSession, settings: Settings, notify: Notify
) -> Options:
    """`asked`, with what it leaves unsaid as the stored session had it."""
    options = resumed(asked, stored.settings, partial(_names_a_provider, settings))
    gone = options.model and not options.base_url and model_fault(options.model, settings)
    if gone and not asked.model:
        notify(f"The session's model, {options.model}, is gone. Using the default.")
        return without_model(options)
    return options


def _names_a_provider(settings: Settings, model: str) -> bool:
    """Gateways have ids such as azure/gpt-5, which mean the preset only if that has a key."""
    from ..config.models.model_config import ModelConfig

    if model_fault(model, settings):
        return False
    choice = ModelConfig(settings, *model.split("/", 1))
    return not choice.preset.gives_way or bool(choice.key_sources())


def with_absolute_policy(options: Options) -> Options:
    """A resume may be started elsewhere."""
    if options.policy and options.policy not in BUILT_IN and os.path.exists(options.policy):
        return evolve(options, policy=Path(options.policy))
    return options


def policy_for(options: Options, settings: Settings) -> Policy:
    content = None if options.policy else settings.policy_content  # as it was trusted
    policy = load_policy_content(options.policy or settings.default_policy, content)
    policy = evolve(policy, protect=options.protect or ())
    if options.permission == "read-only":
        return policy.read_only()
    return policy.online_by_default() if options.permission == "allow" else policy


async def endpoint_for(options: Options, settings: Settings, notify: Notify) -> Endpoint | None:
    """None stands for the embedded model, which is then known to be installed."""
    notices: list[str] = []
    endpoint = await trio.to_thread.run_sync(
        choose_endpoint, options, settings, notices, abandon_on_cancel=True
    )
    if endpoint is None and not _has_embedded_model():
        choose = partial(choose_endpoint, options, settings, notices, last_resort=True)
        endpoint = await trio.to_thread.run_sync(choose, abandon_on_cancel=True)
    for notice in notices:
        notify(notice)
    if endpoint is None:
        _require_local(options.model or settings.model, settings)
    return endpoint


def _has_embedded_model() -> bool:
    from ..providers.local.server import is_installed

    return is_installed()


def require_price(options: Options, endpoint: Endpoint | None) -> None:
    if options.max_cost is not None and endpoint and not endpoint.cost:
        raise ConfigError(
            f"--max-cost needs the price of {endpoint.name}, which is not known. Give the model "
            "price = { input = …, output = … } in config.toml, or use --max-tokens."
        )


async def backend_for(options: Options) -> Backend:
    backend = await choose_backend(options.sandbox)
    require_isolation(options, backend.isolates)
    return backend


def require_isolation(options: Options, isolates: bool) -> None:
    if not isolates and options.permission == "allow":
        raise ConfigError(
            "--permission allow needs a sandbox. Inside a container of your own, "
            "use --sandbox none --unsafe-no-ask instead."
        )
    if not isolates and options.verify and not options.unsafe_no_ask:
        raise ConfigError(
            "a check runs what the agent wrote, unasked, and there is no sandbox. "
            "Inside a container of your own, add --unsafe-no-ask."
        )


def _require_local(model: str | None, settings: Settings) -> None:
    from ..providers.local.server import INSTALL, is_installed

    if is_installed():
        return
    if model:
        raise ConfigError(f"the embedded model is not installed; {INSTALL}.")
    raise ConfigError(
        "no model is configured. Set a key such as ANTHROPIC_API_KEY, write config.toml with "
        f"`oarlock init`,\npass --base-url URL --model ID, or {INSTALL} for the embedded one."
    )
