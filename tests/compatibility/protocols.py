"""This module drives real servers through HTTP, the control socket and ACP, and describes them.

Each request is sent with every field that it takes, and must succeed. The same conversation is
held twice, once with commands over HTTP and once with commands over the control socket.
"""

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from compatibility.comparison import shape_of
from compatibility.runs import IMAGE, describe_events
from support import cli, make_files, started, user_messages, wait_until

from oarlock.testing import Call, Reply, ScriptedModel

EXTENSION = """
def setup(api):
    @api.command
    def where(line):
        "Say which session this is."
        return f"{api.session.id} {api.session.workspace}"

    api.shortcut("f5", "/where")
"""
_STEPS = [
    Reply("I will look.", thinking="Hm.", calls=[Call("execute", command="echo hello")]),
    Call("write", path="new.txt", content="new"),
    Call("request_human_input", question="Which?"),
]


def _script(request):
    if user_messages(request)[-1] == "again":
        return Call("write", path="other.txt", content="other")
    results = [message for message in request["messages"] if message["role"] == "tool"]
    if request.get("tools") and len(results) < len(_STEPS):
        return _STEPS[len(results)]
    return "Done."


class _Log:
    """This keeps the requests and replies of each route, command or method."""

    def __init__(self):
        self._exchanges = {}

    def add(self, name, request, reply):
        self._exchanges.setdefault(name, []).append({"request": request, "reply": reply})

    def describe(self):
        return {name: shape_of(*self._exchanges[name]) for name in sorted(self._exchanges)}


class _HttpClient:
    def __init__(self, log, url, token):
        self._log = log
        self._address = urlsplit(url).netloc
        self._headers = {"Authorization": f"Bearer {token}"}
        self.session = ""

    @contextlib.contextmanager
    def open(self, method, route, body=None):
        connection = http.client.HTTPConnection(self._address, timeout=60)
        with contextlib.closing(connection):
            content = None if body is None else json.dumps(body)
            connection.request(method, route.replace("ID", self.session), content, self._headers)
            with connection.getresponse() as response:
                yield response

    def request(self, method, route, body=None):
        with self.open(method, route, body) as response:
            reply = json.load(response)
        self._log.add(f"HTTP {method} {route} -> {response.status}", body, reply)
        return reply

    def send(self, command, **fields):
        reply = self.request("POST", f"/sessions/ID/{command}", fields)
        assert reply["ok"], (command, reply)
        return reply

    def next_request(self):
        """Wait until the session asks something, and return the id of that request."""
        return wait_until(lambda: self._peek()["request"])["id"]

    def wait_for_idle(self):
        wait_until(lambda: self._peek()["state"] == "idle")

    def _peek(self):
        with self.open("GET", "/sessions/ID") as response:
            return json.load(response)


class _ControlClient:
    def __init__(self, log, session):
        self._log = log
        self._session = session

    def send(self, command, **fields):
        request = {"command": command, "session": self._session, "request": 1} | fields
        (path,) = Path(os.environ["OARLOCK_HOME"], "control").glob("*.sock")
        with socket.socket(socket.AF_UNIX) as connection, contextlib.chdir(path.parent):
            connection.settimeout(60)
            connection.connect(path.name)  # the whole path may be too long for an address
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile() as lines:
                reply = json.loads(lines.readline())
        assert reply["ok"], (command, reply)
        self._log.add(f"control {command}", request, reply)
        return reply


def observe(folder):
    files = {"project/a.gif": IMAGE, "extension/extension.py": EXTENSION}
    make_files(folder, files)
    log = _Log()
    with ScriptedModel(_script) as model:
        flags = ["--base-url", model.url, "--model", "m", "-e", folder / "extension"]
        events = _use_server(log, flags, folder / "project")
        _use_acp(log, flags, folder / "project")
    return log.describe() | describe_events(events)


