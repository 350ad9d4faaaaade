"""Starting and stopping the child that serves the embedded model."""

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
from ...config.settings import LocalSettings
from ...core.messages import Json
from ...core.model import Endpoint, ModelError

INSTALL = f"run `{extra_command('local')}`"


def is_installed() -> bool:
    has_server = shutil.which("llama-server") or find_spec("xllamacpp")
    return bool(has_server) and all(map(find_spec, ("huggingface_hub", "gguf", "numpy")))


async def serve(
    cache: Path,
    settings: LocalSettings,
    window: int | None,
    notify: Callable[[str], None],
    task_status: trio.TaskStatus[Endpoint],
) -> None:
    """Serve until cancelled. The child also ends with its stdin, so with us."""
    key = os.urandom(16).hex()
    folder = private_folder(cache / "models")
    order: Json = {"folder": str(folder), "key": key, "window": window}
    order |= {"gguf": settings.gguf, "threads": settings.threads}
    with (folder / "server.log").open("wb") as log:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is ours to handle
        )
    assert process.stdin is not None and process.stdout is not None
    try:
        await process.stdin.send_all(json.dumps(order).encode() + b"\n")
        ready = await _follow(process.stdout, notify)
        if "url" not in ready:
            problem = ready.get("error", f"its server ended. See {log.name}")
            raise ModelError("local_model", f"the embedded model did not start: {problem}.")
        task_status.started(
            Endpoint(
                provider="local",
                id=ready["id"],
                base_url=ready["url"],
                key=key,
                context_window=ready["window"],
                max_tokens=ready["window"] // 4,
                temperature=ready["temperature"]
                if settings.temperature is None
                else settings.temperature,
                small=ready["small"],
                sees_images=False,
            )
        )
        await process.wait()
    finally:
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            await process.stdout.aclose()
            with trio.move_on_after(5):
                await process.wait()
            process.kill()
            await process.wait()


async def _follow(reports: trio.abc.ReceiveStream, notify: Callable[[str], None]) -> Json:
    held = b""
    async for data in reports:
        *lines, held = (held + data).split(b"\n")
        for report in map(json.loads, lines):
            if "notice" not in report:
                return dict(report)
            notify(report["notice"])
    return {}
