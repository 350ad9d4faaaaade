"""`oarlock init`: a provider and a default model, by questions or by flags."""

import os
from typing import Annotated, Any

from attrs import define, evolve
from typer import Option

from ....base.errors import ConfigError, OarlockError, require_choice
from ....base.folders import Folders
from ....base.text import count
from ....config import editing
from ....config.auth import store_key
from ....config.models.endpoints import configured
from ....config.models.environment import with_path
from ....config.models.model_config import ModelConfig, providers_with_keys
from ....config.models.presets import PRESETS, Preset
from ....config.options import APIS, Options
from ....config.settings import Settings, name_fault, url_fault
from ....core.model import ModelError
from ....providers.listing import Offered, is_listed, nearest_ids, offered_models
from ...flags import valued
from ...output.console import complain, say, say_json, say_table
from ...parsing import Json, new_app
from ...questions import ask, ask_secret, choose

_MOST_CHOICES = 20

app = new_app()


@define
class InitChoices:
    """What the flags say, and then the answers."""

    provider: str | None  # "local" is the embedded model
    base_url: str | None
    api: str | None
    model: str | None
    api_key: str | None = None  # a reference to a variable, never a key

    def additions(self, models: dict[str, Any] | None = None) -> dict[str, Any]:
        given = {
            "base_url": self.base_url,
            "api": self.api,
            "api_key": self.api_key,
            "models": models,
        }
        table = {name: value for name, value in given.items() if value}
        return {"providers": {self.provider: table}} if table else {}


@app.command()
def init(
    preset: Annotated[str | None, valued("NAME", "A preset, or a configured provider.")] = None,
    model: Annotated[str | None, valued("ID", "The default model: ID or PROVIDER/ID.")] = None,
    base_url: Annotated[str | None, valued("URL", "A server's address, or a preset's.")] = None,
    api: Annotated[str | None, valued("NAME", "Its API. Default: openai-completions.")] = None,
    name: Annotated[str | None, valued("TEXT", "A name for --base-url. Default: custom.")] = None,
    local: Annotated[bool, Option("--local", help="Use the embedded model.")] = False,
    refresh: Annotated[bool, Option("--refresh", help="Add the endpoint's models.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing.")] = False,
    list_presets: Annotated[bool, Option("--list-presets", help="Only list them.")] = False,
    as_json: Json = False,
) -> None:
    """Set up a provider and a default model. It adds to config.toml, and replaces nothing."""
    if list_presets:
        return _list_presets(as_json)
    folders, asking = Folders.find(), os.isatty(0) and not yes
    settings = editing.preview(folders, {})
    if local and any((preset, model, base_url, api, name, refresh)):
        raise ConfigError("--local goes with no other choice. Leave it out, or the others.")
    if name and (preset or not base_url):
        raise ConfigError("--name is for a --base-url that has no --preset. Leave it out.")
    if preset:
        require_choice("preset", preset, settings.provider_names)
    wish = InitChoices(
        "local" if local or model == "local" else preset or name, base_url, api, model
    )
    _settle_provider(wish, settings, asking, refresh)
    additions: dict[str, Any] = {"model": "local"}
    notes: list[str] = []
    if wish.provider != "local":
        _check(wish, settings)
        if preset:
            _copy_from_preset(wish, settings.preset(preset))
        additions = _with_provider(wish, folders, asking, refresh, notes)
    changed = editing.add(folders, additions)
    return _report(editing.preview(folders, {}), additions.get("model"), changed, notes, as_json)


def _settle_provider(wish: InitChoices, settings: Settings, asking: bool, refresh: bool) -> None:
    head, _, id = (wish.model or "").partition("/")
    # After --preset openrouter or --base-url, anthropic/x is an id.
    if id and head in settings.provider_names and not (wish.provider or wish.base_url):
        wish.provider, wish.model = head, id
    elif id and head == wish.provider and (head != "openrouter" or "/" in id):
        wish.model = id  # but openrouter/auto is an id as a whole
    if wish.provider or wish.base_url:
        wish.provider = wish.provider or "custom"
        return
    current = (settings.model or "").partition("/")[0]
    likely = [current] if current else providers_with_keys(settings, last_resort=True)
    if asking and not (refresh and current):
        _ask_provider(wish, settings, next(iter(likely), ""))
    elif len(likely) != 1:
        raise ConfigError(
            "say which provider, with --preset NAME, --base-url URL or --local. "
            "See `oarlock init --list-presets`."
        )
    elif refresh and likely == ["local"]:
        raise ConfigError("the embedded model has no list to refresh. Add --preset NAME.")
    else:
        wish.provider = likely[0]


