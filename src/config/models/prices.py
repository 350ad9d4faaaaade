"""This module looks up what a model costs, and how much it reads, in the price list.

Loading the list takes a third of a second, so each answer is cached until the list or the price
changes. Nothing here uses the network.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import astuple, evolve, frozen

from ...base.errors import StoreError
from ...base.files import write_atomically
from ...core.messages import Tokens
from ..settings import Price
from . import price_list
from .known_models import known_prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_OTHER_FEES = {"requests_kcount", "output_reasoning_mtok"}  # which Tokens cannot tell


@frozen
class PriceListing:
    window: int | None = None
    tiers: tuple[tuple[int, Price], ...] = ()  # each for prompts longer than that; () if unknown
    until: float = math.inf  # when the price next changes

    def of(self, tokens: Tokens) -> float:
        above = [price for start, price in self.tiers if tokens.prompt > start]
        return (above[-1] if above else self.tiers[0][1]).of(tokens)


class PriceLookup:
    """One model's listing, kept up to date: some prices change with the hour."""

    def __init__(self, cache: Path, base_url: str, vendor: str, id: str) -> None:
        self._model = base_url, vendor, id
        self._cache = cache
        self.listing = self._find() if _may_be_listed(base_url, vendor) else PriceListing()

    def of(self, tokens: Tokens) -> float:
        if time.time() >= self.listing.until and (fresh := self._find()).tiers:
            self.listing = fresh
        return self.listing.of(tokens)

    def _find(self) -> PriceListing:
        # Our own prices stay out of the cache, so that an upgrade of Oarlock replaces them.
        return _with_known_prices(self._cached_listing(), *self._model)

    def _cached_listing(self) -> PriceListing:
        key = ascii((self._model, price_list.edition(self._cache)))
        path = self._cache / "prices" / hashlib.sha256(key.encode()).hexdigest()[:32]
        with contextlib.suppress(OSError, ValueError, TypeError):
            window, tiers, until = json.loads(path.read_bytes())
            if time.time() < until:
                return PriceListing(window, tuple((n, Price(*rates)) for n, rates in tiers), until)
        listing = _from_list(*self._model, when=None, cache=self._cache)
        with contextlib.suppress(StoreError):
            write_atomically(path, json.dumps(listing, default=astuple).encode())
        return listing


def look_up(
    base_url: str, vendor: str, id: str, when: datetime | None = None, cache: Path | None = None
) -> PriceListing:
    """`vendor` is an id in genai-prices, for an address that it does not know."""
    return _with_known_prices(_from_list(base_url, vendor, id, when, cache), base_url, vendor, id)


def _with_known_prices(listing: PriceListing, base_url: str, vendor: str, id: str) -> PriceListing:
    return evolve(listing, tiers=listing.tiers or known_prices(base_url, vendor, id))


def _from_list(
    base_url: str, vendor: str, id: str, when: datetime | None, cache: Path | None
) -> PriceListing:
    provider = _provider(base_url, vendor, cache)
    if provider is None:
        return PriceListing()
    # The list gives some resellers, such as Azure, the prices of each model's maker.
    model = provider.find_model(id, all_providers=price_list.load(cache).providers)
    if model is None:
        return PriceListing()
    when = when or datetime.now(UTC)
    changes = [moment.timestamp() for moment in _changes(model, when) if moment > when]
    tiers = tuple(_tiers(model.get_prices(when)))
    return PriceListing(model.context_window, tiers, min(changes, default=math.inf))


def listed_ids(base_url: str, vendor: str, cache: Path | None = None) -> list[str]:
    provider = _provider(base_url, vendor, cache)
    if provider is None:
        return []
    ids = [model.id for model in provider.models if not model.deprecated]
    # Google's list has other makers' models too, which only Vertex serves.
    return [id for id in ids if provider.id != "google" or id.startswith("gem")]


def _may_be_listed(base_url: str, vendor: str) -> bool:
    return bool(vendor) or base_url.startswith("https:")


def _provider(base_url: str, vendor: str, cache: Path | None) -> Provider | None:
    if not _may_be_listed(base_url, vendor):
        return None
    for id, url in ((None, base_url), (vendor or None, None)):
        with contextlib.suppress(LookupError):
            return price_list.load(cache).find_provider(None, id, url)
    return None


def _tiers(prices: ModelPrice) -> Iterator[tuple[int, Price]]:
    charged = {name for name, rate in vars(prices).items() if rate is not None}
    if charged & _OTHER_FEES or (charged and "input_mtok" not in charged):
        return
    rates = [getattr(prices, name) for name in _RATES]
    starts = {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    for start in sorted({0, *starts}):
        input, output, cached, written = (_rate_above(start, rate) for rate in rates)
        yield start, Price(input or 0.0, output or 0.0, cached, written)


def _rate_above(start: int, rate: Any) -> float | None:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)


def _changes(model: ModelInfo, when: datetime) -> Iterator[datetime]:
    from genai_prices.types import StartDateConstraint, TimeOfDateConstraint

    for conditional in model.prices if isinstance(model.prices, list) else ():
        match conditional.constraint:
            case StartDateConstraint(start_date=day):
                yield datetime(day.year, day.month, day.day, tzinfo=UTC)
            case TimeOfDateConstraint(start_time=start, end_time=end):
                for days in (-1, 0, 1, 2):  # the hours may be those of another time zone
                    for hour in (start, end):
                        day = when.date() + timedelta(days)
                        yield datetime.combine(day, hour, hour.tzinfo or UTC)
