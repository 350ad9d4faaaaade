"""This module chooses a provider and a default model, and saves them, for `oarlock init`.

It only adds to config.toml. A value that is already there is kept, and a note says so.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from attrs import define, evolve

from ..base.errors import ConfigError, OarlockError, require_choice
from ..base.folders import Folders
from ..base.text import count
from ..config import editing
from ..config.apis import APIS
from ..config.auth import store_key
from ..config.models.endpoints import configured_endpoint
from ..config.models.environment import with_path
from ..config.models.model_config import ModelConfig, providers_with_keys
from ..config.models.presets import Preset
from ..config.options import Options
from ..config.settings import Settings, provider_name_problem
from ..config.urls import url_problem
from ..core.model import ModelError
from .listing import OfferedModel, is_listed, nearest_ids, offered_models

EMBEDDED = "local"  # the embedded model has this name, both as a provider and as a model
CUSTOM = "custom"  # a server gets this name if the user gives it none

Table = dict[str, Any]


@define
class SetupChoices:
    """These are the user's choices. The flags give some, and `Onboarding` fills in the rest."""

    provider: str = ""
    base_url: str | None = None
    api: str | None = None
    model: str | None = None
    api_key: str | None = None  # a reference to a variable, never a key

    def as_config(self, models: Table | None = None) -> Table:
        """Return what config.toml must gain for the provider, and for these model tables."""
        fields = {
            "base_url": self.base_url,
            "api": self.api,
            "api_key": self.api_key,
            "models": models,
        }
        table = {name: value for name, value in fields.items() if value}
        if not table:
            return {}
        return {"providers": {self.provider: table}}


class SetupQuestions(Protocol):
    """This is how a person is asked for what the flags did not say."""

    def ask_provider(self, settings: Settings, default: str) -> SetupChoices:
        """Return a provider's name, and for a new server its address and API too."""

    def ask_key(self, provider: str) -> str:
        """Return a key, or the empty string for none."""

    def ask_model(self, ids: Sequence[str]) -> str:
        """Return a model's id. `ids` are suggestions, best first."""

    def show_problem(self, text: str) -> None: ...


class SetupResult(NamedTuple):
    path: Path
    changed: bool
    model: str | None  # the default, as it is now
    notes: list[str]


