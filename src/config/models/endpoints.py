"""From options and settings to the one model that a session talks to."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from attrs import evolve

from ...base.errors import ConfigError
from ...core.model import Endpoint
from .. import keys
from ..options import Options
from ..settings import Settings, model_fault, url_fault
from .known_models import known_limits
from .presets import vendor_at

if TYPE_CHECKING:
    from .model_config import ModelConfig

KEY_VARIABLE = "OARLOCK_API_KEY"


def choose_endpoint(
    options: Options, settings: Settings, notices: list[str], last_resort: bool = False
) -> Endpoint | None:
    """None stands for the embedded model. May block, to run a key's command."""
    if options.base_url is not None:
        return _direct(options.base_url, options, settings)

    from .model_config import default_model

    model = options.model
    if model is None:
        model = default_model(settings, notices, last_resort)
    if model is None or model == "local":
        if options.api == "google-generative-ai":
            raise ConfigError(f"the embedded model does not speak {options.api}. Choose another.")
        return None
    if problem := model_fault(model, settings):
        raise ConfigError(problem)
    provider, _, name = model.partition("/")
    return configured(options, settings, provider, name)


def configured(
    options: Options, settings: Settings, provider: str, name: str = "", priced: bool = True
) -> Endpoint:
    """With no `name`, for the provider as a whole. Finding a price writes to the cache."""
    from .model_config import ModelConfig

    choice = ModelConfig(settings, provider, name)
    given, source = choice.fields, next(iter(choice.key_sources()), None)
    if source is None and choice.needs_key:
        raise ConfigError(f"there is no key for {provider}. Run {choice.key_remedy}.")
    if choice.lacks_address:
        raise ConfigError(f"the address of {provider} is not known. {choice.address_remedy}")
    own = _given(
        context_window=options.context_window or given.context_window,
        cost=given.price.of if given.price else None,
        output_limit=given.output_limit,
        retries=given.retries,
    )
    if name and priced and not own.keys() >= {"context_window", "cost"}:
        own = _listed(settings, choice.base_url, choice.vendor, choice.id) | own
    own = _limits(choice.vendor, choice.id) | own
    key = source.read() if source else None
    headers = _read_headers(choice)
    if source and (source.is_token or choice.preset.bearer_only):
        headers = {"authorization": f"Bearer {key}"} | headers
        key = None
    endpoint = Endpoint(
        reference=choice.reference,
        provider=provider,
        id=choice.id,
        base_url=choice.base_url,
        api=options.api or choice.api,
        key=key,
        key_source=source.place if source else f"auth.json (`oarlock auth login {provider}`)",
        headers=headers,
        max_tokens=given.max_tokens,
        temperature=given.temperature,
        extra_body=choice.extra_body,
        thinking=None if given.reasoning is False else options.thinking,
        timeout=given.timeout,
        sees_images=None if choice.inputs is None else "image" in choice.inputs,
        **own,
    )
    return with_sampling(endpoint, options)


def _read_headers(choice: ModelConfig) -> dict[str, str]:
    headers = {}
    for name, source in choice.headers().items():
        if not keys.is_header_name(name):  # It is not quoted, as it may be part of a secret.
            raise ConfigError(
                f"{source.place} has a line that is not a header. Write each as Name: value."
            )
        headers[name] = source.read()
    return headers


def with_other_id(endpoint: Endpoint, id: str, options: Options) -> Endpoint:
    """Return another model at the same `--base-url`, with its own limits where they are known."""
    limits = known_limits(vendor_at(endpoint.base_url), id)
    return evolve(
        endpoint,
        id=id,
        reference=id,
        thinking=options.thinking,
        context_window=options.context_window or limits.window or endpoint.context_window,
        output_limit=limits.output,
        cost=None,
    )


def with_sampling(endpoint: Endpoint, options: Options) -> Endpoint:
    """Apply `--temperature` and `--seed`, which override what is configured."""
    return evolve(endpoint, **_given(temperature=options.temperature, seed=options.seed))


def _direct(base_url: str, options: Options, settings: Settings) -> Endpoint:
    if problem := url_fault(base_url):
        raise ConfigError(f"--base-url: {problem}")
    if not options.model:
        raise ConfigError("--base-url needs the model's id too. Add --model ID.")
    vendor = vendor_at(base_url)
    known = _limits(vendor, options.model)
    if base_url.startswith("https"):
        known |= _listed(settings, base_url, vendor, options.model)
    return Endpoint(
        reference=options.model,
        provider="",
        id=options.model,
        base_url=base_url,
        key=keys.header_value(os.environ.get(KEY_VARIABLE, ""), KEY_VARIABLE) or None,
        key_source=KEY_VARIABLE,
        thinking=options.thinking,
        temperature=options.temperature,
        seed=options.seed,
        **known | _given(api=options.api, context_window=options.context_window),
    )


def _limits(vendor: str, id: str) -> dict[str, Any]:
    limits = known_limits(vendor, id)
    return _given(context_window=limits.window, output_limit=limits.output)


def _listed(settings: Settings, base_url: str, vendor: str, id: str) -> dict[str, Any]:
    from .prices import PriceLookup

    tariff = PriceLookup(settings.folders.cache, base_url, vendor, id)
    return _given(
        context_window=tariff.listing.window, cost=tariff.of if tariff.listing.tiers else None
    )


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
