"""These helpers run a command inside the test's process, and serve canned HTTP answers."""

import contextlib
import gc
import json
import os
import socket
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from oarlock.base.errors import OarlockError
from oarlock.cli import load_app
from oarlock.cli.output.console import report_error
from oarlock.cli.parsing import invoke


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(name, *arguments, input=b""):
    """Run a command as `support.cli` does, but without the cost of a new process."""
    with _temporary_streams(input) as (stdout, stderr):
        try:
            status = invoke(load_app(name), name, [str(word) for word in arguments])
        except OarlockError as error:
            status = report_error(error)
        finally:
            gc.unfreeze()  # a command that starts an agent freezes all objects, pytest's too
        return Done(status, _content(stdout), _content(stderr))


@contextlib.contextmanager
def _temporary_streams(input):
    """Put temporary files in place of the three standard streams. Yield stdout and stderr."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        stdin, stdout, stderr = files
        os.pwrite(stdin.fileno(), input, 0)
        for descriptor, file in enumerate(files):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
        stack.callback(setattr, sys, "stdin", sys.stdin)
        sys.stdin = stdin
        yield stdout, stderr


def _content(file):
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode()


class Seen(NamedTuple):
    path: str
    headers: dict


@contextlib.contextmanager
def serving(*answers):
    """Serve HTTP. Each answer is a body, or (status, body, headers). The last one repeats."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = answers[min(len(seen), len(answers) - 1)]
            seen.append(Seen(self.path, {k.lower(): v for k, v in self.headers.items()}))
            if not isinstance(answer, tuple):
                answer = (200, answer, {})
            status, body, headers = answer
            if not isinstance(body, bytes):
                body = json.dumps(body).encode()
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen = seen
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.005})
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def refusing():
    """Yield the URL of a port that is ours, and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def listing(*ids):
    """Return a provider's list of models."""
    return {"object": "list", "data": [{"id": id, "object": "model"} for id in ids]}


def tree(folder):
    """Return the content of each file under `folder`, and False for each other entry."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
