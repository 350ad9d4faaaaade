"""The flags that shape a session, for every command that starts one."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .parsing import Backend, PolicyFile, Workspace
from .schema_file import read_schema

if TYPE_CHECKING:
    from ..config.options import Options

# Gives the flags as Options, with any fields that are passed. Importing Options takes time.
MakeOptions = Callable[..., "Options"]
Command = Callable[..., int]


def valued(metavar: str, help: str, *names: str) -> object:
    return Option(*names, metavar=metavar, help=help)


def _flag(kind: Any, metavar: str, help: str, *names: str) -> tuple[object, None]:
    return Annotated[kind | None, valued(metavar, help, *names)], None


def _switch(name: str, help: str) -> tuple[object, bool]:
    return Annotated[bool, Option(name, help=help)], False


Images = Annotated[list[str] | None, valued("FILE", "Attach an image; repeatable.", "--image")]

_APIS = "openai-completions (default), openai-responses, anthropic-messages or google-generative-ai"
_SHARED: dict[str, tuple[object, object]] = {
    "workspace": (Workspace, None),
    "model": _flag(str, "NAME", "PROVIDER/ID, local, or with --base-url an ID."),
    "base_url": _flag(str, "URL", "An endpoint. Its key: OARLOCK_API_KEY."),
    "api": _flag(str, "NAME", f"The endpoint's API: {_APIS}."),
    "context_window": _flag(str, "N", "In tokens: 32000, 128k or 1m."),
    "thinking": _flag(str, "LEVEL", "off, minimal, low, medium, high, xhigh, max."),
    "sandbox": (Backend, "auto"),
    "policy": (PolicyFile, None),
    "permission": _flag(str, "MODE", "read-only, ask, auto or allow."),
    "unsafe_no_ask": _switch("--unsafe-no-ask", "With --sandbox none, run commands unasked."),
    "tools": _flag(str, "A,B,C", "Offer only these tools."),
    "extensions": _flag(
        list[str], "DIR", "Also load DIR/extension.py; repeatable.", "-e", "--extension"
    ),
    "max_steps": _flag(int, "N", "Stop after this many replies."),
    "max_seconds": _flag(float, "N", "Stop after this long."),
    "max_tokens": _flag(int, "N", "Stop before more tokens than this are used."),
    "max_cost": _flag(float, "USD", "Stop before more than this is spent."),
    "verify": _flag(str, "COMMAND", "A check that decides whether the work is done."),
    "verify_retries": _flag(int, "N", "How often an answer that fails is sent back. Default: 3."),
    "protect": _flag(list[str], "GLOB", "Paths the agent may not change; repeatable."),
    "output_schema": _flag(str, "FILE", "A JSON Schema that the answer must fit."),
    "no_snapshots": _switch("--no-snapshots", "Keep nothing for `sessions diff` and `undo`."),
    "name": _flag(str, "TEXT", "Name the session."),
}
_SAMPLING: dict[str, tuple[object, object]] = {
    "temperature": _flag(float, "X", "The sampling temperature: 0 or more."),
    "seed": _flag(int, "N", "The sampling seed. Each repeat in a batch adds its number."),
}


def session_flags(
    *without: str, sampling: bool = False, **defaults: object
) -> Callable[[Command], Command]:
    """Give a command the shared flags, through its keyword-only parameter `make_options`."""
    offered = dict(_SHARED)
    if sampling:
        offered |= _SAMPLING
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name, usual), annotation=kind
        )
        for name, (kind, usual) in offered.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: Any) -> int:
            values = {flag.name: given.pop(flag.name) for flag in shared}
            return command(make_options=functools.partial(_options, **values), **given)

        own = [
            p for p in inspect.signature(command).parameters.values() if p.name != "make_options"
        ]
        with_flags.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        return with_flags

    return decorate


def _options(
    extensions: list[str] | None,
    output_schema: str | None = None,
    no_snapshots: bool = False,
    **fields: Any,
) -> "Options":
    from ..config.options import Options

    schema = None if output_schema is None else read_schema(output_schema)
    return Options(
        extensions=extensions or (), output_schema=schema, snapshots=not no_snapshots, **fields
    )
