"""One MCP server, through the official SDK. Nothing that it does can end a session."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import httpx2
import mcp_types as types
import trio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ... import __version__
from ...base.proxy import Proxy, proxy_for
from ...base.text import one_line, to_json, well_formed
from ...config.keys import without_secrets
from ...config.mcp_servers import McpServer
from ...core.messages import Json, finite_json
from ...tools.tool import ToolContext, ToolError, ToolOutput
from .content import output_of

_LEAST_START_SECONDS = 30  # `npx` may have to download it
_RELIST_SECONDS = 10
_MAX_PAGES = 1000
_STDERR_BYTES = 400
_PASSED = ("LANG", "LC_ALL", "TZ", "TMPDIR")  # beside the SDK's HOME, PATH, USER and so on
_GONE = (ConnectionClosedError, SessionNotFoundError)
_UNKNOWN = "The call may or may not have taken effect, and was not sent again."

# With no handler at all, Python would print the SDK's tracebacks across the terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Listed(NamedTuple):
    name: str
    description: str
    schema: Json


class McpClient:
    def __init__(self, nursery: trio.Nursery, name: str, server: McpServer) -> None:
        self.name, self.server = name, server
        self.tools: list[Listed] = []  # they outlast a failure: the next call connects again
        self.instructions = ""
        self.failure = ""
        self._nursery = nursery
        self._client: Client | None = None
        self._opening, self._listing = trio.Lock(), trio.Lock()
        self._scope, self._closed = trio.CancelScope(), trio.Event()
        self._closed.set()
        self._is_stale = False
        self._stderr = b""
        self._proxy: Proxy | None = None
        self._refusal = 0  # the HTTP status of the last request, if it was turned down

    async def open(self) -> Client | None:
        """None if it failed, and `failure` then says why."""
        async with self._opening:
            if self._client is None:
                await self.close()
                self._scope, self._closed, ready = trio.CancelScope(), trio.Event(), trio.Event()
                self.failure, self._stderr = "", b""
                self._nursery.start_soon(self._keep, self._scope, ready, self._closed)
                await ready.wait()
            return self._client

    async def close(self) -> None:
        self._scope.cancel()
        await self._closed.wait()

    async def _keep(self, scope: trio.CancelScope, ready: trio.Event, closed: trio.Event) -> None:
        seconds = max(self.server.timeout, _LEAST_START_SECONDS)
        scope.relative_deadline = seconds
        try:
            with scope:
                async with self._connected() as client, trio.open_nursery() as background:
                    await background.start(self._listen, client)
                    await self._list(client)
                    self._client, self.instructions = client, (client.instructions or "").strip()
                    scope.deadline = float("inf")
                    ready.set()
                    await trio.sleep_forever()
            if not ready.is_set():
                self.failure = self._explained(f"it did not answer within {seconds:g} s")
        except Exception as error:
            self.failure = self._explained(error)
        finally:
            self._client = None
            ready.set()
            closed.set()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        server = self.server
        async with AsyncExitStack() as stack:
            if server.command:
                env = {name: os.environ[name] for name in _PASSED if name in os.environ}
                program, *words = server.command
                launch = StdioServerParameters(
                    command=program, args=words, env=env | server.env, cwd=server.folder
                )
                reading, writing = os.pipe()
                self._nursery.start_soon(self._keep_stderr, trio.lowlevel.FdStream(reading))
                errors = stack.enter_context(open(writing, "w"))  # noqa: SIM115
                transport = stdio_client(launch, errors)
            else:
                hooks = {"response": [self._note_status]}
                self._proxy = proxy_for(server.url or "")
                # With a transport of its own, httpx2 does not choose a proxy by its own rules.
                route = httpx2.AsyncHTTPTransport(proxy=self._proxy.url if self._proxy else None)
                http = httpx2.AsyncClient(
                    headers=server.headers, timeout=None, event_hooks=hooks, transport=route
                )
                transport = streamable_http_client(
                    server.url or "",
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=64 << 20,  # an image may be tens of megabytes
                    keep_open_on_network_error=True,
                )
            client = Client(
                transport,
                client_info=types.Implementation(name="oarlock", version=__version__),
                message_handler=self._hear,
                validate_tool_results=False,
                cache=None,
            )
            yield await stack.enter_async_context(client)

    async def _keep_stderr(self, stream: trio.lowlevel.FdStream) -> None:
        async with stream:
            async for data in stream:
                self._stderr = (self._stderr + data)[-_STDERR_BYTES:]

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._refusal = response.status_code if response.is_error else 0

    async def _hear(self, message: object) -> None:
        self._is_stale |= isinstance(message, types.ToolListChangedNotification)

    async def _listen(self, client: Client, task_status: trio.TaskStatus[None]) -> None:
        """From the protocol of 2026-07-28 on, a server tells of changes only if it is asked to."""
        tools, is_started = client.server_capabilities.tools, False
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(MCPError, RuntimeError):
                while True:
                    async with client.listen(tools_list_changed=True) as changes:
                        self._is_stale = True
                        if not is_started:
                            task_status.started()
                        is_started = True
                        with suppress(RuntimeError):  # a proxy may drop an idle stream
                            async for _ in changes:
                                self._is_stale = True
                    await trio.sleep(1)
        if not is_started:
            task_status.started()

    async def settle(self) -> None:
        if self._is_stale:
            await self.list_again(_RELIST_SECONDS)

    async def list_again(self, seconds: float) -> None:
        """If that fails, the old list stands."""
        if client := self._client:
            try:
                with trio.move_on_after(seconds) as waiting:
                    await self._list(client)
                late = f"it did not list its tools within {seconds:g} s"
                self.failure = late if waiting.cancelled_caught else ""
            except Exception as error:
                self._fail(client, error)

    async def _list(self, client: Client) -> None:
        async with self._listing:
            self._is_stale, cursor, found = False, None, dict[str, Listed]()
            for _ in range(_MAX_PAGES if client.server_capabilities.tools else 0):
                page = await client.list_tools(cursor=cursor)
                found |= {tool.name: _listed(tool) for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
            if cursor:
                raise ValueError(f"its list of tools has over {_MAX_PAGES:,} pages")
            self.tools = list(found.values())

    async def call(self, tool: str, context: ToolContext, arguments: Json) -> ToolOutput:
        """Sends it at most once. Being cancelled tells the server to stop. Raises ToolError."""
        if not (client := await self.open()):
            raise ToolError(f"Not run: the MCP server {self.name} is down: {self.failure}")

        async def show(progress: float, total: float | None, message: str | None) -> None:
            words = message or f"{progress:g}" + (f" of {total:g}" if total else "")
            context.show("stderr", well_formed(one_line(words)) + "\n", 0)

        try:
            with trio.move_on_after(self.server.timeout) as waiting:
                # The client's own `call_tool` would resend in some cases.
                sent = finite_json(to_json(arguments))
                result = await client.session.call_tool(tool, sent, progress_callback=show)
        except Exception as error:
            cause = self._fail(client, error)
            more = f"\n{_UNKNOWN}" * isinstance(error, _GONE)
            raise ToolError(f"The MCP server {self.name} failed: {cause}{more}") from None
        if waiting.cancelled_caught:
            late = f"The MCP server {self.name} did not answer within {self.server.timeout:g} s."
            raise ToolError(f"{late} {_UNKNOWN}", "timeout", {"termination_reason": "timeout"})
        output = await trio.to_thread.run_sync(output_of, result, context.images)
        if result.is_error:
            raise ToolError(output.text)
        return output

    def _fail(self, client: Client, error: Exception) -> str:
        cause = self._explained(error)
        # A server that was restarted may answer its old session's id with 400, not 404.
        if (isinstance(error, _GONE) or self._refusal == 400) and client is self._client:
            self._client, self.failure = None, cause
            self._scope.cancel()
        return cause

    def _explained(self, error: BaseException | str) -> str:
        cause = self._cause(error)
        if self._proxy:
            return f"{cause.rstrip('.')}. The request went through {self._proxy.description}."
        return cause

    def _cause(self, error: BaseException | str) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OSError) and self.server.command:
            return f"cannot start {self.server.command[0]}: {error.strerror}. Check its command."
        if isinstance(error, ConnectionClosedError) and self.server.command:
            error = "it has exited"
        elif isinstance(error, ConnectionClosedError):
            where = without_secrets(self.server.url or "")
            error = f"the connection to {where} failed ({error.__cause__ or error})"
        elif self._refusal and self.server.url:
            advice = "headers" if self._refusal in (401, 403) else "url"
            error = f"{error} (HTTP {self._refusal}). Check its {advice}"
        else:
            return well_formed(one_line(str(error) or repr(error), 1000))
        said = one_line(self._stderr.decode(errors="replace"), _STDERR_BYTES)
        return well_formed(f"{error}." + f" Its last words: {said}" * bool(said))


def _listed(tool: types.Tool) -> Listed:
    schema = finite_json(to_json(tool.input_schema))
    schema.setdefault("properties", {})  # some APIs insist on it
    schema.pop("$schema", None)  # and some refuse this
    return Listed(tool.name, well_formed(tool.description or tool.title or tool.name), schema)
