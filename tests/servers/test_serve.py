"""`oarlock serve`: once through the command, and its guards in this process."""

import base64
import contextlib
import json
import os
import signal
import socket
import threading
from pathlib import Path

import httpx
import pytest
import trio
from h2.connection import H2Connection
from pictures import png
from support import make_files, run_agent, started, until, user_messages, wait_until

from oarlock import ConfigError, Options
from oarlock.base.errors import ungrouped
from oarlock.base.folders import Folders
from oarlock.config import trust
from oarlock.servers.http.limits import ServerLimits
from oarlock.servers.http.server import Server
from oarlock.testing import Call, Reply, ScriptedModel

TOKEN = "a-token-for-the-tests"
PNG = base64.b64encode(png()).decode()


def client_options(url, token):
    headers = {"authorization": f"Bearer {token}"}
    return {"base_url": url, "headers": headers, "trust_env": False, "verify": False, "timeout": 30}


def read_events(lines, until_kind=None):
    events, id = [], None
    for line in lines:
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            events.append(event := json.loads(line[6:]))
            assert id == (event["data"].get("seq") if event["agent"] == "general" else None)
            if event["kind"] == until_kind:
                break
        else:
            id = None
    return events


def seqs(events):
    return [event["data"]["seq"] for event in events if "seq" in event["data"]]


@contextlib.asynccontextmanager
async def serving(folders, script=(), most=8, idle=600, **options):
    urls, stop = [], trio.Event()
    with ScriptedModel(script) as model, ungrouped():
        terms = ServerLimits(
            Options(base_url=model.url, model="m", **options), list(map(str, folders))
        )
        server = Server(terms, 0, TOKEN, most, idle, print)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run, lambda url, _: urls.append(url), stop)
            await until(lambda: urls)
            async with httpx.AsyncClient(**client_options(urls[0], TOKEN)) as client:
                client.model = model
                yield client
            stop.set()


async def create(client, **fields):
    reply = await client.post("/sessions", json=fields)
    assert reply.status_code == 201, reply.text
    return f"/sessions/{reply.json()['id']}"


async def reaches(client, session, state):
    with trio.fail_after(30):
        while (await client.get(session)).json()["state"] != state:
            await trio.sleep(0.01)


def test_a_client_drives_a_session_and_resumes_its_stream(workspace):
    script = [Call("write", path="a.txt", content="hi"), Reply("Working", hold=threading.Event())]
    script += ["Steered.", *[Reply("Endless", hold=threading.Event())] * 2]
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(script))
        flags = ["--base-url", model.url, "--model", "m", "-C", workspace, "--json"]
        process = stack.enter_context(started("serve", *flags))
        hello = json.loads(process.stdout.readline())
        token = (token_file := Path(hello["token_file"])).read_text()
        assert hello["url"].startswith("http://127.0.0.1:")
        assert token_file.stat().st_mode & 0o777 == 0o600
        client = stack.enter_context(httpx.Client(**client_options(hello["url"], token)))
        id = client.post("/sessions", json={"permission": "ask", "name": "job"}).json()["id"]

        def post(command, **fields):
            return client.post(f"/sessions/{id}/{command}", json=fields)

        def stream(after):
            headers = {"last-event-id": str(after)}
            return client.stream("GET", f"/sessions/{id}/events", headers=headers)

        assert post("prompt", text="go", images=[PNG]).status_code == 202
        with stream(0) as response:
            assert response.headers["content-type"] == "text/event-stream"
            first = read_events(response.iter_lines(), "approval_request")
        [listed] = client.get("/sessions").json()["sessions"]
        assert (listed["name"], listed["state"]) == ("job", "waiting")
        assert post("prompt", text="another").status_code == 409
        assert post("approve", id="another").status_code == 409
        assert post("approve", id=first[-1]["data"]["id"]).json() == {"ok": True}
        wait_until(lambda: len(model.requests) == 2)
        assert post("steer", text="left", delivery="now", images=[PNG], wait=True).json()["ok"]
        with stream(seqs(first)[-1]) as response:
            rest = read_events(response.iter_lines(), "agent_end")
        with stream(0) as response:
            assert seqs(read_events(response.iter_lines(), "agent_end")) == seqs(first + rest)
        assert (rest[-1]["text"], (workspace / "a.txt").read_text()) == ("Steered.", "hi")
        assert json.dumps(user_messages(model.requests[-1])).count(PNG) == 2

        with stream(seqs(rest)[-1]) as response:
            lines = response.iter_lines()
            for end in (lambda: post("cancel"), process.terminate):
                post("prompt", text="more")
                assert read_events(lines, "text_delta")[-1]["text"] == "Endless"
                end()
                assert read_events(lines, "agent_end")[-1]["data"]["status"] == "cancelled"
        assert process.wait(30) == 128 + signal.SIGTERM
        assert (process.stdout.read(), process.stderr.read()) == ("", "")
        assert not token_file.exists()


