"""The models on offer: what `oarlock models` prints, and what a picker shows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from attrs import frozen

from ...base.errors import ConfigError
from ..settings import Price, Settings, model_fault
from . import prices
from .known_models import known_limits
from .model_config import ModelConfig, default_model


@frozen(kw_only=True)
class ListedModel:
    """None stands for what is not known."""

    reference: str  # what `--model` takes
    provider: str
    id: str  # as the provider knows it; `reference` may have an alias
    window: int | None = None
    output_limit: int | None = None
    inputs: tuple[str, ...] | None = None
    price: Price | None = None  # for a short prompt, at this hour
    key_source: str | None = None  # None: it has no key
    ready: bool = True  # it has a key, or needs none
    default: bool = False


def list_models(settings: Settings, word: str = "", last_resort: bool = False) -> list[ListedModel]:
    """The configured models, a few of each preset, and `local`. Those that are ready come first.

    With `word`, those whose name has it, from all that have a known price too.
    Blocks for about 0.4 s the first time. Runs no key's command, and uses no network.
    """
    default = None
    with contextlib.suppress(ConfigError):  # several keys: there is no default
        default = default_model(settings, [], last_resort) or "local"
    names = dict.fromkeys((default, *references(settings, everything=bool(word))))
    models = [
        _describe(settings, reference, reference == default)
        for reference in names
        if reference
        and not model_fault(reference, settings)
        and word.casefold() in f"{reference} {_id(settings, reference)}".casefold()
    ]
    return sorted(models, key=lambda model: not model.ready)


def references(settings: Settings, everything: bool = False) -> Iterator[str]:
    yield from (reference for reference in settings.scoped_models if "*" not in reference)
    for name in settings.provider_names:
        provider = ModelConfig(settings, name)
        own = settings.providers[name].models if name in settings.providers else ()
        ids = [*own, *provider.preset.models]
        if everything:
            seen = {id.lower() for id in ids}
            listed = prices.listed_ids(*_seller(provider), settings.folders.cache)
            ids += [id.lower() for id in listed if id.lower() not in seen]
        yield from (f"{name}/{id}" for id in ids)
    yield "local"


def _seller(choice: ModelConfig) -> tuple[str, str]:
    """Return the address and the vendor. One preset's bad variable must not hide all the others."""
    try:
        return choice.base_url, choice.vendor
    except ConfigError:
        return choice.preset.base_url, choice.preset.prices


def _id(settings: Settings, reference: str) -> str:
    provider, _, name = reference.partition("/")
    model = provider in settings.providers and settings.providers[provider].models.get(name)
    return (model and model.id) or name


def _describe(settings: Settings, reference: str, default: bool) -> ListedModel:
    if reference == "local":
        return ListedModel(
            reference="local", provider="local", id="local", inputs=("text",), default=default
        )
    choice = ModelConfig.of(settings, reference)
    base_url, vendor = _seller(choice)
    listing = prices.look_up(base_url, vendor, choice.id, cache=settings.folders.cache)
    limits = known_limits(vendor, choice.id)
    source = next(iter(choice.key_sources()), None)
    return ListedModel(
        reference=reference,
        provider=choice.provider,
        id=choice.id,
        window=choice.fields.context_window or listing.window or limits.window,
        output_limit=choice.fields.output_limit or limits.output,
        inputs=choice.inputs,
        price=choice.fields.price or next((price for _, price in listing.tiers), None),
        key_source=source.label if source else None,
        ready=bool(source) or not choice.needs_key,
        default=default,
    )
