"""This module lists the models on offer, for `oarlock models` and for the model picker."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from ...base.errors import ConfigError
from ..settings import Settings, model_problem
from ..tables import Price
from . import prices
from .known_models import known_limits
from .model_config import ModelConfig, default_model


@frozen(kw_only=True)
class ListedModel:
    """This is one row of the list. None stands for what is not known."""

    reference: str  # what `--model` takes
    provider: str
    id: str  # as the provider knows it; `reference` may have an alias
    window: int | None = None
    output_limit: int | None = None
    inputs: tuple[str, ...] | None = None
    price: Price | None = None  # for a short prompt, at this hour
    key_source: str | None = None  # None if it has no key
    ready: bool = True  # it has a key, or needs none
    default: bool = False


def list_models(settings: Settings, word: str = "", last_resort: bool = False) -> list[ListedModel]:
    """Return the configured models, a few of each preset, and `local`. Ready ones come first.

    With `word`, return the models whose name has it, and search the price list too. This blocks
    for about 0.4 s the first time. It runs no key's command, and uses no network.
    """
    default = _default_reference(settings, last_resort)
    candidates = list(references(settings, everything=bool(word)))
    if default:
        candidates.insert(0, default)
    models = []
    for reference in dict.fromkeys(candidates):
        if not model_problem(reference, settings) and _has_word(settings, reference, word):
            models.append(_describe(settings, reference, is_default=reference == default))
    return sorted(models, key=lambda model: not model.ready)


def references(settings: Settings, everything: bool = False) -> Iterator[str]:
    """Yield what `--model` could take. `everything` adds the models of the price list."""
    for reference in settings.scoped_models:
        if "*" not in reference:
            yield reference
    for provider in settings.provider_names:
        for id in _ids_of(ModelConfig(settings, provider), everything):
            yield f"{provider}/{id}"
    yield "local"


def _default_reference(settings: Settings, last_resort: bool) -> str | None:
    try:
        return default_model(settings, [], last_resort) or "local"
    except ConfigError:  # with keys for several providers, there is no default
        return None


def _ids_of(config: ModelConfig, everything: bool) -> list[str]:
    settings = config.settings
    ids: list[str] = []
    if config.provider in settings.providers:
        ids += settings.providers[config.provider].models
    ids += config.preset.models
    if everything:
        base_url, vendor = _address_and_vendor(config)
        seen = {id.lower() for id in ids}
        listed = prices.listed_ids(base_url, vendor, settings.folders.cache)
        ids += [id.lower() for id in listed if id.lower() not in seen]
    return ids


def _address_and_vendor(config: ModelConfig) -> tuple[str, str]:
    try:
        return config.base_url, config.vendor
    except ConfigError:  # one preset's bad variable must not hide all the other models
        return config.preset.base_url, config.preset.prices


def _has_word(settings: Settings, reference: str, word: str) -> bool:
    """Say whether `word` is in the reference, or in the id that it is an alias of."""
    id = ModelConfig.of(settings, reference).id
    return word.casefold() in f"{reference} {id}".casefold()


def _describe(settings: Settings, reference: str, is_default: bool) -> ListedModel:
    if reference == "local":
        return ListedModel(
            reference="local", provider="local", id="local", inputs=("text",), default=is_default
        )
    config = ModelConfig.of(settings, reference)
    base_url, vendor = _address_and_vendor(config)
    listing = prices.look_up(base_url, vendor, config.id, cache=settings.folders.cache)
    limits = known_limits(vendor, config.id)
    key_source = config.key_source()
    return ListedModel(
        reference=reference,
        provider=config.provider,
        id=config.id,
        window=config.fields.context_window or listing.window or limits.window,
        output_limit=config.fields.output_limit or limits.output,
        inputs=config.inputs,
        price=config.fields.price or listing.base_price,
        key_source=key_source.label if key_source else None,
        ready=key_source is not None or not config.needs_key,
        default=is_default,
    )
