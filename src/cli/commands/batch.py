"""`oarlock batch`: its flags."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...base.errors import ConfigError, require_choice
from .. import flags, parsing
from ..flags import valued

app = parsing.new_app()


@app.command()
@flags.session_flags("model", "name", "no_snapshots", sampling=True, max_steps=200)
def batch(
    tasks: Annotated[str, Argument(metavar="TASKS", help="JSON Lines, a JSON array or CSV.")],
    out: Annotated[str | None, valued("DIR", "Where results go. Use it again to go on.")] = None,
    jobs: Annotated[int, valued("N", "Tasks at once.", "-j", "--jobs")] = 8,
    max_commands: Annotated[int | None, valued("N", "Commands at once. Default: 4 a core.")] = None,
    check: Annotated[bool, Option("--check", help="Validate, and call no model.")] = False,
    repeat: Annotated[int, valued("N", "Run each task this often.")] = 1,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Also run those that ended without completing.")
    ] = False,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="Likewise, but not the model's own failures.")
    ] = False,
    keep: Annotated[bool, Option("--keep", help="Keep each copy, as DIR/ID/workspace.")] = False,
    predictions: Annotated[str | None, valued("FILE", "Also write SWE-bench's format.")] = None,
    engine: Annotated[str, valued("NAME", "local, or ray.")] = "local",
    mode: Annotated[str, valued("MODE", "text: progress. json: every event.")] = "text",
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
    model: Annotated[
        list[str] | None, valued("NAME", "As for run. Several make a matrix.", "--model")
    ] = None,
    on_ask: Annotated[str | None, valued("WHAT", "deny (default) or wait.")] = None,
    grade_only: Annotated[
        bool, Option("--grade-only", help="Check once, at the end, and tell the model nothing.")
    ] = False,
    setup: Annotated[str | None, valued("COMMAND", "Run before the agent, and cached.")] = None,
    setup_policy: Annotated[str | None, valued("FILE", "The policy for setup.")] = None,
    name: Annotated[str | None, valued("TEXT", "The batch's name in ps. Default: DIR's.")] = None,
    *,
    make_options: flags.MakeOptions,
) -> int:
    """Run many tasks, each on its own copy in its own sandbox. A task's fields override flags."""
    require_choice("--mode", mode, ("text", "json"))
    if not (out or check):
        raise ConfigError("a batch needs a folder for its results. Add --out DIR.")

    from ...fleet.request import BatchRequest
    from ..batch_run import run_batch
    from ..headless import failure_as_event

    gc.freeze()
    gc.enable()
    with failure_as_event(mode == "json"):
        options = make_options(on_ask=on_ask, name=name)
        request = BatchRequest(
            tasks=Path("/dev/stdin" if tasks == "-" else tasks),
            out=Path(out or "/nonexistent"),
            options=options,
            models=tuple(model or ()),
            jobs=jobs,
            commands=max_commands,
            repeat=repeat,
            engine=engine,
            setup=setup,
            setup_policy=setup_policy,
            grade_only=grade_only,
            keep=keep,
            retry_failed=retry_failed,
            retry_errors=retry_errors,
            predictions=Path(predictions) if predictions else None,
            events=mode == "json",
        )
        return run_batch(request, check, as_json)
