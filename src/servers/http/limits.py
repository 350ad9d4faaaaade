"""What a server was started with, which no client can exceed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import permutations

from attrs import evolve

from ...base.errors import ConfigError, OarlockError, RefusedError, require_choice
from ...base.folders import Folders
from ...config.extension_sources import ExtensionSource
from ...config.options import PERMISSIONS, Options, to_keep
from ...config.settings import load_settings
from ...core.messages import Json
from ...extensions.discovery import discover_plugins, sources_for
from ...runtime.choices import (
    backend_for,
    endpoint_for,
    policy_for,
    require_price,
    with_absolute_policy,
)
from ...sandbox.paths import within
from ...sandbox.policy.definition import Policy
from ...sandbox.warm import real_workspace
from ...store.journal import StoredSession
from ..managed_session import ManagedSession

# Stored settings that give a session nothing. Every other one must be as the server's.
_HARMLESS = {
    *("model", "context_window", "thinking", "temperature", "seed"),
    *("permission", "on_ask", "baseline"),
}


class ForbiddenError(OarlockError):
    """A client asked for more than the server may give."""

    kind = "forbidden"


class ServerLimits:
    """A workspace is one of the folders itself. Below one, the policy's relative paths would
    start elsewhere, and what they hide or protect would be open."""

    def __init__(self, options: Options, folders: Sequence[str]) -> None:
        """Raises ConfigError."""
        if options.sandbox == "none" and not options.unsafe_no_ask:
            raise ConfigError(
                "with no sandbox, a command could read the token and approve itself. "
                "Inside a container of your own, add --unsafe-no-ask."
            )
        self._most = options.permission or "auto"
        self._options = evolve(with_absolute_policy(options), on_ask="wait", permission=self._most)
        self._folders = list(dict.fromkeys(map(real_workspace, folders)))
        for inner, outer in permutations(self._folders, 2):
            if within(inner, outer):
                raise ConfigError(
                    f"{inner} is inside {outer}, where an agent could replace it. Name only one."
                )
        self._policies = {
            (folder, mode): self._policy(folder, mode)
            for folder in self._folders
            for mode in filter(self._permits, PERMISSIONS)
        }
        self._extensions = {f: sources_for(options, Folders.find(), f) for f in self._folders}

    async def check(self, notify: Callable[[str], None]) -> None:
        """Raises now what would keep every session from starting."""
        await backend_for(self._options)
        settings = load_settings(Folders.find(), folder := self._folders[0])
        _, settings = await discover_plugins(self._options, settings, folder, notify)
        require_price(self._options, await endpoint_for(self._options, settings, notify))

    def for_new(self, workspace: str | None, permission: str | None, name: str | None) -> Options:
        folder = self._folders[0] if workspace is None else workspace
        if os.path.isabs(folder):
            with suppress(ValueError):  # no file has such a name
                folder = os.path.realpath(folder)
        if folder not in self._folders:
            raise ForbiddenError(f"this server works only in {', '.join(self._folders)}. Name one.")
        require_choice("permission", mode := permission or self._most, PERMISSIONS)
        if not self._permits(mode):
            raise ForbiddenError(f"this server's permission is {self._most}. Ask for no more.")
        sources = sources_for(self._options, Folders.find(), folder)
        self._require_unchanged(folder, mode, self._policy(folder, mode), sources)
        return evolve(self._options, workspace=folder, permission=mode, name=name)

    def confirm(self, hosted: ManagedSession) -> None:
        """A session reads the files anew, and an agent may have changed them since `for_new`."""
        live = hosted.live
        policy, sources = live.sandbox.plan.policy, live.plugins.discovered.extensions
        self._require_unchanged(live.stored.workspace, live.start.permission, policy, sources)

    def _require_unchanged(
        self, folder: str, mode: str, policy: Policy, sources: tuple[ExtensionSource, ...]
    ) -> None:
        """An agent can void a project's trust, and would then be rid of its policy and hooks."""
        for what, now, then in (
            ("policy", evolve(policy, file=None), self._policies.get((folder, mode))),
            ("set of extensions", sources, self._extensions.get(folder)),
        ):
            if now != then:
                raise ForbiddenError(
                    f"the {what} of {folder} has changed since the server started. Restart it."
                )

    def for_stored(self, stored: StoredSession) -> Options:
        """For a session that `covers` is true of."""
        return evolve(self.for_new(stored.workspace, permission_of(stored), None), resume=stored.id)

    def covers(self, stored: StoredSession) -> bool:
        """Resuming takes over stored settings, and a history holds what they let an agent read."""
        return (
            stored.workspace in self._folders
            and self._permits(permission_of(stored))
            and _powers(stored.settings) == _powers(to_keep(self._options, ""))
        )

    def _permits(self, mode: str) -> bool:
        return mode in PERMISSIONS[: PERMISSIONS.index(self._most) + 1]

    def _policy(self, folder: str, mode: str) -> Policy:
        options = evolve(self._options, permission=mode)
        return evolve(policy_for(options, load_settings(Folders.find(), folder)), file=None)


def answerable(hosted: ManagedSession, id: str | None) -> str:
    """The id of the waiting request, if a client may say yes to it."""
    asker = hosted.live.asker_of(id)
    if not (asked := asker.view.state.question) or id not in (None, asked.id):
        raise RefusedError("no such request is waiting for an answer")
    wants_network = asked.call.name == "execute" and asked.call.shown().get("network")
    # A command that is running asks only for a host. A yes to that would outlast the server.
    wants_host = asked.call in asker.view.state.running_calls and not asked.fields
    if wants_host or (wants_network and not asker.sandbox.has_host_network):
        wanted = asked.text if wants_host else "the host's network"
        raise ForbiddenError(
            f"the command wants {wanted}, which this session's policy does not give. "
            f"Reject it, or run `oarlock approve {hosted.session.id}` on the server."
        )
    return asked.id


def permission_of(stored: StoredSession) -> str:
    return str(stored.settings.get("permission", "auto"))


def _powers(settings: Json) -> Json:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in settings.items()
        if name not in _HARMLESS
    }
