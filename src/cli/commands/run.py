"""`oarlock run`: its flags."""

import gc
from typing import Annotated

from typer import Argument, Option

from ...base.errors import ConfigError, require_choice
from ...sandbox.backends import forkserver
from .. import flags
from ..flags import valued
from ..parsing import new_app

app = new_app()


@app.command()
@flags.session_flags(sampling=True, max_steps=200)
def run(
    prompt: Annotated[
        str | None, Argument(metavar="[PROMPT]", help="The task. With - or a pipe, stdin.")
    ] = None,
    mode: Annotated[str, valued("MODE", "text: the answer. json: one event a line.")] = "text",
    input: Annotated[
        str, valued("FORMAT", "text, or json: take steering commands on stdin, one a line.")
    ] = "text",
    stdin: Annotated[bool, Option("--stdin", help="Add what is piped in to PROMPT.")] = False,
    images: flags.Images = None,
    on_ask: Annotated[
        str | None, valued("WHAT", "deny, wait or park. Default: ask at the terminal, else deny.")
    ] = None,
    resume: Annotated[str | None, valued("SESSION", "Add a turn to a stored session.")] = None,
    *,
    make_options: flags.MakeOptions,
) -> int:
    """Run one turn of the agent in a sandbox: the answer on stdout, progress on stderr."""
    require_choice("--mode", mode, ("text", "json"))
    require_choice("--input", input, ("text", "json"))
    forkserver.connection()  # it starts on the other core while we import

    from ..headless import failure_as_event, run_headless
    from ..piped import read_prompt

    gc.freeze()
    gc.enable()
    with failure_as_event(mode == "json"):
        options = make_options(on_ask=on_ask, resume=resume)
        if input == "text":
            prompt = read_prompt(prompt, add_stdin=stdin, resuming=resume is not None)
        elif stdin:
            raise ConfigError("with --input json, stdin has commands. Leave out --stdin.")
        elif prompt == "-":
            raise ConfigError(
                'with --input json, stdin has commands. Send {"command": "prompt", …}.'
            )
        return run_headless(options, prompt, images or [], mode == "json", input == "json")
