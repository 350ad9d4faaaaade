"""An MCP server on the official SDK, with one tool a page."""

import base64
import io
import os
import sys

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from PIL import Image

picture = io.BytesIO()
Image.new("RGB", (4000, 10)).save(picture, "PNG")
PNG = picture.getvalue()
names, bus = ["facts", "picture", "hang", "die", "grow", "fail", "a.b", "flood"], None


def note(text):
    with open(os.environ["NOTES"], "a") as file:
        file.write(text + "\n")


async def list_tools(context, params):
    at = int((params and params.cursor) or 0)
    hints = types.ToolAnnotations(read_only_hint=True)
    tool = types.Tool(name=names[at], input_schema={"type": "object"}, annotations=hints)
    return types.ListToolsResult(tools=[tool], next_cursor=str(at + 1) if names[at + 1 :] else None)


async def call_tool(context, params):
    note(name := params.name)
    content = [types.TextContent(text=f"{name} {params.arguments}")]
    if name == "facts":
        content = [types.TextContent(text=f"{os.getpid()} {os.getcwd()} {dict(os.environ)}")]
    elif name == "picture":
        content = [types.ImageContent(data=base64.b64encode(PNG).decode(), mime_type="image/png")]
    elif name == "flood":
        content = [types.TextContent(text="x" * 1_000_000)]
    elif name == "hang":
        try:
            await anyio.sleep_forever()
        finally:
            note("stopped")
    elif name == "die":
        print("out of oars", file=sys.stderr, flush=True)
        os._exit(1)
    elif name == "grow":
        names.append("late")
        await bus.publish(ToolsListChanged())
    return types.CallToolResult(content=content, is_error=name == "fail")


async def main():
    global bus
    bus = InMemorySubscriptionBus()
    server = Server(
        "small",
        instructions="Mind the oars.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
