"""This module finds the price list: the one in genai-prices, or one that the user has downloaded.

A download notes which version of genai-prices was installed. An upgrade may bring a newer list, so
the download is ignored from then on.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import OarlockError
from ...base.files import write_atomically

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

_FILE_NAME = "price-list.json"
_PARSE_ERRORS = (ValueError, TypeError, KeyError, RecursionError)


def download_url() -> str:
    from genai_prices import update_prices

    return update_prices.DEFAULT_UPDATE_URL


def store(cache: Path, download: bytes) -> int:
    """Keep a downloaded list, and return how many models it has. Raises OarlockError."""
    try:
        providers = json.loads(download)
        if isinstance(providers, dict):  # the newer format also defines its units
            providers = providers["providers"]
        models = sum(len(provider.models) for provider in _parse(providers).providers)
    except _PARSE_ERRORS:
        models = 0
    if not models:
        raise OarlockError(
            "the download is not a price list that genai-prices can read, so the old one stays. "
            "Try again later, or upgrade that package."
        )
    content = {"package_version": _package_version(), "providers": providers}
    write_atomically(cache / _FILE_NAME, json.dumps(content).encode())
    return models


def load(cache: Path | None) -> DataSnapshot:
    """Return the list that was downloaded into `cache`, or else the package's own."""
    from genai_prices.data_snapshot import get_snapshot

    if cache is not None:
        downloaded = _downloaded(cache, edition(cache))
        if downloaded is not None:
            return downloaded
    return get_snapshot()


def edition(cache: Path) -> tuple[object, ...]:
    """Return a value that changes with either list, without importing genai-prices."""
    spec = find_spec("genai_prices")
    assert spec is not None and spec.origin is not None
    download = None
    with contextlib.suppress(OSError):
        status = os.stat(cache / _FILE_NAME)
        download = (status.st_ino, status.st_ctime_ns)
    return spec.origin, os.stat(spec.origin).st_ctime_ns, download


@functools.lru_cache(maxsize=1)
def _downloaded(cache: Path, edition: object) -> DataSnapshot | None:
    """Read the downloaded list. `edition` only serves as the key of the cached result."""
    with contextlib.suppress(OSError, *_PARSE_ERRORS):
        content = json.loads((cache / _FILE_NAME).read_bytes())
        if content["package_version"] == _package_version():
            return _parse(content["providers"])
    return None


def _parse(providers: Any) -> DataSnapshot:
    # The package's public updater cannot read a file: it downloads anew in every process.
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import _providers_from_raw

    # Extractors read replies, which we do ourselves, and a newer list's may cause warnings.
    providers = [provider | {"extractors": None} for provider in providers]
    return DataSnapshot(_providers_from_raw(providers), from_auto_update=True)


def _package_version() -> str:
    from importlib.metadata import version

    return version("genai-prices")
