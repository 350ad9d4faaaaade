"""This is the child process that fetches and serves the embedded model.

It reads one line of JSON on stdin, which server.py writes. It answers with lines of JSON on stdout:
any number of notices, and then either the server's address or an error. It ends when stdin closes.
"""

from __future__ import annotations

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from .fetch import PREFERRED, FetchError, ModelCandidate, fetch

_HOST = "127.0.0.1"
_LOAD_SECONDS = 600
_PROBE_SECONDS = 5
_POLL_SECONDS = 0.1
_MAX_DEFAULT_THREADS = 8


class ServerOptions(NamedTuple):
    """These are what llama.cpp is started with, as a program or as a library."""

    gguf: Path
    port: int
    key: str
    window: int
    threads: int
    template: Path | None


def main() -> None:
    # llama.cpp prints to stdout, so that goes to the log, and the reports keep the pipe.
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_stdin).start()
    try:
        _serve(request, reports)
    except FetchError as error:
        _report(reports, error=str(error))
    except Exception as error:
        _report(reports, error=f"{error}. See {request['folder']}/server.log")


def _serve(request: dict[str, Any], reports: TextIO) -> None:
    model, gguf = _find_model(request, reports)
    template = None
    if model.small:
        template = Path(__file__).with_name("smollm2.jinja")
    options = ServerOptions(
        gguf=gguf,
        port=_free_port(),
        key=request["key"],
        window=request["window"] or model.window,
        threads=request["threads"] or min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS),
        template=template,
    )
    _report(reports, notice=f"Loading {gguf.stem}.")
    program = shutil.which("llama-server")
    server = _start_program(program, options) if program else _start_library(options)
    _wait_until_healthy(options.port, server)
    _report(
        reports,
        url=f"http://{_HOST}:{options.port}/v1",
        id=gguf.stem,
        window=options.window,
        temperature=model.temperature,
        small=model.small,
    )
    threading.Event().wait()  # `server` must stay referenced until the process is killed


def _find_model(request: dict[str, Any], reports: TextIO) -> tuple[ModelCandidate, Path]:
    """Return the model and its file. The user's own file gets the preferred model's settings."""
    if not request["gguf"]:
        return fetch(Path(request["folder"]), lambda text: _report(reports, notice=text))
    gguf = Path(request["gguf"]).expanduser()
    if not gguf.is_file():
        raise FetchError(f"{gguf} is not a file. Correct [local] gguf in config.toml")
    return PREFERRED, gguf


def _report(reports: TextIO, **fields: object) -> None:
    print(json.dumps(fields), file=reports)


def _end_with_stdin() -> None:
    sys.stdin.read()
    os.killpg(0, signal.SIGKILL)  # this process leads its own group, and has nothing to save


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _start_program(program: str, options: ServerOptions) -> object:
    argv = [program, "--model", str(options.gguf), "--host", _HOST, "--port", str(options.port)]
    argv += ["--ctx-size", str(options.window), "--threads", str(options.threads), "--jinja"]
    if options.template:
        argv += ["--chat-template-file", str(options.template)]
    environment = os.environ | {"LLAMA_API_KEY": options.key}  # any user can read arguments
    return subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=environment)


def _start_library(options: ServerOptions) -> object:
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path = str(options.gguf)
    settings.hostnames = [_HOST]
    settings.port = options.port
    settings.api_keys = [options.key]
    settings.n_ctx = options.window
    settings.cpuparams.n_threads = options.threads
    settings.cpuparams_batch.n_threads = options.threads
    if options.template:
        settings.chat_template = options.template.read_text()
    return xllamacpp.Server(settings)


def _wait_until_healthy(port: int, server: object) -> None:
    deadline = time.monotonic() + _LOAD_SECONDS
    while time.monotonic() < deadline:
        if isinstance(server, subprocess.Popen) and server.poll() is not None:
            raise RuntimeError(f"llama-server exited with status {server.returncode}")
        if _is_healthy(port):
            return
        time.sleep(_POLL_SECONDS)
    raise RuntimeError(f"the model did not load in {_LOAD_SECONDS} s")


def _is_healthy(port: int) -> bool:
    probe = http.client.HTTPConnection(_HOST, port, timeout=_PROBE_SECONDS)
    with suppress(OSError), closing(probe):
        probe.request("GET", "/health")
        return probe.getresponse().status == http.HTTPStatus.OK
    return False


if __name__ == "__main__":
    main()