def test_a_sandbox_on_the_hosts_network_has_no_token(workspace, tmp_path, home):
    policy = tmp_path / "policy.toml"
    policy.write_text('network.mode = "host"\nenvironment.pass = ["OARLOCK_*"]')
    script = []
    with ScriptedModel(lambda _: script.pop(0)) as model:
        flags = ["--base-url", model.url, "--model", "m", "-C", workspace, "--policy", policy]
        with started("serve", *flags, env=os.environ | {"OARLOCK_SERVE_TOKEN": TOKEN}) as process:
            url = (hello := process.stdout.readline()).split()[2].removesuffix(".")
            with httpx.Client(**client_options(url, TOKEN)) as client:
                session = f"/sessions/{client.post('/sessions').json()['id']}"
                request = f"POST {session}/approve HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n"
                command = f"env; ls {home}; exec 3<>/dev/tcp/127.0.0.1/{httpx.URL(url).port}; "
                script += [
                    Call("execute", command=f"{command}printf '{request}' >&3; cat <&3"),
                    ".",
                ]
                done = client.post(f"{session}/prompt", json={"text": "go", "wait": True}).json()
    seen = model.requests[-1]["messages"][-1]["content"]
    assert (done["status"], done["text"]) == ("completed", ".")
    assert "OARLOCK_HOME=" in seen
    assert "HTTP/1.1 401" in seen
    assert "journal.db" not in seen
    assert TOKEN not in seen + hello


async def test_requests_are_checked_before_anything_is_done(workspace):
    async def chunks():
        for _ in range(9):
            yield b" " * (1 << 20)

    async with serving([workspace]) as client:
        for status, request in [
            (401, {"headers": {"authorization": ""}}),
            (401, {"headers": {"authorization": f"Basic {TOKEN}"}}),
            (401, {"headers": {"authorization": b"Bearer \xe9"}, "content": b" " * (2 << 20)}),
            (403, {"headers": {"host": "localhost.example.com"}}),
            (403, {"headers": {"origin": "http://127.0.0.1"}}),
            (403, {"headers": {"origin": "null"}}),
            (400, {"params": {"token": TOKEN}}),
            (413, {"content": chunks()}),
            (400, {"content": b"\xff"}),
            (400, {"json": []}),
            (400, {"json": {"name": 7}}),
            (400, {"json": {"permission": "root"}}),
        ]:
            reply = await client.post("/sessions", **request)
            assert (reply.status_code, reply.json()["ok"]) == (status, False), request
            assert TOKEN not in reply.text
        assert (await client.delete("/sessions")).status_code == 405
        for path in ("/", "/sessions/none", "/sessions/none/events", "/sessions/none/ps"):
            assert (await client.get(path)).status_code == 404
        own = {"origin": str(client.base_url).rstrip("/")}
        assert (await client.get("/sessions", headers=own)).json()["sessions"] == []


