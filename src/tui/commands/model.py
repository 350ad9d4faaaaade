"""Commands that change how the next turn runs: model, thinking level, permission, keys."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from attrs import evolve
from rich.text import Text

from ...base.errors import RefusedError, require_choice
from ...base.files import write_atomically
from ...base.locks import locked_folder
from ...base.text import count, visible
from ...base.userfile import read_text
from ...config.auth import store_key
from ...config.models.catalogue import ListedModel, list_models
from ...config.models.presets import SERVICES
from ...config.options import PERMISSIONS, without_model
from ...config.settings import Settings, model_fault
from ...core.model import THINKING_LEVELS
from ..input.panels import Picker, PickerItem, Question
from ..render.styles import QUIET
from ..session.connections import in_background

if TYPE_CHECKING:
    from ..app import App

LEVELS = ("default", *THINKING_LEVELS)
_MODES = {
    "read-only": "nothing changes",
    "ask": "each command and change needs a yes",
    "auto": "only widening the sandbox needs a yes",
    "allow": "no questions, and the host's network",
}


def _item(value: str, note: str = "", mark: str = "") -> PickerItem[str]:
    return PickerItem(value, Text.assemble(mark, visible(value), (f"  {note}", QUIET)))


async def _pick(app: App, title: str, items: Sequence[PickerItem[str]], current: str | None) -> str:
    picker = Picker[str](title).offer(items, current)
    return picker.chosen or "" if await app.show(picker) else ""


async def typed_out(app: App, word: str, warning: str) -> bool:
    return await app.show(Question(f"{warning}\nTo go ahead, type: {word}")) == word


async def may_allow(app: App) -> bool:
    warning = "With permission allow nothing is asked, and commands may use the host's network."
    return await typed_out(app, "allow", warning)


async def _change(app: App, what: str, **options: Any) -> None:
    app.talk.options = evolve(app.talk.options, **options)
    await app.talk.apply_options()
    app.tell(what + (", from the next prompt." if app.talk.status.is_running else "."))


async def permission(app: App, mode: str) -> None:
    app.talk.require_own()
    items = [_item(name, meaning) for name, meaning in _MODES.items()]
    if mode := mode or await _pick(app, "Permission", items, app.talk.options.permission):
        require_choice("permission", mode, PERMISSIONS)
        if mode == "allow" and not await may_allow(app):
            return app.tell(f"Permission stays {app.talk.options.permission}.")
        await _change(app, f"Permission is {mode}", permission=mode)
    return None


async def thinking(app: App, level: str) -> None:
    app.talk.require_own()
    items = [_item(name) for name in LEVELS]
    if level := level or await _pick(app, "Thinking level", items, app.talk.options.thinking):
        require_choice("thinking level", level, LEVELS)
        await _change(app, f"Thinking is {level}", thinking=None if level == "default" else level)


async def next_thinking(app: App) -> None:
    app.talk.require_own()
    level = LEVELS[(LEVELS.index(app.talk.options.thinking or "default") + 1) % len(LEVELS)]
    app.talk.options = evolve(app.talk.options, thinking=None if level == "default" else level)
    app.flash = f"Thinking: {level}"


def _choose_model(app: App, reference: str) -> None:
    """What is not a configured model is another id at the endpoint of --base-url."""
    options = app.talk.options
    if problem := model_fault(reference, app.settings()):
        direct = options if options.base_url else app.flags
        if not direct.base_url:
            raise RefusedError(problem)
        app.talk.options = evolve(
            options, model=reference, base_url=direct.base_url, api=direct.api
        )
    else:
        app.talk.options = evolve(without_model(options), model=reference)


def _facts(model: ListedModel) -> str:
    facts = [f"{model.window / 1000:.0f}k"] if model.window else []
    facts += [f"${model.price.input:g} in, ${model.price.output:g} out"] if model.price else []
    return " · ".join(facts + ["no key"] * (not model.ready))


def references(app: App, typed: str) -> list[str]:
    return [model.reference for model in list_models(app.settings())]


async def model(app: App, reference: str) -> None:
    app.talk.require_own()
    if reference := reference or await _pick_model(app):
        _choose_model(app, reference)
        await _change(app, f"The model is {reference}")


async def _pick_model(app: App) -> str:
    by_provider: dict[str, list[ListedModel]] = {}
    for listed in await in_background(list_models, app.settings()):
        by_provider.setdefault(listed.provider, []).append(listed)
    items = [
        _item(name, count(len(models), "model") + " · no key" * (not models[0].ready))
        for name, models in by_provider.items()
    ]
    current = app.talk.options.model or ""
    provider = current.partition("/")[0]
    while provider := await _pick(app, "Provider", items, provider):
        models = [_item(listed.reference, _facts(listed)) for listed in by_provider[provider]]
        if reference := await _pick(app, f"Model of {provider}", models, current):
            is_ready = any(m.ready for m in by_provider[provider] if m.reference == reference)
            return reference if is_ready or await _store_key(app, provider) else ""
    return ""


def _in_scope(settings: Settings, models: Sequence[ListedModel]) -> list[str]:
    found = (
        listed.reference
        for pattern in settings.scoped_models
        for listed in models
        if listed.reference == pattern or fnmatchcase(listed.reference, pattern)
    )
    return list(dict.fromkeys(found))


async def next_model(app: App) -> None:
    app.talk.require_own()
    settings = app.settings()
    ready = [listed for listed in await in_background(list_models, settings) if listed.ready]
    ring = _in_scope(settings, ready) or [m.reference for m in ready if m.provider != "local"]
    if not set(ring) - {current := app.talk.options.model}:
        raise RefusedError("there is no other model to go to. See /scoped-models and /login.")
    _choose_model(app, ring[(ring.index(current) + 1) % len(ring) if current in ring else 0])
    app.flash = f"Model: {app.talk.model}"


async def scoped_models(app: App, _: str) -> None:
    settings = app.settings()
    models = await in_background(list_models, settings)
    chosen = list(before := _in_scope(settings, models))
    title = f"Models that {app.keymap.label('next_model')} cycles through"
    picker = Picker[str](title, {"enter": "Enter saves", "tab": "Tab marks"})
    while True:
        marks = {True: "[x] ", False: "[ ] "}
        items = [_item(m.reference, _facts(m), marks[m.reference in chosen]) for m in models]
        if (key := await app.show(picker.offer(items, picker.chosen))) != "tab":
            break
        if reference := picker.chosen:
            chosen.remove(reference) if reference in chosen else chosen.append(reference)
    if key and chosen != before:
        await in_background(_save_scope, settings, chosen)
        app.tell(f"{count(len(chosen), 'scoped model')} saved in {settings.path}.")


def _save_scope(settings: Settings, chosen: list[str]) -> None:
    import tomlkit

    path = settings.path
    with locked_folder(path.parent):
        document = tomlkit.parse(read_text(path, missing_ok=True))
        document["scoped_models"] = chosen
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o600
        write_atomically(path, tomlkit.dumps(document).encode(), mode)


def providers(app: App, typed: str) -> list[str]:
    return [*app.settings().provider_names, *SERVICES]


async def login(app: App, provider: str) -> None:
    names = providers(app, "")
    if provider := provider or await _pick(app, "Provider", [_item(n) for n in names], None):
        if provider not in names:  # it may be a key that was pasted in the wrong place
            raise RefusedError("that is not a provider. Use /login alone, and pick one.")
        if await _store_key(app, provider) and app.talk.model.startswith(f"{provider}/"):
            if app.talk.status.is_running or app.talk.is_attached:
                return app.tell("This session keeps its old key until it is opened again.")
            async with app.talk.at_rest():
                pass
    return None


async def _store_key(app: App, provider: str) -> bool:
    if key := await app.show(Question(f"The key for {provider}:", is_secret=True)):
        await in_background(store_key, app.folders, provider, key)
        app.tell(f"The key for {provider} is stored.")
    return bool(key)
