"""Getting a GGUF file: from the cache, else the best one that the hub will give."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import ConfigError
from ...base.proxy import prepare_library
from ...base.text import human_size, one_line

Notify = Callable[[str], None]

_PROGRESS_SECONDS = 2


class ModelCandidate(NamedTuple):
    repository: str
    files: tuple[str, ...]
    window: int
    temperature: float
    small: bool = False

    @property
    def id(self) -> str:
        return self.repository.partition("/")[2].removesuffix("-GGUF")


PREFERRED = ModelCandidate("Qwen/Qwen3-4B-GGUF", ("Qwen3-4B-Q4_K_M.gguf",), 32_768, 0.6)
FALLBACK = ModelCandidate(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    ("config.json", "tokenizer.json", "model.safetensors"),
    8192,
    0.0,
    small=True,
)


class FetchError(Exception):
    """The text names the cause and the remedy."""


def fetch(folder: Path, notify: Notify) -> tuple[ModelCandidate, Path]:
    with (folder / "fetch.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            notify("Waiting for another Oarlock, which is fetching the embedded model.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        for choice in (PREFERRED, FALLBACK):
            if (path := folder / f"{choice.id}.gguf").exists():
                return choice, path
        return _download_best(folder, notify)


def _download_best(folder: Path, notify: Notify) -> tuple[ModelCandidate, Path]:
    from huggingface_hub.constants import ENDPOINT
    from huggingface_hub.errors import HfHubHTTPError

    try:
        prepare_library(ENDPOINT)
    except ConfigError as error:
        raise FetchError(str(error).rstrip(".")) from None
    try:
        try:
            return PREFERRED, _download(PREFERRED, folder, notify)
        except HfHubHTTPError as error:
            if (status := error.response.status_code) not in (401, 403, 404):
                raise
        notify(
            f"The hub refused {PREFERRED.repository} (HTTP {status}). Taking {FALLBACK.id}, which "
            "is much weaker: it gets four tools and a short prompt."
        )
        return FALLBACK, _download(FALLBACK, folder, notify)
    except Exception as error:  # the hub's client raises its HTTP library's errors as they come
        raise FetchError(
            f"the download failed ({one_line(str(error))}). Check the network and the disk, "
            "or set [local] gguf in config.toml to a file that you have"
        ) from error


def _download(choice: ModelCandidate, folder: Path, notify: Notify) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    urls = (hf_hub_url(choice.repository, name) for name in choice.files)
    size = sum(get_hf_file_metadata(url).size or 0 for url in urls)
    notify(f"Downloading {choice.repository} ({human_size(size)}), once, into {folder}.")
    staging = folder / f"{choice.id}.download"
    for name in choice.files:
        hf_hub_download(choice.repository, name, local_dir=staging, tqdm_class=_progress(notify))
    result = staging / choice.files[0]
    if result.suffix != ".gguf":
        from .convert import convert

        notify(f"Converting {choice.id} to GGUF; this takes about half a minute.")
        convert(staging, result := staging / "converted.gguf")
    os.replace(result, path := folder / f"{choice.id}.gguf")
    shutil.rmtree(staging)
    return path


def _progress(notify: Notify) -> Any:
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[misc]
        shown = time.monotonic()

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **options | {"disable": False})

        def display(self, *_: object, **__: object) -> None:
            if self.total and time.monotonic() - self.shown >= _PROGRESS_SECONDS:
                self.shown = time.monotonic()
                notify(f"  {self.n / self.total:4.0%} of {human_size(self.total)}")

    return Progress