async def test_a_malformed_request_does_not_end_the_sessions(workspace, capsys):
    h2 = H2Connection()
    h2.initiate_connection()
    fields = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": "/é"}
    h2.send_headers(1, list(fields.items()), end_stream=True)
    async with serving([workspace], ["Fine."]) as client:
        client.headers["connection"] = "close"
        session = await create(client)
        async with await trio.open_tcp_stream("127.0.0.1", client.base_url.port) as stream:
            await stream.send_all(h2.data_to_send())
            await until(lambda: "started again" in capsys.readouterr().out, 5)
        done = await client.post(f"{session}/prompt", json={"text": "go", "wait": True})
        assert done.json()["text"] == "Fine."


async def test_a_client_gets_no_more_than_the_server_has(workspace, tmp_path):
    policy, picture = tmp_path / "policy.toml", tmp_path / "private.png"
    make_files(tmp_path, {"policy.toml": "", "private.png": base64.b64decode(PNG)})
    make_files(workspace, {"secrets/key": "k"})
    (workspace / "out").symlink_to(tmp_path)
    script = [Call("execute", command="true", network="true"), Call("ls")]
    async with serving([workspace], script, policy=policy, max_steps=2) as client:
        folders = (tmp_path, workspace / "out", workspace / "secrets", f"{workspace}/..", "/\0", "")
        for fields in [{"permission": "allow"}, *({"workspace": str(f)} for f in folders)]:
            assert (await client.post("/sessions", json=fields)).status_code == 403, fields
        for name in ("policy", "sandbox", "base_url", "verify", "resume", "max_steps", "mcp"):
            assert (await client.post("/sessions", json={name: "x"})).status_code == 400
        session = await create(client, workspace=f"{workspace}/")
        for command in ("prompt", "steer"):
            fields = {"text": "go", "images": [str(picture)]}
            assert "not base64" in (await client.post(f"{session}/{command}", json=fields)).text

        await client.post(f"{session}/prompt", json={"text": "go"})
        await reaches(client, session, "waiting")
        assert (await client.post(f"{session}/approve")).status_code == 403
        assert (await client.post(f"{session}/answer", json={"values": {}})).status_code == 403
        assert (await client.post(f"{session}/reject")).status_code == 200
        await reaches(client, session, "idle")
        await client.post(f"{session}/close")
        events = read_events((await client.get(f"{session}/events")).text.splitlines())
        assert events[-1]["data"]["status"] == "budget"

        policy.write_text('network.mode = "host"')
        reply = await client.post(f"{session}/prompt", json={"text": "go"})
        assert (reply.status_code, "has changed" in reply.text) == (403, True)


async def test_a_client_cannot_add_a_host_to_the_allow_list(workspace, tmp_path):
    make_files(tmp_path, {"policy.toml": 'network = { mode = "allow-list", ask = true }'})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        script = [Call("execute", command=f"curl -m 20 --noproxy '' {host}"), "done"]
        async with serving([workspace], script, policy=tmp_path / "policy.toml") as client:
            session = await create(client)
            await client.post(f"{session}/prompt", json={"text": "go"})
            await reaches(client, session, "waiting")
            reply = await client.post(f"{session}/approve")
            assert (reply.status_code, host in reply.text) == (403, True)
            assert (await client.post(f"{session}/reject")).status_code == 200


async def test_voiding_a_projects_trust_sheds_no_hook(workspace):
    make_files(workspace, {".oarlock/extensions/guard/extension.py": "def setup(api): pass"})
    trust.grant(Folders.find(), trust.ProjectTrust(Folders.find(), str(workspace)))
    async with serving([workspace]) as client:
        await create(client)
        make_files(workspace, {".oarlock/other": ""})
        reply = await client.post("/sessions")
        assert (reply.status_code, "extensions" in reply.text) == (403, True)


async def test_a_policy_that_changes_while_a_session_opens_is_refused(home, workspace):
    # A secret's command runs after the server has looked at the policy, and before the session has.
    change = "!sh -c 'test -e go && echo network.mode = \\\"host\\\" > policy.toml; false'"
    config = f"mcp.a = {{ command = ['true'], env = {{ A = {json.dumps(change)} }} }}"
    make_files(home, {"config.toml": config, "policy.toml": ""})
    async with serving([workspace], policy=home / "policy.toml") as client:
        make_files(home, {"go": ""})
        reply = await client.post("/sessions")
        assert (reply.status_code, "policy" in reply.text) == (403, True)
        assert (await client.get("/sessions")).json()["sessions"] == []


