"""This module starts and stops the child process that serves the embedded model."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import trio

from ...base.folders import private_folder
from ...base.installation import extra_command
from ...config.tables import LocalSettings
from ...core.messages import Json
from ...core.model import Endpoint, ModelError

INSTALL_HINT = f"run `{extra_command('local')}`"

_NEEDED_MODULES = ("huggingface_hub", "gguf", "numpy")
_EXIT_SECONDS = 5


def is_installed() -> bool:
    has_server = shutil.which("llama-server") or find_spec("xllamacpp")
    return bool(has_server) and all(find_spec(module) for module in _NEEDED_MODULES)


async def serve(
    cache: Path,
    settings: LocalSettings,
    window: int | None,
    notify: Callable[[str], None],
    task_status: trio.TaskStatus[Endpoint],
) -> None:
    """Serve until cancelled. The child ends when its stdin closes, so it never outlives us."""
    key = os.urandom(16).hex()
    folder = private_folder(cache / "models")
    log_path = folder / "server.log"
    request = {
        "folder": str(folder),
        "key": key,
        "window": window,
        "gguf": settings.gguf,
        "threads": settings.threads,
    }
    process = await _start_worker(log_path)
    assert process.stdin is not None and process.stdout is not None
    try:
        await process.stdin.send_all(json.dumps(request).encode() + b"\n")
        report = await _final_report(process.stdout, notify)
        if "url" not in report:
            problem = report.get("error", f"its server ended. See {log_path}")
            raise ModelError("local_model", f"the embedded model did not start: {problem}.")
        task_status.started(_endpoint(report, key, settings))
        await process.wait()
    finally:
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            await process.stdout.aclose()
            with trio.move_on_after(_EXIT_SECONDS):
                await process.wait()
            process.kill()
            await process.wait()


async def _start_worker(log_path: Path) -> trio.Process:
    with log_path.open("wb") as log:
        return await trio.lowlevel.open_process(
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is ours to handle
        )


async def _final_report(reports: trio.abc.ReceiveStream, notify: Callable[[str], None]) -> Json:
    """Pass on the child's notices. Return its first other report, or {} if it ends without one."""
    partial_line = b""
    async for data in reports:
        *lines, partial_line = (partial_line + data).split(b"\n")
        for line in lines:
            report: Json = json.loads(line)
            if "notice" not in report:
                return report
            notify(report["notice"])
    return {}


def _endpoint(report: Json, key: str, settings: LocalSettings) -> Endpoint:
    temperature = settings.temperature
    if temperature is None:
        temperature = report["temperature"]
    return Endpoint(
        provider="local",
        id=report["id"],
        base_url=report["url"],
        key=key,
        context_window=report["window"],
        max_tokens=report["window"] // 4,
        temperature=temperature,
        small=report["small"],
        sees_images=False,
    )
