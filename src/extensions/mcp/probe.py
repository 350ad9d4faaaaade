"""This module tries the configured MCP servers without a session, for `mcp list --connect`."""

from __future__ import annotations

import trio

from ...base.errors import ConfigError
from ...config.settings import Settings
from ...core.messages import Json
from ..discovery import resolved_server
from .manager import McpManager


async def probe_servers(settings: Settings, workspace: str) -> list[Json]:
    """Start each server, and stop it again. Return each one's name, tools and error."""
    servers = {}
    states: list[Json] = []
    for name in settings.mcp:
        try:
            servers[name] = resolved_server(settings, name)
        except ConfigError as error:
            states.append({"name": name, "error": str(error), "tools": []})
    async with trio.open_nursery() as nursery:
        manager = McpManager(nursery, settings.folders, workspace)
        await manager.set_servers(servers, lambda notice: None)  # the states have the errors too
        states += await manager.probe_states()
        nursery.cancel_scope.cancel()
    return states
