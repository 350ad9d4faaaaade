"""Slash commands. To add one, give a function a row in COMMANDS."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...base.errors import RefusedError, suggest
from ...base.files import write_atomically
from ...base.folders import private_folder
from ...base.text import count
from ...config.options import PERMISSIONS
from ..input import clipboard
from ..input.completion import paths_from
from ..input.keys import ACTIONS, spelled
from ..render.blocks import ListingBlock
from ..session.connections import in_background
from . import model, repo, session
from .agents import agents

if TYPE_CHECKING:
    from ..app import App

_LINE = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)


class SlashCommand(NamedTuple):
    run: Callable[[App, str], Awaitable[None]]  # is given the rest of the line
    help: str
    argument: str = ""  # as /help shows it. With none, the command takes none
    choices: Callable[[App, str], Sequence[str]] | None = None  # is given what is typed; may block


class UnknownCommandError(RefusedError):
    pass


def is_command(text: str) -> bool:
    """`/usr/bin/env fails` is a message."""
    return bool(_LINE.fullmatch(text))


async def handle(app: App, line: str) -> None:
    name, *rest = line[1:].split(None, 1)
    argument = "".join(rest).strip()
    if name not in app.extending.commands:
        await app.extending.ask()  # the session may have opened just now
    if name not in (known := app.extending.commands):
        remedy = suggest(f"/{name}", (f"/{other}" for other in known))
        raise UnknownCommandError(
            f"there is no command /{name}; {remedy}\nTo send it as a message, begin with a space."
        )
    if argument and not known[name].argument:
        raise UnknownCommandError(f"/{name} takes nothing after it. Remove the rest.")
    await known[name].run(app, argument)


async def _help(app: App, _: str) -> None:
    known = app.extending.commands
    app.add(ListingBlock([(f"/{name} {c.argument}".strip(), c.help) for name, c in known.items()]))


async def _hotkeys(app: App, _: str) -> None:
    rows = [
        (", ".join(map(spelled, app.keymap.names(action))) or "(no key)", f"{meaning} ({action})")
        for action, (_, meaning) in ACTIONS.items()
    ]
    rows.append(("Up, Down", "History; the draft is kept"))
    rows.append(("Ctrl+K, U, W, Y", "Kill and yank; Alt+Y yanks older text, Ctrl+_ undoes"))
    app.add(ListingBlock(rows + app.extending.hotkeys()))


async def _status(app: App, _: str) -> None:
    talk, status = app.talk, app.talk.status
    window = f" of {status.window:,}" if status.window else ""
    rows = {
        "state": talk.state + f", in process {talk.facts.get('pid')}" * talk.is_attached,
        "workspace": talk.workspace,
        "git": talk.git and f"{talk.git.branch}, {count(talk.git.changes, 'change')}",
        "model": talk.model,
        "thinking": not talk.is_attached and (talk.options.thinking or "the model's default"),
        "sandbox": talk.facts.get("sandbox"),
        "policy": not talk.is_attached
        and str(talk.options.policy or app.settings().default_policy),
        "permission": talk.permission,
        "context": f"{status.context:,}{window} tokens",
        "cost": "not known" if status.cost is None else f"${status.cost:.4f}",
        "queued": len(status.queue) and count(len(status.queue), "message"),
    }
    app.add(ListingBlock([(name, value) for name, value in rows.items() if value]))


async def _image(app: App, typed: str) -> None:
    from ..input.editor import is_image

    if typed:
        path = app.editor.path(typed.strip("'\""))
        if not is_image(path):
            raise RefusedError(f"{typed} is not a PNG, JPEG, GIF or WebP file. Check the path.")
    else:
        data = await in_background(clipboard.image)
        name = f"clipboard-{hashlib.sha256(data).hexdigest()[:8]}.png"
        path = str(private_folder(app.scratch) / name)
        write_atomically(Path(path), data)
    app.editor.images = list(dict.fromkeys((*app.editor.images, path)))


async def _compact(app: App, _: str) -> None:
    if app.talk.status.is_running:
        await app.talk.send("compact")
        return app.tell("The conversation is summarised before the next request.")
    async with app.talk.busy("summarising"):
        await app.talk.send("compact")
    return None


async def _pause(app: App, _: str) -> None:
    if not app.talk.status.is_running:
        raise RefusedError("no turn is running, so there is nothing to pause")
    await app.talk.send("continue" if app.talk.status.is_paused else "pause")


async def _continue(app: App, _: str) -> None:
    await (app.talk.send("continue") if app.talk.status.is_running else app.talk.carry_on())


async def _quit(app: App, _: str) -> None:
    app.quit()


def _files(app: App, typed: str) -> list[str]:
    return paths_from(typed, app.talk.workspace)


COMMANDS = {
    "help": SlashCommand(_help, "List the commands"),
    "hotkeys": SlashCommand(_hotkeys, "List the keys"),
    "status": SlashCommand(_status, "Show the model, sandbox, permission and context"),
    "session": SlashCommand(session.session, "Show the session's id, size and cost"),
    "new": SlashCommand(session.new, "Start a new session", "[NAME]"),
    "resume": SlashCommand(
        session.resume, "Open a stored or live session", "[SESSION]", session.names
    ),
    "name": SlashCommand(session.name, "Name this session", "[NAME]"),
    "fork": SlashCommand(session.fork, "Go on in a copy of this session", "[NAME]"),
    "tree": SlashCommand(session.tree, "Go back to any point, or label one"),
    "undo": SlashCommand(session.undo, "Put back the files that a turn changed", "[TURN]"),
    "diff": SlashCommand(session.diff, "Review what the session or a turn changed", "[TURN]"),
    "model": SlashCommand(model.model, "Change the model", "[MODEL]", model.references),
    "scoped-models": SlashCommand(model.scoped_models, "Choose the models to cycle through"),
    "thinking": SlashCommand(model.thinking, "Set the level", "[LEVEL]", lambda *_: model.LEVELS),
    "login": SlashCommand(model.login, "Store a provider's key", "[PROVIDER]", model.providers),
    "compact": SlashCommand(_compact, "Summarise the conversation to make room"),
    "agents": SlashCommand(agents, "List the subagents"),
    "permission": SlashCommand(
        model.permission, "Set what needs a yes", "[MODE]", lambda *_: PERMISSIONS
    ),
    "image": SlashCommand(_image, "Attach a file, or the clipboard's image", "[FILE]", _files),
    "pause": SlashCommand(_pause, "Hold the turn at its next step, or let it go on"),
    "continue": SlashCommand(_continue, "Go on with a paused or unfinished turn"),
    "export": SlashCommand(
        session.export, "Write the session as .html, .md or .jsonl", "[FILE]", _files
    ),
    "repo": SlashCommand(repo.repo, "Run a command of `oarlock repo`", "COMMAND", repo.choices),
    "quit": SlashCommand(_quit, "Quit"),
}
