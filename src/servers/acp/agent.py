"""The agent's side of the Agent Client Protocol, version 1. docs/acp.md is the reference."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

import trio
from attrs import evolve

from ... import __version__
from ...base.errors import ConfigError, require_choice, ungrouped
from ...base.folders import Folders
from ...config.options import Options
from ...core.messages import Json
from ...runtime.runtime import Runtime, open_runtime
from ...sandbox.warm import real_workspace
from ...store.offline import OfflineSession, reading
from ..managed_session import ManagedSession
from .content import read_prompt
from .relay import EventRelay
from .rpc import INVALID_PARAMS, NOT_FOUND, Method, Peer, RpcError, member
from .session import EditorSession
from .updates import Updates

_MODES = {
    "read-only": ("Read only", "Nothing changes, and commands see a read-only workspace"),
    "ask": ("Ask", "Each command and each change needs a yes"),
    "auto": ("Auto", "Whatever stays inside the sandbox's policy runs"),
    "allow": ("Allow", "No questions, and the host's network unless the policy says otherwise"),
}
# A runtime's notices name no session, but a session's tasks inherit this from its request.
_NOTICES = ContextVar[list[str]]("notices")


async def serve_acp(options: Options, peer: Peer, notify: Callable[[str], None]) -> None:
    """Until the editor leaves. `options` are those of every session."""

    def hear(notice: str) -> None:
        notify(notice)
        _NOTICES.get([]).append(notice)

    with ungrouped():
        async with open_runtime(on_notice=hear) as runtime, trio.open_nursery() as nursery:
            await peer.serve(_Agent(options, peer, runtime, nursery).methods)
            nursery.cancel_scope.cancel()


class _Agent:
    def __init__(
        self, options: Options, peer: Peer, runtime: Runtime, nursery: trio.Nursery
    ) -> None:
        self._options = options
        self._peer = peer
        self._nursery = nursery
        self._open = partial(ManagedSession.open, runtime, nursery)
        self._sessions: dict[str, EditorSession] = {}
        self._has_forms = False
        self._modes = [mode for mode in _MODES if mode != "allow" or options.sandbox != "none"]
        self.methods: dict[str, Method] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": self._load,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/set_mode": self._set_mode,
            "session/close": self._close,
            "_oarlock/steer": self._steer,
        }

    async def _initialize(self, params: Json) -> Json:
        member(params, "protocolVersion", int)
        match params.get("clientCapabilities"):
            case {"elicitation": {"form": dict()}}:
                self._has_forms = True
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "oarlock", "title": "Oarlock", "version": __version__},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": True},
                "sessionCapabilities": {"close": {}},
                "_meta": {"oarlock": {"steer": True}},
            },
        }

    async def _new(self, params: Json) -> Json:
        options = self._options_for(params)
        session = await self._begin(evolve(options, permission=options.permission or "ask"))
        return {"sessionId": session.hosted.session.id, "modes": self._mode_state(session)}

    async def _load(self, params: Json) -> Json:
        options, id = self._options_for(params), member(params, "sessionId", str)
        stored = (await _read(id)).session
        if stored.workspace != options.workspace:
            raise ConfigError(f"session {id} belongs to {stored.workspace}. Open that folder.")
        if earlier := self._sessions.pop(id, None):
            await earlier.close(to_reopen=True)
        last_mode = earlier.mode if earlier else stored.settings.get("permission")
        mode = options.permission or (last_mode if last_mode in self._modes else "ask")
        session = await self._begin(evolve(options, permission=mode, resume=id))
        return {"modes": self._mode_state(session)}

    async def _begin(self, options: Options) -> EditorSession:
        _NOTICES.set(notices := list[str]())
        hosted = await self._open(options)
        id, workspace = hosted.session.id, hosted.live.stored.workspace
        relay = EventRelay(self._peer, id, Updates(workspace), self._has_forms)
        for event in (await _read(id)).events() if options.resume else ():
            await relay.send(relay.updates.of(event))
        session = EditorSession(hosted, options, relay, self._open, self._nursery)
        session.notices = notices
        await session.follow()
        self._sessions[id] = session
        return session

    def _options_for(self, params: Json) -> Options:
        if not os.path.isabs(folder := member(params, "cwd", str)) or "\0" in folder:
            raise RpcError(INVALID_PARAMS, f"cwd must be an absolute path, and {folder!r} is not")
        if not os.path.isdir(folder):
            raise RpcError(INVALID_PARAMS, f"{folder} is not a folder. Open one that exists.")
        servers = member(params, "mcpServers", list, [])
        mcp = {member(server, "name", str): _mcp_table(server) for server in servers}
        return evolve(self._options, workspace=real_workspace(folder), mcp=mcp)

    def _mode_state(self, session: EditorSession) -> Json:
        modes = [{"id": m, "name": _MODES[m][0], "description": _MODES[m][1]} for m in self._modes]
        return {"currentModeId": session.mode, "availableModes": modes}

    def _find(self, params: Json) -> EditorSession:
        if (id := member(params, "sessionId", str)) not in self._sessions:
            raise RpcError(NOT_FOUND, f"session {id!r} is not open. Load it, or start a new one.")
        return self._sessions[id]

    async def _prompt(self, params: Json) -> Json:
        text, images = read_prompt(member(params, "prompt", list))
        return {"stopReason": await self._find(params).prompt(text, images)}

    async def _cancel(self, params: Json) -> Json:
        await self._find(params).cancel()
        return {}

    async def _set_mode(self, params: Json) -> Json:
        require_choice("mode", mode := member(params, "modeId", str), self._modes)
        await self._find(params).switch(mode)
        return {}

    async def _close(self, params: Json) -> Json:
        session = self._find(params)
        del self._sessions[params["sessionId"]]
        await session.close()
        return {}

    async def _steer(self, params: Json) -> Json:
        fields = {name: params.get(name) for name in ("text", "delivery", "id", "wait")}
        outcome = await self._find(params).hosted.handle("steer", fields)
        if outcome.until:
            await outcome.until()
        return outcome.fields


def _mcp_table(server: object) -> Json:
    def pairs(name: str) -> dict[str, str]:
        listed = member(server, name, list, [])
        return {member(pair, "name", str): member(pair, "value", str) for pair in listed}

    if (transport := member(server, "type", str, "stdio")) == "http":
        return {"url": member(server, "url", str), "headers": pairs("headers")}
    require_choice("MCP transport", transport, ("stdio", "http"))
    command = [member(server, "command", str), *member(server, "args", list, [])]
    return {"command": command, "env": pairs("env")}


async def _read(id: str) -> OfflineSession:
    def read() -> OfflineSession | None:
        try:
            with reading(Folders.find().state, id) as stored:
                return stored if stored.session.id == id else None
        except ConfigError:
            return None

    if not (stored := await trio.to_thread.run_sync(read)):
        raise RpcError(NOT_FOUND, f"there is no stored session {id!r}. Start a new one.")
    return stored
