"""This module declares `oarlock init`, and asks its questions at a terminal."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Option

from ....base.errors import ConfigError
from ....base.folders import Folders
from ....config.apis import APIS
from ....config.models.model_config import ModelConfig
from ....config.models.presets import PRESETS, Preset
from ....config.settings import Settings, provider_name_problem
from ....config.urls import url_problem
from ....providers.onboarding import CUSTOM, EMBEDDED, Onboarding, SetupChoices, SetupResult
from ...output.console import STDIN, print_json, print_line, print_notice, print_table
from ...parsing import AsJson, new_app, option, switch
from ...questions import ask, ask_from_menu, ask_secret

_MAX_MODELS_SHOWN = 20
_OTHER_SERVER = "other"

app = new_app()


@app.command()
def init(
    preset: Annotated[str | None, option("NAME", "A preset, or a configured provider.")] = None,
    model: Annotated[str | None, option("ID", "The default model: ID or PROVIDER/ID.")] = None,
    base_url: Annotated[str | None, option("URL", "A server's address, or a preset's.")] = None,
    api: Annotated[str | None, option("NAME", "Its API. Default: openai-completions.")] = None,
    name: Annotated[str | None, option("TEXT", "A name for --base-url. Default: custom.")] = None,
    local: Annotated[bool, switch("--local", "Use the embedded model.")] = False,
    refresh: Annotated[bool, switch("--refresh", "Add the endpoint's models.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing.")] = False,
    list_presets: Annotated[bool, switch("--list-presets", "Only list them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set up a provider and a default model. It adds to config.toml, and replaces nothing."""
    if list_presets:
        _print_presets(as_json)
        return
    if local and any((preset, model, base_url, api, name, refresh)):
        raise ConfigError("--local goes with no other choice. Leave it out, or the others.")
    if name and (preset or not base_url):
        raise ConfigError("--name is for a --base-url that has no --preset. Leave it out.")

    choices = SetupChoices(provider=preset or name or "", base_url=base_url, api=api, model=model)
    if local or model == EMBEDDED:
        choices.provider = EMBEDDED
    questions = None
    if os.isatty(STDIN) and not yes:
        questions = TerminalSetupQuestions()
    onboarding = Onboarding(Folders.find(), choices, refresh=refresh, questions=questions)
    _print_result(onboarding.run(preset), as_json)


class TerminalSetupQuestions:
    """This asks the questions of `onboarding.SetupQuestions` at the terminal."""

    def ask_provider(self, settings: Settings, default: str) -> SetupChoices:
        menu = {name: _describe_provider(settings, name) for name in settings.provider_names}
        menu[EMBEDDED] = "The embedded model"
        menu[_OTHER_SERVER] = "Another server"
        answer = ask_from_menu("Provider", menu, default)
        while answer not in menu:
            answer = ask_from_menu("That is not among them. Provider", menu, default)
        if answer != _OTHER_SERVER:
            return SetupChoices(provider=answer)

        base_url = _ask_until_valid("Base URL", url_problem)
        api = None
        while api not in APIS:
            api = ask_from_menu("API", dict.fromkeys(APIS, ""), default=APIS[0])
        name = _ask_until_valid("A name for it", provider_name_problem, default=CUSTOM)
        return SetupChoices(provider=name, base_url=base_url, api=api)

    def ask_key(self, provider: str) -> str:
        return ask_secret(f"Key for {provider} (not shown; Enter for none)")

    def ask_model(self, ids: Sequence[str]) -> str:
        menu = dict.fromkeys(ids[:_MAX_MODELS_SHOWN], "")
        return ask_from_menu("Model", menu, default=next(iter(ids), ""))

    def show_problem(self, text: str) -> None:
        print_notice(text)


def _describe_provider(settings: Settings, name: str) -> str:
    provider = ModelConfig(settings, name)
    description = provider.preset.title or "in config.toml"
    key_sources = provider.key_sources()
    if key_sources:
        description += f" (key in {key_sources[0].label})"
    return description


def _ask_until_valid(
    question: str, find_problem: Callable[[str], str | None], default: str = ""
) -> str:
    while True:
        answer = ask(question, default)
        problem = find_problem(answer)
        if not problem:
            return answer
        print_notice(problem)


def _print_result(result: SetupResult, as_json: bool) -> None:
    if as_json:
        print_json(result._asdict() | {"path": str(result.path)})
        return
    if result.changed:
        print_line(f"Wrote {result.path}.")
    else:
        print_line(f"{result.path} is unchanged.")
    print_line(f"The default model is {result.model}.")
    if result.notes:
        print_line("\n".join(result.notes))
    else:
        print_line('Try: oarlock run "explain this project"')


def _print_presets(as_json: bool) -> None:
    if as_json:
        print_json([_preset_as_json(name, preset) for name, preset in PRESETS.items()])
        return
    rows = [("PRESET", "KEY", "API", "BASE URL")]
    for name, preset in PRESETS.items():
        rows.append((name, " ".join(preset.variables) or "-", preset.api, preset.base_url))
    print_table(rows)


def _preset_as_json(name: str, preset: Preset) -> dict[str, object]:
    return {
        "name": name,
        "title": preset.title,
        "api": preset.api,
        "base_url": preset.base_url,
        "variables": preset.variables,
        "model": next(iter(preset.models), None),
    }
