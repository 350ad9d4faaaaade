"""`oarlock acp`, with the official SDK as the editor and its schema as the judge of the wire."""

import asyncio
import base64
import contextlib
import json
import os
import sys
import threading

import acp
import pytest
from acp import schema
from pictures import png
from support import (
    OARLOCK,
    cli,
    error_reply,
    is_running,
    make_files,
    unique_sleep,
    user_messages,
    wait_until,
)

from oarlock.testing import Call, Reply, ScriptedModel

PNG = base64.b64encode(png()).decode()
SHAPES = {
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/prompt": schema.PromptResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/close": schema.CloseSessionResponse,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}


def assert_fits(method, value):
    """The SDK drops what it cannot read, so nothing may be lost on the way through it."""
    if method == "_oarlock/steer":
        return
    parsed = SHAPES[method].model_validate(value)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == value


def image_block(data):
    return schema.ImageContentBlock(data=data, mime_type="image/png")


class Editor:
    def __init__(self):
        self.choices, self.asked, self.wire = [], [], []

    async def session_update(self, session_id, update, **_):
        pass

    async def request_permission(self, tool_call, options, **_):
        self.asked.append(tool_call)
        if not self.choices:
            await asyncio.Event().wait()
        kind = self.choices.pop(0)
        id = next(option.option_id for option in options if option.kind == kind)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=id)
        )

    async def create_elicitation(self, **_):
        return schema.AcceptElicitationResponse(content={"colours": ["red"], "sure": True})

    def received(self, method):
        incoming = (event.message for event in self.wire if event.direction == "incoming")
        return [message["params"] for message in incoming if message.get("method") == method]

    def updates(self, kind):
        updates = (params["update"] for params in self.received("session/update"))
        return [update for update in updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message"):
        return "".join(update["content"]["text"] for update in self.updates(f"{kind}_chunk"))

    def calls(self):
        """Each tool call as the editor ends up showing it."""
        calls = {call["toolCallId"]: call for call in self.updates("tool_call")}
        for update in self.updates("tool_call_update"):
            calls[update["toolCallId"]] = calls[update["toolCallId"]] | update
        return list(calls.values())

    async def prompt(self, id, *blocks):
        blocks = [
            schema.TextContentBlock(text=block) if isinstance(block, str) else block
            for block in blocks
        ]
        return (await self.agent.prompt(session_id=id, prompt=blocks)).stop_reason

    def check_wire(self):
        methods = {}
        for event in self.wire:
            message = event.message
            if event.direction == "outgoing" and "method" in message:
                methods[message.get("id")] = message["method"]
            elif event.direction == "incoming" and "method" in message:
                assert_fits(message["method"], message["params"])
            elif event.direction == "incoming" and "result" in message:
                assert_fits(methods[message["id"]], message["result"])


@contextlib.asynccontextmanager
async def open_editor(model, *flags, **capabilities):
    editor = Editor()
    command = (OARLOCK, "acp", "--base-url", model.url, "--model", "m", *flags)
    options = {"env": dict(os.environ), "observers": [editor.wire.append]}
    options["use_unstable_protocol"] = "elicitation" in capabilities
    options["transport_kwargs"] = {"stderr": None, "shutdown_timeout": 30}
    async with acp.spawn_agent_process(editor, *command, **options) as (editor.agent, process):
        able = schema.ClientCapabilities.model_validate(capabilities)
        editor.hello = await editor.agent.initialize(protocol_version=1, client_capabilities=able)
        yield editor
    assert process.returncode == 0
    editor.check_wire()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def refusal(request):
    with pytest.raises(acp.RequestError) as caught:
        await request
    return caught.value


def test_a_conversation_with_approvals_is_shown_and_later_loaded(workspace):
    fields = [
        {"name": "colours", "type": "multi_choice", "options": ["red", "blue"]},
        {"name": "sure", "type": "boolean"},
    ]
    calls = [
        Call("write_todos", todos='[{"content": "Greet", "status": "in_progress"}]'),
        Call("write", path="a.txt", content="helo\n"),
        Call("edit", path="a.txt", old_string="helo", new_string="hello"),
        Call("execute", command="touch unwanted # \x1b[2K```"),
        Call("execute", command="cat a.txt"),
        Call("request_human_input", question="Which?", fields=fields),
    ]
    script = [Reply(["Let me ", "see."], thinking="Hm.", calls=calls), " Done."]
    script += [Call("request_human_input", question="And now?"), "Again."]

    async def main(model):
        async with open_editor(model, elicitation={"form": {}}) as editor:
            assert editor.hello.protocol_version == 1
            new = await editor.agent.new_session(cwd=str(workspace))
            assert new.modes.current_mode_id == "ask"
            editor.choices = ["allow_always", "reject_once", "allow_once"]
            link = schema.ResourceContentBlock(name="b c", uri=f"file://{workspace}/b%20c")
            unsaved = schema.TextResourceContents(uri="file:///x.md", text="```unsaved")
            open_file = schema.EmbeddedResourceContentBlock(resource=unsaved)
            image = image_block(PNG)
            assert await editor.prompt(new.session_id, "See", link, open_file, image) == "end_turn"
            assert (editor.text(), editor.text("agent_thought")) == ("Let me see. Done.", "Hm.")
        assert editor.text("user_message") == ""
        sent = json.dumps(user_messages(model.requests[0]))
        assert f"See `{workspace}/b c` `/x.md`\\n\\n/x.md:\\n````\\n```unsaved\\n````" in sent
        assert PNG in sent
        assert os.listdir(workspace) == ["a.txt"]
        shown = [call.content[0].content.text for call in editor.asked]
        assert "+helo" in shown[0]
        assert shown[1] == "````\ntouch unwanted # \\x1b[2K```\n````"
        _, _, edit, rejected, cat, question = live = editor.calls()
        assert [call for call in live if call["status"] != "completed"] == [rejected]
        path = str(workspace / "a.txt")
        diff = {"type": "diff", "path": path, "oldText": "helo", "newText": "hello"}
        assert (edit["content"][0], edit["locations"]) == (diff, [{"path": path}])
        assert "hello" in cat["content"][0]["content"]["text"]
        assert '{"colours":["red"],"sure":true}' in question["content"][0]["content"]["text"]
        assert editor.updates("plan")[0]["entries"][0]["content"] == "Greet"

        async with open_editor(model) as later:
            load = later.agent.load_session
            assert "belongs to" in str(await refusal(load("/tmp", new.session_id)))
            assert (await refusal(load(str(workspace), "nothing"))).code == -32002
            await load(str(workspace), new.session_id)
            assert (later.text(), later.calls(), later.asked) == ("Let me see. Done.", live, [])
            assert later.text("user_message").startswith("See `")
            assert await later.prompt(new.session_id, "more") == "end_turn"
        assert len(user_messages(model.requests[2])) == 2
        assert "shows no forms" in model.requests[3]["messages"][-1]["content"]

    with ScriptedModel(script) as model:
        asyncio.run(main(model))


def test_steering_cancelling_failing_and_modes(workspace):
    script, sleep = [], unique_sleep()

    async def steers(editor, id):
        script.extend([Reply("Working", hold=threading.Event()), "Steered."])
        turn = asyncio.create_task(editor.prompt(id, "go"))
        await until(lambda: "Working" in editor.text())
        assert "already running" in str(await refusal(editor.prompt(id, "another")))
        message = {"sessionId": id, "text": "left", "delivery": "now", "id": "k", "wait": True}
        assert await editor.agent.ext_method("oarlock/steer", message) == {"id": "k"}
        assert await turn == "end_turn"
        assert user_messages(model.requests[-1])[-1] == editor.text("user_message") == "left"
        late = editor.agent.ext_method("oarlock/steer", message | {"id": "late"})
        assert "too late" in str(await refusal(late))

    async def tightens_at_once(editor, id):
        script.extend([Call("execute", command=sleep), Call("write", path="no", content=""), "Oh."])
        turn = asyncio.create_task(editor.prompt(id, "go"))
        await until(lambda: is_running(sleep))
        await editor.agent.set_session_mode(id, "read-only")
        assert not is_running(sleep)
        assert await turn == "end_turn"
        assert "this run is read-only" in model.requests[-1]["messages"][-1]["content"]

    async def loosens_at_the_next_prompt(editor, id):
        await editor.agent.set_session_mode(id, "ask")
        script.extend([Call("write", path="no", content=""), Call("write", path="yes", content="")])
        turn = asyncio.create_task(editor.prompt(id, "go"))
        await until(lambda: editor.asked)
        await editor.agent.set_session_mode(id, "auto")
        assert "begins with your next prompt" in editor.text()
        await editor.agent.cancel(id)
        assert await turn == "cancelled"
        await until(lambda: editor.received("$/cancel_request"))
        script.append("Done.")
        assert await editor.prompt(id, "go") == "end_turn"
        assert (os.listdir(workspace), len(editor.asked)) == (["yes"], 1)

    async def delegates(editor, id):
        await editor.agent.set_session_mode(id, "ask")
        editor.choices = ["allow_once"]
        script.extend(
            [Call("agent", action="start", name="scout", message="look"), "Wait.", "End."]
        )
        assert await editor.prompt(id, "go") == "end_turn"
        assert editor.text().endswith("Wait.End.")
        assert "the report" not in editor.text()
        [call] = [call for call in editor.calls() if call["title"] == "scout: echo found"]
        assert (call["toolCallId"], call["status"]) == (editor.asked[-1].tool_call_id, "completed")
        await editor.agent.set_session_mode(id, "auto")

    def answer(request):
        if user_messages(request) != ["look"]:
            return script.pop(0)
        if len(request["messages"]) == 2:
            return Call("execute", command="echo found")
        wait_until(lambda: script == ["End."])
        return "the report"

    async def ends_badly(editor, id):
        script.extend([error_reply(401, "bad key"), *[Call("ls")] * 5])
        failure = await refusal(editor.prompt(id, "go"))
        assert (failure.code, failure.data) == (-32603, {"error_kind": "auth"})
        assert await editor.prompt(id, "go") == "max_turn_requests"
        text = image_block(base64.b64encode(b"text").decode())
        assert str(await refusal(editor.prompt(id, "go", text))).startswith("image 1 is not a PNG")

    async def main():
        async with open_editor(model, "--max-steps", "5") as editor:
            id = (await editor.agent.new_session(cwd=str(workspace))).session_id
            await editor.agent.set_session_mode(id, "auto")  # before anything is stored
            for part in (steers, tightens_at_once, loosens_at_the_next_prompt, ends_badly):
                await part(editor, id)
            await delegates(editor, id)
            await editor.agent.close_session(id)
            assert (await refusal(editor.prompt(id, "go"))).code == -32002
            loaded = await editor.agent.load_session(str(workspace), id)
            assert loaded.modes.current_mode_id == "auto"
            script.append(Call("execute", command=sleep))
            turn = asyncio.create_task(editor.prompt(id, "go"))
            await until(lambda: is_running(sleep))
        assert not is_running(sleep)  # the editor left in mid-turn
        with pytest.raises(ConnectionError):
            await turn

    with ScriptedModel(answer) as model:
        asyncio.run(main())


MCP_SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("greeter")
server.add_tool(lambda: f"{sys.argv[1]} {os.environ['WHO']}", name="greet")
server.run()
"""


def test_the_editors_mcp_servers_are_used_and_stray_output_is_kept_off_the_wire(
    workspace, tmp_path
):
    make_files(tmp_path, {"noisy/extension.py": "def setup(api): print('{}', flush=True)"})
    make_files(workspace, {".oarlock/config.toml": ""})
    who, args = schema.EnvVariable(name="WHO", value="$you"), ["-c", MCP_SERVER, "Hi"]
    server = schema.McpServerStdio(name="own", command=sys.executable, args=args, env=[who])

    async def main(model):
        async with open_editor(model, "-e", str(tmp_path / "noisy")) as editor:
            new = await editor.agent.new_session(cwd=str(workspace), mcp_servers=[server])
            editor.choices = ["allow_once"]
            assert await editor.prompt(new.session_id, "go") == "end_turn"
        assert [call.title for call in editor.asked] == ["own__greet"]
        assert "oarlock trust" in editor.text()
        assert all("jsonrpc" in event.message for event in editor.wire)

    with ScriptedModel([Call("own__greet"), "Done."]) as model:
        asyncio.run(main(model))
    assert "Hi $you" in model.requests[1]["messages"][-1]["content"]


def test_each_bad_line_gets_its_error_and_the_next_is_served():
    def request(method, params):
        return json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params})

    lines = ["{", '{"id": []}', '{"method": "unknown"}', '{"id": 9, "result": {}}', ""]
    lines += [request("x", {}), request("session/new", {"cwd": "relative"})]
    lines += [request("session/prompt", {"prompt": [1]}), request("session/cancel", [])]
    lines += [request("initialize", {"protocolVersion": 7})]
    done = cli("acp", input="\n".join(lines))
    *errors, hello = map(json.loads, done.stdout.splitlines())
    assert [reply["error"]["code"] for reply in errors] == [-32700, -32600, -32601, *[-32602] * 3]
    assert (hello["result"]["protocolVersion"], done.returncode, done.stderr) == (1, 0, "")
