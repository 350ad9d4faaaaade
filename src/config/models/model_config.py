"""What the layers and the presets say about one model, and where its key is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from attrs import fields

from ...base.errors import ConfigError
from .. import keys
from ..auth import stored_key, stored_keys
from ..layers import merge
from ..settings import Fields, ModelSettings, ProviderSettings, Settings
from .environment import preset_headers, preset_url
from .presets import PRESETS, SERVICES, vendor_at


class ModelConfig:
    """Making one runs no command. With no `name`, it is about the provider as a whole."""

    def __init__(self, settings: Settings, provider: str, name: str = "") -> None:
        self.settings, self.provider, self.name = settings, provider, name
        self.reference = f"{provider}/{name}"
        self.preset = settings.preset(provider)
        own = settings.providers.get(provider, ProviderSettings())
        self.id = own.models.get(name, ModelSettings()).id or name
        # The last one wins: the provider, the model, and an alias of that model.
        self._tables: dict[tuple[str, ...], Fields] = {("providers", provider): own}
        for model in (self.id, name):
            if model in own.models:
                self._tables["providers", provider, "models", model] = own.models[model]
        self.fields = Fields(
            **{
                field.name: value
                for table in self._tables.values()
                for field in fields(Fields)
                if (value := getattr(table, field.name)) is not None
            }
        )

    @classmethod
    def of(cls, settings: Settings, reference: str) -> ModelConfig:
        return cls(settings, *reference.split("/", 1))

    @property
    def api(self) -> str:
        return self.fields.api or self.preset.api

    @property
    def base_url(self) -> str:
        return self.fields.base_url or preset_url(self.preset)

    @property
    def vendor(self) -> str:
        return self.preset.prices or vendor_at(self.base_url)

    @property
    def lacks_address(self) -> bool:
        return bool(self.preset.placeholder) and self.base_url == self.preset.base_url

    @property
    def address_variable(self) -> str:
        """The variable that completes the address of a preset that has a placeholder."""
        return next(iter(self.preset.region_variables), self.preset.url_variable)

    @property
    def address_remedy(self) -> str:
        return f"Set {self.address_variable}, to complete {self.preset.base_url}."

    @property
    def inputs(self) -> tuple[str, ...] | None:
        known = self.preset.multimodal and self.id in self.preset.models
        return ("text", "image") if known and self.fields.input is None else self.fields.input

    @property
    def extra_body(self) -> dict[str, Any]:
        """A model's `extra_body` is merged into its provider's, key by key."""
        body: dict[str, Any] = {}
        for table in self._tables.values():
            body = merge(body, table.extra_body)
        return body

    @property
    def needs_key(self) -> bool:
        """At another address there may be a gateway that has the key."""
        if self.fields.base_url or self._configured_headers() or self._has_key_in_headers():
            return False
        if self.headers() and os.environ.get(self.preset.url_variable):
            return False
        return self.preset.is_hosted

    @property
    def key_remedy(self) -> str:
        export = "".join(f", or set {variable}" for variable in self.preset.variables[:1])
        return f"`oarlock auth login {self.provider}`{export}"

    def key_sources(self) -> list[KeySource]:
        """Each place that has a key. The first one counts."""
        configured = [
            self._source((*key, "api_key"), table.api_key)
            for key, table in reversed(self._tables.items())
            if table.api_key
        ]
        # A model's own key comes before all of its provider's: it may be for another host.
        own = len(configured) - bool(self._tables["providers", self.provider].api_key)
        usual = _usual_sources(self.settings, self.provider)
        return [*configured[:own], *usual, *configured[own:], *self._token_sources()]

    def _token_sources(self) -> list[KeySource]:
        """Another program may be what the token is set for, so every other key comes first."""
        variable = self.preset.token_variable
        token = os.environ.get(variable, "").strip()
        if not token or self._has_key_in_headers():
            return []
        return [KeySource(variable, variable, token, is_token=True)]

    def _has_key_in_headers(self) -> bool:
        return any(name.lower() in ("authorization", "x-api-key") for name in self.headers())

    def headers(self) -> dict[str, KeySource]:
        """Those in config.toml override those in the preset's variables."""
        by_lower_case = {}
        for variable, name, value in preset_headers(self.preset):
            by_lower_case[name.lower()] = (name, KeySource(variable, variable, value))
        for name, source in self._configured_headers().items():
            by_lower_case[name.lower()] = (name, source)
        return dict(by_lower_case.values())

    def _configured_headers(self) -> dict[str, KeySource]:
        by_name = {
            name.lower(): (name, self._source((*key, "headers", name), value))
            for key, table in self._tables.items()
            for name, value in table.headers.items()
        }
        return dict(by_name.values())

    def _source(self, key: tuple[str, ...], value: str) -> KeySource:
        path = self.settings.file_of(*key).path
        return KeySource(f"{'.'.join(key)} in {path}", key[-1], value, path)