async def test_a_session_stored_under_other_terms_is_out_of_reach(workspace, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with serving([workspace], lambda _: "Hello.", protect="tests/**") as client:
        same = {"base_url": client.model.url, "protect": "tests/**"}
        own = await run_agent(workspace, [], **same)
        others = [await run_agent(elsewhere, [], **same)]
        for other in [
            {"policy": "develop"},
            {"permission": "allow"},
            {"verify": "true"},
            {"base_url": f"{client.model.url}/other"},
            {"protect": None},
        ]:
            others.append(await run_agent(workspace, [], **same | other))
        listed = (await client.get("/sessions")).json()["sessions"]
        assert [session["id"] for session in listed] == [own.session.id]
        for agent in (own, *others):
            session, status = f"/sessions/{agent.session.id}", 200 if agent is own else 404
            assert (await client.get(f"{session}/events")).status_code == status
            reply = await client.post(f"{session}/prompt", json={"text": "go", "wait": True})
            assert reply.status_code == status


async def test_open_sessions_are_limited_and_idle_ones_close_until_prompted(workspace):
    script = [Reply(calls=[Call("write", path="a", content="")], hold=(hold := threading.Event()))]
    async with serving(
        [workspace], ["Hello.", *script, "Back."], 1, 0.05, permission="ask"
    ) as client:
        stored = await run_agent(workspace, [], "zero", base_url=client.model.url, permission="ask")
        session = f"/sessions/{stored.session.id}"
        await client.post(f"{session}/prompt", json={"text": "one"})
        await trio.sleep(0.1)  # a silent model is not idleness
        assert (await client.post("/sessions")).status_code == 429
        hold.set()
        await reaches(client, session, "closed")  # no one came to approve
        assert (await client.post(f"{session}/approve")).status_code == 409
        done = await client.post(f"{session}/prompt", json={"text": "two", "wait": True})
        assert done.json()["text"] == "Back."
        assert user_messages(client.model.requests[-1]) == ["zero", "one", "two"]
    assert not os.listdir(workspace)


async def test_terms_that_cannot_hold_are_refused_at_the_start(workspace, tmp_path):
    with pytest.raises(ConfigError, match="approve itself"):
        ServerLimits(Options(sandbox="none"), [str(workspace)])
    with pytest.raises(ConfigError, match="is inside"):
        ServerLimits(Options(), [str(workspace), str(tmp_path)])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        terms = ServerLimits(
            Options(base_url=f"http://127.0.0.1:{port}", model="m"), [str(workspace)]
        )
        with pytest.raises(ConfigError, match="another --port"):
            await Server(terms, port, None, 1, 1, print).run(print, trio.Event())


async def test_a_subagent_is_held_to_the_same_terms(workspace):
    parent = iter([Call("agent", action="start", name="scout", message="look")])
    child = iter([Call("execute", command="true", network=True), Call("execute", command="ls")])

    def script(request):
        return next(child if user_messages(request) == ["look"] else parent, "Done.")

    async with serving([workspace], script, permission="ask") as client:
        session, verdicts, lines = await create(client), [], []
        async with client.stream("GET", f"{session}/events") as response:
            await client.post(f"{session}/prompt", json={"text": "go"})
            async for line in response.aiter_lines():
                lines.append(line)
                if '"kind":"approval_request"' in line:
                    verdicts.append((await client.post(f"{session}/approve")).status_code)
                    if verdicts[-1] == 403:
                        await client.post(f"{session}/reject")
                elif '"kind":"agent_end","agent":"general"' in line:
                    await client.post(f"{session}/close")
        assert verdicts == [403, 200]
        assert {event["agent"] for event in read_events(lines)} == {"general", "scout"}
        assert len((await client.get("/sessions")).json()["sessions"]) == 1
