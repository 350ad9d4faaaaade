"""For the set-up commands: running one in this process, and a server that lists models."""

import contextlib
import json
import os
import socket
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from typing import NamedTuple

from oarlock.base.errors import OarlockError
from oarlock.cli import COMMANDS
from oarlock.cli.output.console import complain, exit_status
from oarlock.cli.parsing import invoke


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(name, *arguments, input=b""):
    """As `support.cli`, without the cost of a process."""
    app = import_module(f"oarlock.cli.commands.{COMMANDS[name][0]}").app
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        os.pwrite(streams[0].fileno(), input, 0)
        for number, stream in enumerate(streams):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(stream.fileno(), number)
        stack.callback(setattr, sys, "stdin", sys.stdin)
        sys.stdin = streams[0]
        try:
            status = invoke(app, name, [*map(str, arguments)])
        except OarlockError as error:
            complain(str(error))
            status = exit_status(error)
        return Done(status, *(os.pread(s.fileno(), 1 << 24, 0).decode() for s in streams[1:]))


class Seen(NamedTuple):
    path: str
    headers: dict


@contextlib.contextmanager
def serving(*answers):
    """Each answer is a body, or (status, body, headers). The last one repeats."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = answers[min(len(seen), len(answers) - 1)]
            seen.append(Seen(self.path, {k.lower(): v for k, v in self.headers.items()}))
            status, body, headers = answer if isinstance(answer, tuple) else (200, answer, {})
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", seen
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def refusing():
    """The URL of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def listing(*ids):
    return {"object": "list", "data": [{"id": id, "object": "model"} for id in ids]}


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