class Onboarding:
    """This is one run of `oarlock init`. Without `questions`, it asks nothing.

    With `refresh`, it also adds a table for every model that the provider lists.
    """

    def __init__(
        self,
        folders: Folders,
        choices: SetupChoices,
        *,
        refresh: bool,
        questions: SetupQuestions | None,
    ) -> None:
        self._folders = folders
        self._choices = choices
        self._refresh = refresh
        self._questions = questions
        self._notes: list[str] = []

    def run(self, preset: str | None) -> SetupResult:
        """Complete the choices, and save them. `preset` is what --preset named, if anything."""
        settings = editing.preview(self._folders, {})
        if preset:
            require_choice("preset", preset, settings.provider_names)
        self._split_model_reference(settings)
        self._choose_provider(settings)
        if self._choices.provider == EMBEDDED:
            return self._save({"model": EMBEDDED})

        _validate(self._choices, settings)
        if preset:
            self._copy_from_preset(settings.preset(preset))
        settings = editing.preview(self._folders, self._choices.as_config())
        provider = ModelConfig(settings, self._choices.provider)
        self._provide_key(provider)
        if provider.lacks_address:
            self._notes.append(f"It needs an address. {provider.address_remedy}")
        return self._save(self._additions(provider))

    # The provider

    def _split_model_reference(self, settings: Settings) -> None:
        """If the model was given as PROVIDER/ID, take the provider off it."""
        choices = self._choices
        prefix, _, id = (choices.model or "").partition("/")
        if not id:
            return
        # Once a provider or an address is given, a name such as anthropic/x may be a whole id.
        if not choices.provider and not choices.base_url and prefix in settings.provider_names:
            choices.provider = prefix
            choices.model = id
        elif prefix == choices.provider:
            is_whole_id = prefix == "openrouter" and "/" not in id  # as openrouter/auto is
            if not is_whole_id:
                choices.model = id

    def _choose_provider(self, settings: Settings) -> None:
        choices = self._choices
        if choices.provider:
            return
        if choices.base_url:
            choices.provider = CUSTOM
            return

        current, _, _ = (settings.model or "").partition("/")
        likely = [current]
        if not current:
            likely = providers_with_keys(settings, last_resort=True)
        refreshes_current = self._refresh and bool(current)
        if self._questions and not refreshes_current:
            answer = self._questions.ask_provider(settings, default=next(iter(likely), ""))
            choices.provider = answer.provider
            choices.base_url = answer.base_url or choices.base_url
            choices.api = answer.api or choices.api
        elif len(likely) != 1:
            raise ConfigError(
                "say which provider, with --preset NAME, --base-url URL or --local. "
                "See `oarlock init --list-presets`."
            )
        elif self._refresh and likely == [EMBEDDED]:
            raise ConfigError("the embedded model has no list to refresh. Add --preset NAME.")
        else:
            choices.provider = likely[0]

    def _copy_from_preset(self, preset: Preset) -> None:
        """Some presets add nothing to a table that has its own address, so it must say it all."""
        choices = self._choices
        if not preset.gives_way or not choices.base_url:
            return
        choices.base_url = with_path(preset, choices.base_url)
        choices.api = choices.api or preset.api
        if not preset.lists_models:
            choices.model = choices.model or preset.models[0]
        key_variable = preset.variables[0]
        if os.environ.get(key_variable):
            choices.api_key = f"${key_variable}"

    def _provide_key(self, provider: ModelConfig) -> None:
        """Ask for a missing key and store it, or else note that one is needed."""
        preset = provider.preset
        is_preset_for_own_server = bool(preset.title) and not preset.is_hosted
        if provider.key_sources() or is_preset_for_own_server:
            return
        key = ""
        if self._questions:
            key = self._questions.ask_key(provider.provider)
        if key:
            store_key(self._folders, preset.key_of or provider.provider, key)
        elif provider.needs_key:
            self._notes.append(f"It needs a key. Run {provider.key_remedy}.")

    # The model

    def _additions(self, provider: ModelConfig) -> Table:
        """Return all that config.toml must gain: the provider, its models and the default."""
        name = provider.provider
        offered = []
        if self._refresh:
            offered = _fetch_models(provider)
            listed = count(len(offered), "model")
            self._notes.append(f"{name} lists {listed}; see `oarlock models`.")
        tables = {model.id: _model_table(model, provider) for model in offered}

        id = self._choices.model
        current_default = provider.settings.model
        if id is None and current_default is not None:
            if not self._refresh and not current_default.startswith(f"{name}/"):
                example = next(iter(provider.preset.models), "ID")
                self._note_default_is_kept(provider.settings, f"{name}/{example}")
            return self._choices.as_config(tables)
        if id is None:
            if not offered:
                offered = self._try_to_fetch_models(provider)
            id = self._choose_model(provider, offered)
            if not self._refresh:
                tables = _table_with_limits(id, offered, provider)
        return self._choices.as_config(tables) | {"model": f"{name}/{id}"}

    def _try_to_fetch_models(self, provider: ModelConfig) -> list[OfferedModel]:
        """Return the provider's list. A failure is an error only if nothing else gives an id."""
        lacks_key = provider.needs_key and not provider.key_sources()
        if lacks_key or not provider.preset.lists_models:
            return []
        try:
            return _fetch_models(provider)
        except (ModelError, ConfigError) as error:
            if _known_ids(provider):
                note = f"The model was not checked against the provider's list: {error}"
                self._notes.append(note)
            elif isinstance(error, ConfigError):
                raise
            elif self._questions:
                self._questions.show_problem(str(error))
            else:
                remedy = "Or name the model yourself, with --model ID."
                raise OarlockError(f"{error}\n{remedy}") from None
        return []

    def _choose_model(self, provider: ModelConfig, offered: list[OfferedModel]) -> str:
        ids = _ranked_ids(provider, listed=[model.id for model in offered])
        if self._questions:
            return self._questions.ask_model(ids)
        if not ids:
            raise OarlockError(f"{provider.provider} lists no model. Load one, or add --model ID.")
        return ids[0]

    # The result

    def _save(self, additions: Table) -> SetupResult:
        changed = editing.add(self._folders, additions)
        settings = editing.preview(self._folders, {})
        wanted = additions.get("model")
        if wanted and wanted != settings.model:
            self._note_default_is_kept(settings, wanted)
        if settings.model == EMBEDDED:
            from .local.server import INSTALL_HINT, is_installed

            if not is_installed():
                self._notes.append(f"The embedded model is not installed; {INSTALL_HINT}.")
        return SetupResult(settings.path, changed, settings.model, self._notes)

    def _note_default_is_kept(self, settings: Settings, wanted: str) -> None:
        """This note goes first, so that it is printed right after the default model's name."""
        place = settings.file_of("model").place(("model",))
        self._notes.insert(0, f'That is kept. To change it, write model = "{wanted}" at {place}.')