def _ask_provider(wish: InitChoices, settings: Settings, default: str) -> None:
    choices = {}
    for name in settings.provider_names:
        choice = ModelConfig(settings, name)
        found = "".join(f" (key in {source.label})" for source in choice.key_sources()[:1])
        choices[name] = (choice.preset.title or "in config.toml") + found
    choices |= {"local": "The embedded model", "other": "Another server"}
    answer = choose("Provider", list(choices.items()), default)
    while answer not in choices:
        answer = choose("That is not among them. Provider", list(choices.items()), default)
    wish.provider = answer
    if answer == "other":
        while problem := url_fault(url := ask("Base URL")):
            complain(problem)
        while (api := choose("API", [(api, "") for api in APIS], APIS[0])) not in APIS:
            pass
        while problem := name_fault(name := ask("A name for it", "custom")):
            complain(problem)
        wish.provider, wish.base_url, wish.api = name, url, api


def _check(wish: InitChoices, settings: Settings) -> None:
    assert wish.provider is not None
    if problem := name_fault(wish.provider):
        raise ConfigError(f"--name: {problem}")
    if wish.base_url is not None and (problem := url_fault(wish.base_url)):
        raise ConfigError(f"--base-url: {problem}")
    if wish.api is not None:
        require_choice("API", wish.api, APIS)
    if wish.model is not None and not (wish.model.strip() and wish.model.isprintable()):
        raise ConfigError(f"--model: {wish.model!r} is not a model's id. Correct it.")
    for key in ("base_url", "api"):
        present = getattr(settings.providers.get(wish.provider), key, None)
        if present and getattr(wish, key) not in (None, present):
            where = ("providers", wish.provider, key)
            problem = "has another value, which is kept; edit it, or set up another with --name"
            raise settings.file_of(*where).error(where, problem)


def _copy_from_preset(wish: InitChoices, preset: Preset) -> None:
    """A preset that gives way adds nothing to a table with an address, so the table says it all."""
    if not (preset.gives_way and wish.base_url):
        return
    wish.base_url = with_path(preset, wish.base_url)
    wish.api = wish.api or preset.api
    if not preset.lists_models:
        wish.model = wish.model or preset.models[0]
    if os.environ.get(preset.variables[0]):
        wish.api_key = f"${preset.variables[0]}"


def _with_provider(
    wish: InitChoices, folders: Folders, asking: bool, refresh: bool, notes: list[str]
) -> dict[str, Any]:
    assert wish.provider is not None
    settings = editing.preview(folders, wish.additions())
    choice = ModelConfig(settings, wish.provider)
    if not choice.key_sources() and (choice.preset.is_hosted or not choice.preset.title):
        question = f"Key for {wish.provider} (not shown; Enter for none)"
        if asking and (key := ask_secret(question)):
            store_key(folders, choice.preset.key_of or wish.provider, key)
        elif choice.needs_key:
            notes.append(f"It needs a key. Run {choice.key_remedy}.")
    if choice.lacks_address:
        notes.append(f"It needs an address. {choice.address_remedy}")
    offered = _offered(settings, wish.provider) if refresh else []
    if refresh:
        notes.append(f"{wish.provider} lists {count(len(offered), 'model')}; see `oarlock models`.")
    additions = wish.additions({model.id: _facts(model, choice) for model in offered})
    if wish.model is None and settings.model is not None:
        if not (refresh or settings.model.startswith(f"{wish.provider}/")):
            notes.insert(0, _kept(settings, f"{wish.provider}/{(*choice.preset.models, 'ID')[0]}"))
        return additions
    if wish.model:
        return additions | {"model": f"{wish.provider}/{wish.model}"}
    offered = offered or _live_list(choice, asking, notes)
    id = _pick_model(choice, offered, asking)
    if not refresh:
        additions = wish.additions(_limits_of(id, offered, choice))
    return additions | {"model": f"{wish.provider}/{id}"}


