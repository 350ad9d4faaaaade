"""This module downloads the newest price list, for `oarlock models --refresh`."""

from __future__ import annotations

from http import HTTPStatus
from pathlib import Path

from ..base.errors import OarlockError
from ..config.models import price_list
from ..core.model import ModelError
from .listing import download

_REMEDY = "The old prices stay. Check your connection, or try again later."


def download_prices(url: str, cache_folder: Path) -> int:
    """Store the list at `url` in the cache, and return how many models it has."""
    try:
        status, body = download(url, {})
    except ModelError as error:
        raise OarlockError(f"cannot download {url} ({error.kind} error). {_REMEDY}") from None
    if status != HTTPStatus.OK:
        raise OarlockError(f"{url} answered {status}. {_REMEDY}")
    return price_list.store(cache_folder, body)
