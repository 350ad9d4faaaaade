"""`oarlock` and `oarlock resume`: the flags of the terminal UI."""

import gc
import os
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context

from ...base.errors import ConfigError
from ...sandbox.backends import forkserver
from .. import COMMANDS, flags
from ..output.console import say
from ..parsing import invoke, new_app

if TYPE_CHECKING:
    from ...config.options import Options
    from ...config.settings import Settings

app = new_app()


@app.command()
@flags.session_flags("output_schema")
def resume(
    context: Context,
    session: Annotated[
        str | None,
        Argument(
            metavar="[SESSION]", help="An id, the start of one, or a name. Default: pick one."
        ),
    ] = None,
    images: flags.Images = None,
    *,
    make_options: flags.MakeOptions,
) -> int:
    """Open the terminal UI on a stored session, or attach it to a live one.

    Bare `oarlock` takes the same options, and starts a new session.
    """
    is_new = context.info_name == "oarlock"
    if is_new and session is not None:
        raise ConfigError(
            f"unexpected {session!r}. A prompt goes with `run`, and a session with `resume`."
        )
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise ConfigError(
            "the terminal UI needs a terminal. Use `oarlock run PROMPT`, or see `oarlock --help`."
        )
    forkserver.connection()  # it starts on the other core while we import

    from ...tui.main import run

    gc.freeze()
    gc.enable()
    options = make_options(on_ask="wait")
    settings = _settings(options)
    if is_new and not _has_model(options, settings):
        say("No model is set up yet, so this is `oarlock init`.\n")
        if status := invoke(import_module(f".{COMMANDS['init'][0]}", __package__).app, "init", []):
            return status
        settings = _settings(options)
    return run(options, settings, None if is_new else session or "", images or [])


app.command("")(resume)


def _settings(options: "Options") -> "Settings":
    from ...base.folders import Folders
    from ...config.settings import load_settings
    from ...sandbox.warm import real_workspace

    return load_settings(Folders.find(), real_workspace(options.workspace or "."))


def _has_model(options: "Options", settings: "Settings") -> bool:
    from ...config.models.model_config import providers_with_keys

    named = options.model or options.base_url or settings.model
    return bool(named) or len(providers_with_keys(settings)) == 1
