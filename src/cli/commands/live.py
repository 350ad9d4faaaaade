"""The commands that reach a live session from another process."""

import os
import sys
from contextlib import closing, suppress
from typing import Annotated, Any

from typer import Argument, Option

from ...base.errors import ConfigError, RefusedError
from ...base.folders import Folders
from ...base.text import one_line, visible, well_formed
from ...control.client import NoAnswerError, live_sessions
from ...control.target import SessionTarget
from ..output.console import complain, say, say_json, say_table, write
from ..parsing import Json, SessionName, new_app

RequestId = Annotated[
    str | None, Argument(metavar="[ID]", help="The request; default: the one waiting.")
]

app = new_app()


@app.command()
def ps(as_json: Json = False) -> None:
    """List the live sessions of every process."""
    silent: list[str] = []
    sessions = [session for _, session in live_sessions(Folders.find().state, silent)]
    sessions.sort(key=lambda session: session["pid"])
    for complaint in silent:
        complain(complaint)
    if as_json:
        return say_json(sessions)
    rows = [("ID", "NAME", "STATE", "STEP", "TOOL", "TOKENS", "WORKSPACE")]
    for s in sessions:
        step = f"{s['total'] - s['left']}/{s['total']}" if s["state"] == "batch" else str(s["step"])
        numbers = (step, s["tool"] or "-", f"{s['usage']['total_tokens']:,}")
        rows.append((s["id"], s["name"] or "-", s["state"], *numbers, s["workspace"]))
    say_table(rows if sessions else [("No session is live.",)])
    for session in sessions:
        if (request := session["request"]) and not session.get("parent"):  # its parent shows it
            say(f"\n{session['id']} asks ({request['tool']}, {request['id']}):")
            say(visible(request["text"]))
    return None


@app.command()
def watch(
    session: SessionName,
    after: Annotated[int, Option(metavar="SEQ", help="Start after this event.")] = 0,
    as_json: Json = False,
) -> None:
    """Replay a session's events, and follow them until it ends."""
    from attrs import evolve

    from ...core.events import GENERAL, Event
    from ...store.locks import is_held
    from ...store.offline import reading
    from ..output.render import JsonOutput, TextOutput

    target = SessionTarget(session)
    own = (target.live or {}).get("task", GENERAL)
    output = JsonOutput() if as_json else TextOutput(progress=1, agent=own)

    def show(event: Event) -> None:
        nonlocal after
        after = event.data.get("seq", after) if event.agent == own else after
        write(1, "".join(text for _, text in output.render(event)).encode())

    if connection := target.connect():
        with closing(connection), suppress(NoAnswerError, RefusedError):
            connection.ask({"command": "watch", "session": target.id, "after": after})
            for fields in connection.events():
                show(Event(**fields))
    # All of it, or what the socket had not sent. A batch itself is in no journal.
    with suppress(*[ConfigError] * bool(target.live)), reading(target.state, target.id) as stored:
        for event in stored.events():
            if event.data["seq"] > after:
                show(evolve(event, agent=own))
        if stored.state.in_turn and not is_held(target.state, target.id):
            complain(f"its process ended in mid-turn. To go on: oarlock run --resume {target.id}")


@app.command()
def steer(
    session: SessionName,
    text: Annotated[
        str | None, Argument(metavar="[TEXT]", help="The message; - for stdin.")
    ] = None,
    now: Annotated[bool, Option("--now", help="Cut the running reply or command short.")] = False,
    follow_up: Annotated[
        bool, Option("--follow-up", help="Start a new turn after this one.")
    ] = False,
    id: Annotated[str | None, Option(metavar="KEY", help="Makes a retry harmless.")] = None,
    wait: Annotated[bool, Option("--wait", help="Return once the model was sent it.")] = False,
    list_: Annotated[bool, Option("--list", help="List the undelivered messages.")] = False,
    withdraw: Annotated[str | None, Option(metavar="ID", help="Take one of them back.")] = None,
    as_json: Json = False,
) -> None:
    """Send a message into a running turn. Exit 0: it is stored, and arrives exactly once."""
    if [text is not None, list_, withdraw is not None].count(True) != 1:
        raise ConfigError("give one of TEXT, --list and --withdraw ID")
    if now and follow_up:
        raise ConfigError("--now and --follow-up contradict each other. Keep one.")
    text = sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text
    target = SessionTarget(session)
    if withdraw is not None:
        _report(target, target.send("withdraw", id=withdraw), as_json)
    elif text is not None:
        delivery = "now" if now else "follow_up" if follow_up else "next"
        key = id or os.urandom(6).hex()
        reply = target.send("steer", text=well_formed(text), delivery=delivery, id=key, wait=wait)
        say_json(reply) if as_json else say(reply["id"])
    elif as_json:
        say_json(target.waiting()["queue"])
    else:
        say_table(
            [(m["id"], m["delivery"], one_line(m["text"])) for m in target.waiting()["queue"]]
        )


@app.command()
def pause(session: SessionName) -> None:
    """Let what is running finish, and start nothing more."""
    SessionTarget(session).send("pause")


@app.command("continue")
def continue_(session: SessionName) -> None:
    """Let a paused turn go on."""
    SessionTarget(session).send("continue")


@app.command()
def cancel(session: SessionName) -> None:
    """End the turn. A command is asked to stop, and killed after 3 s."""
    SessionTarget(session).send("cancel")


@app.command()
def approve(
    session: SessionName,
    id: RequestId = None,
    for_session: Annotated[
        bool, Option("--for-session", help="Also for this command, or this file, from now on.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say yes to a waiting request."""
    target = SessionTarget(session)
    _report(target, target.send("approve", id=id, for_session=for_session), as_json)


@app.command()
def reject(
    session: SessionName,
    id: RequestId = None,
    reason: Annotated[str, Option(metavar="TEXT", help="What the model is told.")] = "",
    as_json: Json = False,
) -> None:
    """Say no to a waiting request, or decline a question."""
    target = SessionTarget(session)
    _report(target, target.send("reject", id=id, reason=reason), as_json)


@app.command()
def answer(
    session: SessionName,
    values: Annotated[
        list[str], Argument(metavar="VALUE...", help="NAME=VALUE, or for a lone field its value.")
    ],
    id: Annotated[str | None, Option("--id", metavar="ID", help="The request.")] = None,
    as_json: Json = False,
) -> None:
    """Answer the agent's question. Separate several choices with commas."""
    target = SessionTarget(session)
    if not (request := target.waiting()["request"]):
        raise RefusedError("no question is waiting for an answer. See `oarlock ps`.")
    names = [field["name"] for field in request["fields"]]
    if len(names) == len(values) == 1 and not values[0].startswith(f"{names[0]}="):
        values = [f"{names[0]}={values[0]}"]
    given = dict(value.partition("=")[::2] for value in values)
    _report(target, target.send("answer", id=id or request["id"], values=given), as_json)


def _report(target: SessionTarget, reply: dict[str, Any], as_json: bool) -> None:
    if as_json:
        say_json(reply)
    elif reply.get("stored"):
        say(f"Stored. To carry on: oarlock run --resume {target.id}")
