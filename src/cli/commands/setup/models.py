"""`oarlock models`."""

from typing import Annotated

from attrs import asdict
from typer import Argument, Option

from ....base.errors import OarlockError
from ....base.folders import Folders
from ....config.models import price_list
from ....config.models.catalogue import ListedModel, list_models
from ....core.model import ModelError
from ....providers.local.server import is_installed
from ...output.console import complain, say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...settings import settings_with_providers

app = new_app()


@app.command()
def models(
    word: Annotated[
        str, Argument(metavar="[WORD]", help="Search every known model's name for this.")
    ] = "",
    refresh: Annotated[bool, Option("--refresh", help="Download the newest prices.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """List the configured models and a few of each preset. * marks the default."""
    if refresh:
        _refresh_prices()
    found = list_models(settings_with_providers(workspace), word, last_resort=not is_installed())
    if as_json:
        return say_json([asdict(model) for model in found])
    if not found:
        return say("No known model matches. --model takes any PROVIDER/ID all the same.")
    return say_table([("MODEL", "WINDOW", "INPUTS", "$/M IN", "$/M OUT", "KEY"), *map(_row, found)])


def _refresh_prices() -> None:
    from ....providers.listing import download

    url = price_list.download_url()
    remedy = "The old prices stay. Check your connection, or try again later."
    try:
        status, body = download(url, {})
    except ModelError as error:
        raise OarlockError(f"cannot download {url} ({error.kind} error). {remedy}") from None
    if status != 200:
        raise OarlockError(f"{url} answered {status}. {remedy}")
    count = price_list.store(Folders.find().cache, body)
    complain(f"Downloaded a price list of {count:,} models from {url}.")


def _row(model: ListedModel) -> tuple[str, ...]:
    price = model.price
    return (
        model.reference + " *" * model.default,
        _tokens(model.window) if model.window else "?",
        ", ".join(model.inputs or "?"),
        *((f"{price.input:g}", f"{price.output:g}") if price else "??"),
        model.key_source or ("-" if model.ready else "missing"),
    )


def _tokens(count: int) -> str:
    if count >= 1_000_000:
        return f"{count / 1e6:.3g}m"
    return f"{count // 1000}k" if count >= 10_000 else str(count)
