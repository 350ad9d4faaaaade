"""What many tests need: a scripted agent, the real command, and a way to wait."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trio

import oarlock
from oarlock.base.errors import ungrouped
from oarlock.testing import Raw, Reply, ScriptedModel

OARLOCK = str(Path(sys.executable).with_name("oarlock"))


def needs(*programs):
    """Skips a test if a program is missing, except in CI, where it is left to fail."""
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {missing}")


ISOLATING = ["namespaces", pytest.param("bubblewrap", marks=needs("bwrap"))]


class Agent:
    """A live session against a scripted model, with every event collected."""

    def __init__(self, session, model):
        self.session, self.model, self.events = session, model, []

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]

    async def wait_for(self, kind, count=1):
        await until(lambda: len(self.of(kind)) >= count)
        return self.of(kind)[count - 1]

    def said(self, request=-1):
        """The (role, content) pairs of a request, without the system prompt."""
        return [(m["role"], m["content"]) for m in self.model.requests[request]["messages"][1:]]


@contextlib.asynccontextmanager
async def open_agent(workspace, script, **options):
    async def collect():
        async for event in events:
            agent.events.append(event)

    with ScriptedModel(script) as model:
        options = {"workspace": workspace, "base_url": model.url, "model": "m"} | options
        async with oarlock.open_runtime() as runtime, contextlib.AsyncExitStack() as stack:
            nursery = await stack.enter_async_context(_plain_nursery())
            session = await stack.enter_async_context(
                runtime.open_session(oarlock.Options(**options))
            )
            agent, events = Agent(session, model), session.events(lossless=True)
            agent.start = nursery.start_soon
            nursery.start_soon(collect)
            yield agent


@contextlib.asynccontextmanager
async def _plain_nursery():
    with ungrouped():
        async with trio.open_nursery() as nursery:
            yield nursery


async def run_agent(workspace, script, prompt="go", **options):
    async with open_agent(workspace, script, **options) as agent:
        agent.result = await agent.session.prompt(prompt)
    return agent


async def call_tools(workspace, *calls, **options):
    """The tool_end events of `calls`, made in one reply, in the order of the calls."""
    agent = await run_agent(workspace, [Reply(calls=calls), "done"], **options)
    assert agent.result.status == "completed", agent.result
    ends = {event.data["id"]: event for event in agent.of("tool_end")}
    return [ends[f"call_1_{index}"] for index in range(len(calls))]


async def until(condition, seconds=30):
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(0.005)


def wait_until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return value


def cli(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 60} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([OARLOCK, *map(str, arguments)], **options)


def run_flags(model, workspace):
    return ["run", "--base-url", model.url, "--model", "m", "-C", str(workspace)]


@contextlib.contextmanager
def started(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([OARLOCK, *map(str, arguments)], text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def parse_events(text):
    return [json.loads(line) for line in text.splitlines()]


def read_until(process, kind):
    """Events from a `--mode json` process, up to and including the first of `kind`."""
    events = []
    for line in process.stdout:
        events.append(json.loads(line))
        if events[-1]["kind"] == kind:
            return events
    raise AssertionError(f"no {kind} in {events}: {process.stderr.read()}")


def unique_sleep():
    """A long `sleep` that no other process on the machine is running."""
    return f"sleep 600.{int.from_bytes(os.urandom(4))}"


def is_running(command):
    wanted = command.replace(" ", "\0").encode() + b"\0"
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if path.read_bytes() == wanted:
                return True
    return False


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def error_reply(status, message, **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw(body, status=status, headers={"retry-after-ms": "1", **headers})


def raw_reply(*deltas, finish):
    """A streamed reply with exactly these deltas and this `finish_reason`."""
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return Raw([f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices])


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def make_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def user_messages(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def assert_calls_are_paired(request):
    """As providers demand: each call is followed at once by its one result."""
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", [])]
    assert not waiting