def _use_server(log, flags, workspace):
    """Return the events that the server streamed."""
    with started("serve", *flags, "-C", workspace, "--json") as server:
        address = json.loads(server.stdout.readline())
        log.add("oarlock serve --json", None, address)
        _HttpClient(log, address["url"], "wrong").request("GET", "/sessions")
        web = _HttpClient(log, address["url"], Path(address["token_file"]).read_text().strip())
        web.request("GET", "/nowhere")

        settings = {"workspace": str(workspace), "permission": "ask", "name": "first"}
        web.session = web.request("POST", "/sessions", settings)["id"]
        with web.open("GET", "/sessions/ID/events") as stream:
            _converse(web, web, base64.b64encode(IMAGE).decode())
            web.request("POST", "/sessions/ID/cancel", {})  # refused: no turn is running
            web.send("close")
            lines = stream.read().decode().splitlines()
        web.request("GET", "/sessions/ID")

        web.session = web.request("POST", "/sessions", {"permission": "ask"})["id"]
        control = _ControlClient(log, web.session)
        _converse(web, control, str(workspace / "a.gif"))
        control.send("watch", after=0)
        for command in ("ps", "agents", "extensions", "reload", "mcp"):
            control.send(command)
        assert control.send("invoke", name="where", text="")["text"] == f"{web.session} {workspace}"
        log.add("oarlock ps --json", None, json.loads(cli("ps", "--json").stdout))
        server.terminate()
        server.wait()

    fields = {line.partition(":")[0]: "" for line in lines if line.startswith(("id:", "data:"))}
    log.add(f"HTTP GET /sessions/ID/events -> {stream.status}", None, fields)
    return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]


def _converse(web, client, image):
    """Prompt through `web`, and send every other command through `client`."""
    web.send("prompt", text="go " * 2000, images=[base64.b64encode(IMAGE).decode()])
    request = web.next_request()
    web.request("GET", "/sessions")
    web.request("GET", "/sessions/ID")
    client.send("steer", text="later", delivery="follow_up", id="one", wait=False, images=[image])
    client.send("withdraw", id="one")
    client.send("pause")
    client.send("continue")
    client.send("rename", name=f"session-{web.session}")
    client.send("approve", id=request, for_session=False)
    client.send("reject", id=web.next_request(), reason="no")
    client.send("answer", id=web.next_request(), values={"answer": "this"})
    web.wait_for_idle()

    web.send("prompt", text="more", wait=True)
    web.send("prompt", text="again")
    web.next_request()
    client.send("steer", text="again", delivery="now")
    wait_until(lambda: not web.request("GET", "/sessions/ID")["queue"])
    web.next_request()
    client.send("steer", text="later", delivery="follow_up")  # the cancel gives a notice of this
    client.send("cancel", force=True)
    client.send("compact")


class _Editor:
    """This is the editor's side of ACP. It allows whatever it is asked."""

    def __init__(self, log, process):
        self._log = log
        self._process = process

    def call(self, method, **params):
        self._write({"id": method, "method": method, "params": params})
        for line in self._process.stdout:
            message = json.loads(line)
            if "method" not in message:
                assert "result" in message, message
                self._log.add(f"ACP {method}", params, message["result"])
                return message["result"]
            self._handle(message)
        raise AssertionError(self._process.stderr.read())

    def _handle(self, message):
        method = message["method"]
        params = message["params"]
        if method == "session/update":
            self._log.add(f"ACP {method} {params['update']['sessionUpdate']}", params, None)
        elif method == "session/request_permission":
            self._log.add(f"ACP {method}", params, None)
            self.call("_oarlock/steer", **_steering(params["sessionId"]))
            outcome = {"outcome": "selected", "optionId": params["options"][0]["optionId"]}
            self._write({"id": message["id"], "result": {"outcome": outcome}})
        elif method == "elicitation/create":
            self._log.add(f"ACP {method}", params, None)
            answer = {"action": "accept", "content": {"answer": "this"}}
            self._write({"id": message["id"], "result": answer})

    def _write(self, message):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self._process.stdin, flush=True)


def _steering(session):
    return {"sessionId": session, "text": "more", "delivery": "next", "id": "one", "wait": False}


def _use_acp(log, flags, workspace):
    with started("acp", *flags, stdin=subprocess.PIPE) as process:
        editor = _Editor(log, process)
        capabilities = {"elicitation": {"form": {}}}
        editor.call("initialize", protocolVersion=1, clientCapabilities=capabilities)
        session = editor.call("session/new", cwd=str(workspace), mcpServers=[])["sessionId"]
        editor.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
        editor.call("session/cancel", sessionId=session)
        editor.call("session/set_mode", sessionId=session, modeId="auto")
        editor.call("session/close", sessionId=session)
        editor.call("session/load", sessionId=session, cwd=str(workspace), mcpServers=[])