class KeySource(NamedTuple):
    place: str  # for a message
    label: str  # for a table
    value: str
    file: Path | None = None  # the config.toml that has it, if one does
    is_token: bool = False  # it is sent as a bearer token, whatever the API

    def __repr__(self) -> str:
        return f"<the key in {self.place}>"

    def read(self) -> str:
        """May run a command. Raises ConfigError."""
        if self.file is None:
            return keys.header_value(self.value, self.place)
        return keys.resolve(self.value, self.place, str(self.file.parent))


def _usual_sources(settings: Settings, name: str) -> Iterator[KeySource]:
    preset = settings.preset(name)
    for entry in filter(None, (name, preset.key_of)):
        if key := stored_key(settings.folders, entry):
            yield KeySource("auth.json", "auth.json", key)
    for variable in preset.variables or SERVICES.get(name, ()):
        if key := os.environ.get(variable, "").strip():
            yield KeySource(variable, variable, key)


def keyed_names(settings: Settings) -> list[str]:
    """All that may have a key: providers, services, and models that have their own."""
    models = [
        f"{name}/{id}"
        for name, provider in settings.providers.items()
        for id, model in provider.models.items()
        if model.api_key
    ]
    stored = stored_keys(settings.folders)
    return list(dict.fromkeys((*settings.provider_names, *models, *SERVICES, *stored)))


def providers_with_keys(settings: Settings, last_resort: bool = False) -> list[str]:
    """Return the presets that a run with no model could use. A stored key beats a variable.

    `last_resort` says that the embedded model is no alternative. Only then, and only if there is
    no other key, does a bearer token count, or the variable of a preset that gives way.
    """
    stored = stored_keys(settings.folders)
    by_stored_key = []
    by_variable = []
    others = []
    for name in PRESETS:
        choice = ModelConfig(settings, name)
        if not choice.preset.is_hosted or choice.preset.key_of:
            continue
        sources = choice.key_sources()
        if not sources:
            continue
        if name in stored:
            by_stored_key.append(name)
        elif choice.preset.gives_way or sources[0].is_token:
            others.append(name)
        else:
            by_variable.append(name)
    if last_resort:
        return by_stored_key or by_variable or others
    return by_stored_key or by_variable


def default_model(settings: Settings, notices: list[str], last_resort: bool = False) -> str | None:
    """The model of a run that names none. Raises ConfigError if that would be a guess."""
    if settings.model is not None:
        return settings.model
    names = providers_with_keys(settings, last_resort)
    if not names:
        return None
    model = f"{names[0]}/{PRESETS[names[0]].models[0]}"
    if len(names) > 1:
        raise ConfigError(
            f"no model is configured, and there are keys for {', '.join(names)}.\n"
            f"Choose with `oarlock init`, or pass one, as in --model {model}."
        )
    source = ModelConfig(settings, names[0]).key_sources()[0]
    notices.append(f"Using {model}, as {source.label} has a key. To choose: oarlock init")
    return model