def _offered(settings: Settings, provider: str) -> list[Offered]:
    endpoint = configured(Options(), settings, provider)
    return offered_models(evolve(endpoint, provider="", id=provider))


def _facts(model: Offered, provider: ModelConfig) -> dict[str, Any]:
    """Not those that the user set for the whole provider, which these would override."""
    facts: dict[str, Any] = {}
    if model.window and provider.fields.context_window is None:
        facts["context_window"] = model.window
    if model.output_limit and provider.fields.output_limit is None:
        facts["output_limit"] = model.output_limit
    if model.sees_images is not None and provider.fields.input is None:
        facts["input"] = ["text", "image"] if model.sees_images else ["text"]
    return facts


def _limits_of(id: str, offered: list[Offered], provider: ModelConfig) -> dict[str, Any]:
    """Return a table for the model, if a hosted provider's list has limits for it.

    A server of the user's own is left out, since its window changes with how it is started.
    """
    for model in offered:
        if provider.preset.is_hosted and model.id == id and (model.window or model.output_limit):
            return {id: _facts(model, provider)}
    return {}


def _known_ids(choice: ModelConfig) -> list[str]:
    own = choice.settings.providers.get(choice.provider)
    return [*choice.preset.models, *(own.models if own else ())]


def _live_list(choice: ModelConfig, asking: bool, notes: list[str]) -> list[Offered]:
    """Return the provider's list. A failure is an error only if there is no other way to an id."""
    known = _known_ids(choice)
    lacks_key = choice.needs_key and not choice.key_sources()
    if lacks_key or not choice.preset.lists_models:
        return []
    try:
        return _offered(choice.settings, choice.provider)
    except (ModelError, ConfigError) as error:
        if known:
            notes.append(f"The model was not checked against the provider's list: {error}")
        elif isinstance(error, ConfigError):
            raise
        elif asking:
            complain(str(error))
        else:
            raise OarlockError(f"{error}\nOr name the model yourself, with --model ID.") from None
    return []


def _pick_model(choice: ModelConfig, offered: list[Offered], asking: bool) -> str:
    """The known ids come first, except those that the provider no longer lists."""
    ids = _known_ids(choice)
    listed = [model.id for model in offered]
    if listed:
        settings = choice.settings
        ids = [id for id in ids if is_listed(ModelConfig(settings, choice.provider, id).id, listed)]
    if choice.preset.is_hosted and not ids:
        ids = nearest_ids(choice.preset.models[0], listed)
    ids = list(dict.fromkeys(ids + listed))
    if asking:
        return choose("Model", [(id, "") for id in ids[:_MOST_CHOICES]], next(iter(ids), ""))
    if not ids:
        raise OarlockError(f"{choice.provider} lists no model. Load one, or add --model ID.")
    return ids[0]


def _kept(settings: Settings, wanted: str) -> str:
    place = settings.file_of("model").place(("model",))
    return f'That is kept. To change it, write model = "{wanted}" at {place}.'


def _report(
    settings: Settings, wanted: str | None, changed: bool, notes: list[str], as_json: bool
) -> None:
    if wanted and wanted != settings.model:
        notes.insert(0, _kept(settings, wanted))
    if settings.model == "local":
        from ....providers.local.server import INSTALL, is_installed

        notes += [] if is_installed() else [f"The embedded model is not installed; {INSTALL}."]
    if as_json:
        facts = {"path": str(settings.path), "changed": changed, "model": settings.model}
        return say_json(facts | {"notes": notes})
    say(f"Wrote {settings.path}." if changed else f"{settings.path} is unchanged.")
    say(f"The default model is {settings.model}.")
    return say("\n".join(notes) or 'Try: oarlock run "explain this project"')


def _list_presets(as_json: bool) -> None:
    rows: list[dict[str, Any]] = [
        {"name": name, "title": it.title, "api": it.api, "base_url": it.base_url}
        | {"variables": it.variables, "model": next(iter(it.models), None)}
        for name, it in PRESETS.items()
    ]
    if as_json:
        return say_json(rows)
    table = [(r["name"], " ".join(r["variables"]) or "-", r["api"], r["base_url"]) for r in rows]
    return say_table([("PRESET", "KEY", "API", "BASE URL"), *table])
