"""The `oarlock` command. Each subcommand's module is imported only when it is called."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..base.errors import ConfigError, OarlockError, suggest
from .output.console import EXIT_BROKEN_PIPE, EXIT_INTERRUPTED, complain, exit_status

# By name: the module that has it, and its line of help.
COMMANDS = {
    "resume": ("interactive", "Open a stored or live session in the terminal UI"),
    "run": ("run", "Run one turn of the agent, headless"),
    "batch": ("batch", "Run many tasks, each on its own copy, and check them"),
    "ps": ("live", "List the live sessions"),
    "watch": ("live", "Replay a session's events, and follow them"),
    "steer": ("live", "Send a message into a running turn"),
    "pause": ("live", "Hold a turn at the next safe point"),
    "continue": ("live", "Let a paused turn go on"),
    "cancel": ("live", "End a running turn"),
    "approve": ("live", "Say yes to a waiting request"),
    "reject": ("live", "Say no to a waiting request"),
    "answer": ("live", "Answer the agent's question"),
    "sessions": ("sessions", "List, show, fork, export and undo stored sessions"),
    "repo": ("repo.main", "Triage, fix and start repositories, behind a human gate"),
    "sandbox": ("sandbox", "Run, explain and test a sandbox, without a model"),
    "acp": ("acp", "Serve an editor over the Agent Client Protocol, on stdio"),
    "serve": ("serve", "Serve sessions over HTTP, on loopback"),
    "init": ("setup.init", "Set up a provider and a default model"),
    "auth": ("setup.auth", "Store, remove and list API keys"),
    "models": ("setup.models", "List models, with their windows, prices and keys"),
    "trust": ("setup.trust", "Let this project's .oarlock folder take effect"),
    "mcp": ("setup.mcp", "Add, list and remove MCP servers"),
    "ext": ("setup.ext", "Install, list and remove extensions"),
    "notes": ("setup.notes", "Set up a folder for research and long-running work"),
    "python": ("setup.python", "Set up a Python with common libraries for sandboxes"),
    "doctor": ("setup.doctor", "Check the set-up, and say how to mend it"),
    "completion": ("setup.completion", "Print a completion script for bash, zsh or fish"),
}


def main() -> NoReturn:
    gc.disable()  # imports make no garbage, and collecting during them costs 15 ms
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # it loads click and rich
    for number in range(3):  # a closed standard stream must not become the journal's descriptor
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
    try:
        status = _dispatch(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except OarlockError as error:
        complain(str(error))
        status = exit_status(error)
    except BrokenPipeError:
        status = EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except Exception as error:
        if os.environ.get("OARLOCK_DEBUG"):
            raise
        complain(f"internal error: {error!r:.300}\nPlease report it; OARLOCK_DEBUG=1 shows where.")
        status = 1
    os._exit(status)  # all is closed and flushed; tearing down modules would take 30 ms


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or [""]
    if name in ("--version", "-V"):
        print(f"oarlock {__version__}")
        return 0
    if name in ("--help", "-h", "help"):
        print("Usage: oarlock [COMMAND] [OPTIONS]\n\nA coding agent that works in a real sandbox.")
        print("With no command it opens the terminal UI, which takes the options of `resume`.\n")
        for command, (_, summary) in COMMANDS.items():
            print(f"  {command:12}{summary}")
        print("\nSee `oarlock COMMAND --help`.")
        return 0
    is_bare = not arguments or name.startswith("-")
    if not is_bare and name not in COMMANDS:
        raise ConfigError(f"unknown command {name!r}; {suggest(name, COMMANDS)}")

    from ..extensions.prints import reserve_stdout
    from .parsing import invoke

    reserve_stdout()
    if is_bare:
        return invoke(import_module(".commands.interactive", __name__).app, "", arguments)
    return invoke(import_module(f".commands.{COMMANDS[name][0]}", __name__).app, name, rest)
