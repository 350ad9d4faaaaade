"""A loopback server that keeps each request whole: its path, headers and body."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from oarlock.core.model import Endpoint
from oarlock.providers.registry import open_model
from oarlock.testing import Raw


@contextlib.contextmanager
def recording(answer, tls=None):
    """`answer` is a list of Raw, or a function from a request to one."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": [{"id": id} for id in server.listed]}).encode())

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
            if "json" in self.headers["content-type"]:
                request.json = json.loads(body.decode())
            requests.append(request)
            raw = answer(request) if callable(answer) else answer[len(requests) - 1]
            self.send_response(raw.status)
            kind = "text/event-stream" if raw.status == 200 else "application/json"
            for name, value in {"content-type": kind, **raw.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(raw.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", requests
        server.listed = []  # the ids of its models
        threading.Thread(target=server.serve_forever, args=[0.002]).start()
        try:
            yield server
        finally:
            server.shutdown()


def as_json(value, status=200):
    headers = {"content-type": "application/json"}
    return Raw(json.dumps(value).encode(), status=status, headers=headers)


class Heard:
    def __init__(self):
        self.texts, self.thoughts, self.notices = [], [], []
        self.text, self.thinking = self.texts.append, self.thoughts.append
        self.notice = self.notices.append
        self.pieces_of_arguments = []
        self.arguments = self.pieces_of_arguments.append


def endpoint_for(api, **fields):
    usual = {"provider": "p", "id": "m", "base_url": "http://model.test/v1"}
    return Endpoint(api=api, **usual | fields)


@contextlib.asynccontextmanager
async def open_recorded(api, answer, **fields):
    """A model of `api` in front of a recording server. `ask` keeps what is heard in `heard`."""
    with recording(answer) as server:
        endpoint = endpoint_for(api, **{"base_url": f"{server.url}/v1"} | fields)
        async with contextlib.aclosing(open_model(endpoint)) as model:
            server.heard = Heard()
            server.ask = lambda request: model.generate(request, server.heard)
            yield server
