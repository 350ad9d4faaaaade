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
from ..tables import Price
from . import price_list
from .known_models import Tiers, known_prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# `Tokens` does not count what these are charged for, so a model that has them gets no price.
_OTHER_FEES = {"requests_kcount", "output_reasoning_mtok"}


@frozen
class PriceListing:
    """This is what the price list says about one model."""

    window: int | None = None
    tiers: Tiers = ()  # is empty if the price is not known
    until: float = math.inf  # when the price next changes

    @property
    def base_price(self) -> Price | None:
        """Return the price of a short prompt, if it is known."""
        if not self.tiers:
            return None
        _, price = self.tiers[0]
        return price

    def of(self, tokens: Tokens) -> float:
        """Return what `tokens` cost in US dollars, at the highest tier that the prompt reaches."""
        _, price = self.tiers[0]
        for start, tier_price in self.tiers:
            if tokens.prompt > start:
                price = tier_price
        return price.of(tokens)


class PriceLookup:
    """This keeps one model's listing up to date, since some prices change with the hour."""

    def __init__(self, cache: Path, base_url: str, vendor: str, id: str) -> None:
        self._model = (base_url, vendor, id)
        self._cache = cache
        self.listing = PriceListing()
        if _may_be_listed(base_url, vendor):
            self.listing = self._find()

    def of(self, tokens: Tokens) -> float:
        """Return what `tokens` cost now, in US dollars."""
        if time.time() >= self.listing.until:
            fresh = self._find()
            if fresh.tiers:
                self.listing = fresh
        return self.listing.of(tokens)

    def _find(self) -> PriceListing:
        # Our own prices stay out of the cache, so that an upgrade of Oarlock replaces them.
        return _with_known_prices(self._cached_listing(), *self._model)

    def _cached_listing(self) -> PriceListing:
        key = ascii((self._model, price_list.edition(self._cache)))
        path = self._cache / "prices" / hashlib.sha256(key.encode()).hexdigest()[:32]
        with contextlib.suppress(OSError, ValueError, TypeError):
            window, stored_tiers, until = json.loads(path.read_bytes())
            if time.time() < until:
                tiers = tuple((start, Price(*rates)) for start, rates in stored_tiers)
                return PriceListing(window, tiers, until)
        listing = _from_list(*self._model, when=None, cache=self._cache)
        with contextlib.suppress(StoreError):
            write_atomically(path, json.dumps(listing, default=astuple).encode())
        return listing


def look_up(
    base_url: str, vendor: str, id: str, when: datetime | None = None, cache: Path | None = None
) -> PriceListing:
    """Return a model's listing. `vendor` names its seller if the list does not know `base_url`."""
    listing = _from_list(base_url, vendor, id, when, cache)
    return _with_known_prices(listing, base_url, vendor, id)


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
    changes = [moment.timestamp() for moment in _price_changes(model, when) if moment > when]
    tiers = tuple(_tiers(model.get_prices(when)))
    return PriceListing(model.context_window, tiers, min(changes, default=math.inf))


def listed_ids(base_url: str, vendor: str, cache: Path | None = None) -> list[str]:
    provider = _provider(base_url, vendor, cache)
    if provider is None:
        return []
    ids = [model.id for model in provider.models if not model.deprecated]
    if provider.id == "google":  # its list has other makers' models too, which only Vertex serves
        return [id for id in ids if id.startswith("gem")]
    return ids


def _may_be_listed(base_url: str, vendor: str) -> bool:
    return bool(vendor) or base_url.startswith("https:")


def _provider(base_url: str, vendor: str, cache: Path | None) -> Provider | None:
    if not _may_be_listed(base_url, vendor):
        return None
    snapshot = price_list.load(cache)
    with contextlib.suppress(LookupError):
        return snapshot.find_provider(model_ref=None, provider_id=None, provider_api_url=base_url)
    with contextlib.suppress(LookupError):
        return snapshot.find_provider(
            model_ref=None, provider_id=vendor or None, provider_api_url=None
        )
    return None


def _tiers(prices: ModelPrice) -> Iterator[tuple[int, Price]]:
    """Yield a `Price` for each length of prompt at which any of the rates changes."""
    charged = {name for name, rate in vars(prices).items() if rate is not None}
    is_free = not charged
    if charged & _OTHER_FEES or not (is_free or "input_mtok" in charged):
        return
    rates = [getattr(prices, name) for name in _RATES]
    starts = {0}
    for rate in rates:
        starts.update(tier.start for tier in getattr(rate, "tiers", ()))
    for start in sorted(starts):
        input, output, cached, cache_write = (_rate_above(start, rate) for rate in rates)
        yield start, Price(input or 0.0, output or 0.0, cached, cache_write)


def _rate_above(start: int, rate: Any) -> float | None:
    """Return a rate, which may have tiers, for a prompt of more than `start` tokens."""
    if rate is None:
        return None
    if not hasattr(rate, "tiers"):
        return float(rate)
    price = rate.base
    for tier in rate.tiers:
        if tier.start <= start:
            price = tier.price
    return float(price)


def _price_changes(model: ModelInfo, when: datetime) -> Iterator[datetime]:
    """Yield the moments at which the price changes. Daily ones are given only around `when`."""
    from genai_prices.types import StartDateConstraint, TimeOfDateConstraint

    if not isinstance(model.prices, list):
        return
    for conditional in model.prices:
        match conditional.constraint:
            case StartDateConstraint(start_date=day):
                yield datetime(day.year, day.month, day.day, tzinfo=UTC)
            case TimeOfDateConstraint(start_time=start, end_time=end):
                for days in (-1, 0, 1, 2):  # the hours may be those of another time zone
                    day = when.date() + timedelta(days)
                    for hour in (start, end):
                        yield datetime.combine(day, hour, hour.tzinfo or UTC)
