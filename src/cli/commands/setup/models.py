"""This module declares `oarlock models`, which lists models with their windows and prices."""

from typing import Annotated

from attrs import asdict

from ....base.folders import Folders
from ....config.models import price_list
from ....config.models.catalogue import ListedModel, list_models
from ....providers.local.server import is_installed
from ...output.console import print_json, print_line, print_notice, print_table
from ...parsing import AsJson, Workspace, argument, new_app, switch
from ...settings import settings_with_providers

_UNKNOWN = "?"

app = new_app()


@app.command()
def models(
    word: Annotated[str, argument("[WORD]", "Search every known model's name for this.")] = "",
    refresh: Annotated[bool, switch("--refresh", "Download the newest prices.")] = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List the configured models and a few of each preset. * marks the default."""
    if refresh:
        _refresh_prices()
    settings = settings_with_providers(workspace)
    found = list_models(settings, word, last_resort=not is_installed())
    if as_json:
        print_json([asdict(model) for model in found])
    elif found:
        header = ("MODEL", "WINDOW", "INPUTS", "$/M IN", "$/M OUT", "KEY")
        print_table([header, *map(_model_row, found)])
    else:
        print_line("No known model matches. --model takes any PROVIDER/ID all the same.")


def _refresh_prices() -> None:
    from ....providers.prices import download_prices

    url = price_list.download_url()
    model_count = download_prices(url, Folders.find().cache)
    print_notice(f"Downloaded a price list of {model_count:,} models from {url}.")


def _model_row(model: ListedModel) -> tuple[str, ...]:
    name = model.reference
    if model.default:
        name += " *"
    inputs = ", ".join(model.inputs or [_UNKNOWN])
    prices = (_UNKNOWN, _UNKNOWN)
    if model.price:
        prices = (f"{model.price.input:g}", f"{model.price.output:g}")
    return (name, _format_window(model.window), inputs, *prices, _format_key(model))


def _format_window(tokens: int | None) -> str:
    if not tokens:
        return _UNKNOWN
    if tokens >= 1_000_000:
        return f"{tokens / 1_000_000:.3g}m"
    if tokens >= 10_000:
        return f"{tokens // 1000}k"
    return str(tokens)


def _format_key(model: ListedModel) -> str:
    if model.key_source:
        return model.key_source
    if model.ready:  # it needs no key
        return "-"
    return "missing"
