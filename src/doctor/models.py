"""Doctor uses this module to compare the configured models with their providers' live lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..base.errors import ConfigError
from ..base.text import one_line
from ..config.models.endpoints import configured
from ..config.models.model_config import ModelConfig
from ..config.options import Options
from ..config.settings import Settings, model_fault
from ..core.model import ModelError
from ..providers.listing import address, alternatives, is_listed, offered_models
from .findings import Finding, edit, ok, warning


def other_models(settings: Settings, default: str | None) -> Iterator[Finding]:
    """Check each model that has a table or is in `scoped_models`, except the default one.

    A run may never use these, so what is wrong with them is only a warning.
    """
    by_endpoint: dict[object, list[ModelConfig]] = {}
    for reference in _configured_references(settings):
        choice = ModelConfig.of(settings, reference)
        if reference != default and choice.preset.lists_models:
            own = choice.fields
            endpoint = (choice.provider, own.base_url, own.api, own.api_key)
            by_endpoint.setdefault(endpoint, []).append(choice)
    for choices in by_endpoint.values():
        yield from _compare_with_list(choices)


def _configured_references(settings: Settings) -> list[str]:
    references = [
        f"{name}/{model}"
        for name, provider in settings.providers.items()
        for model in provider.models
    ]
    for reference in settings.scoped_models:
        if "/" in reference and "*" not in reference and not model_fault(reference, settings):
            references.append(reference)
    return list(dict.fromkeys(references))


def _compare_with_list(choices: Sequence[ModelConfig]) -> Iterator[Finding]:
    """All of `choices` share one endpoint, so it is asked once."""
    first = choices[0]
    try:
        endpoint = configured(Options(), first.settings, first.provider, first.name, priced=False)
        listed = [model.id for model in offered_models(endpoint)]
    except (ConfigError, ModelError) as error:
        text = f"the models of {first.provider} were not checked: {error}"
        yield warning("configuration", text, _edit_command(first))
        return
    where = address(endpoint.base_url)
    missing = [choice for choice in choices if not is_listed(choice.id, listed)]
    for choice in missing:
        text = f"{one_line(choice.reference, 200)}: {not_listed(where, choice.id, listed)}"
        yield warning("configuration", text, _edit_command(choice))
    if not missing:
        yield ok(f"{first.provider}: {where} lists the other models that are configured")


def not_listed(where: str, id: str, listed: Sequence[str]) -> str:
    return f"{where} answers, but does not list {id}. {alternatives(id, listed)}".rstrip()


def _edit_command(choice: ModelConfig) -> str:
    settings = choice.settings
    provider = settings.providers.get(choice.provider)
    if provider and choice.name in provider.models:
        return edit(settings.file_of("providers", choice.provider, "models", choice.name).path)
    return edit(settings.file_of("scoped_models").path)