def _validate(choices: SetupChoices, settings: Settings) -> None:
    problem = provider_name_problem(choices.provider)
    if problem:
        raise ConfigError(f"--name: {problem}")
    if choices.base_url is not None:
        problem = url_problem(choices.base_url)
        if problem:
            raise ConfigError(f"--base-url: {problem}")
    if choices.api is not None:
        require_choice("API", choices.api, APIS)
    model = choices.model
    if model is not None and not (model.strip() and model.isprintable()):
        raise ConfigError(f"--model: {model!r} is not a model's id. Correct it.")

    existing = settings.providers.get(choices.provider)
    if existing is None:
        return
    for field in ("base_url", "api"):
        saved = getattr(existing, field)
        wanted = getattr(choices, field)
        if saved and wanted is not None and wanted != saved:
            key = ("providers", choices.provider, field)
            problem = "has another value, which is kept; edit it, or set up another with --name"
            raise settings.file_of(*key).error(key, problem)


def _fetch_models(provider: ModelConfig) -> list[OfferedModel]:
    endpoint = configured_endpoint(Options(), provider.settings, provider.provider)
    # There is no model yet, so an error should name the provider alone.
    return offered_models(evolve(endpoint, provider="", id=provider.provider))


def _known_ids(provider: ModelConfig) -> list[str]:
    """Return the ids that the preset suggests, and then those that config.toml has tables for."""
    ids = list(provider.preset.models)
    table = provider.settings.providers.get(provider.provider)
    if table:
        ids += table.models
    return ids


def _ranked_ids(provider: ModelConfig, listed: list[str]) -> list[str]:
    """Return the ids to choose from. Known ones come first, unless they are no longer listed."""
    preferred = []
    for id in _known_ids(provider):
        model = ModelConfig(provider.settings, provider.provider, id)
        if not listed or is_listed(model.id, listed):
            preferred.append(id)
    if not preferred and provider.preset.is_hosted:
        preferred = nearest_ids(provider.preset.models[0], listed)
    return list(dict.fromkeys(preferred + listed))


def _model_table(model: OfferedModel, provider: ModelConfig) -> Table:
    """Return what the list says of a model, except what the user set for the whole provider."""
    table: Table = {}
    if model.window and provider.fields.context_window is None:
        table["context_window"] = model.window
    if model.output_limit and provider.fields.output_limit is None:
        table["output_limit"] = model.output_limit
    if model.sees_images is not None and provider.fields.input is None:
        table["input"] = ["text"]
        if model.sees_images:
            table["input"].append("image")
    return table


def _table_with_limits(id: str, offered: list[OfferedModel], provider: ModelConfig) -> Table:
    """Return a table for the model, if a hosted provider's list has limits for it.

    A server of the user's own is left out, since its window changes with how it is started.
    """
    if not provider.preset.is_hosted:
        return {}
    for model in offered:
        if model.id == id and (model.window or model.output_limit):
            return {id: _model_table(model, provider)}
    return {}
