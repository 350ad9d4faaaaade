"""`repo refine`: yes-or-no questions about an idea. Each is stored before it is shown."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...base.errors import ConfigError, RefusedError
from ...base.text import well_formed
from ...base.tomlfile import structure
from ...core.messages import Json
from ..context import RepoContext
from ..database import digest_of
from ..spec import NAME, Spec
from ..structured_answers import open_asker, record, some, text

MOST_QUESTIONS = 12
_NEXT = """A person wants this built: {idea}

{answers}

Give the one question, to be answered with yes or no, that would settle most about what to \
build. Repeat none. If enough is known for a small first version, give null."""
_WRITE = """Write the spec of a small first version of this: {idea}

{answers}

- requirements: each one testable, and true to the answers.
- test: the shell command that runs the project's own tests.
- checks: acceptance checks. Each `run` is a line of bash, run in the project's folder, that uses \
the program as a user would and exits 0 only if it is right.
There is no network, so rely on the language's standard library."""
_COMMAND = text(2000) | {"not": {"pattern": "\\x00"}}
_SPEC = record(
    name={"type": "string", "pattern": NAME, "not": {"pattern": r"\s"}},
    summary=text(300),
    language=text(40),
    requirements=some(text(), 30, 1),
    test=_COMMAND,
    checks=some(record(name=text(), run=_COMMAND), 20, 1),
)

# Is given a question. Gives yes, no, or enough; or None to stop for now.
Answerer = Callable[[str], Awaitable[str | None]]


class Refined(NamedTuple):
    answers: list[list[str]]  # each question, with its answer
    question: str | None
    spec: Spec | None


async def refine(desk: RepoContext, idea: str, given: str | None, answerer: Answerer) -> Refined:
    """The same idea goes on where it stopped. `given` answers the question that was left open."""
    if not (idea := " ".join(well_formed(idea).split())):
        raise ConfigError("the idea is empty. Say in a sentence what to build.")
    key = f"refine {digest_of(idea)}"
    state: Json = desk.book.note(key) or {"idea": idea, "answers": [], "question": None}
    if given and not state["question"]:
        raise RefusedError("no question about this idea is open. Run it without --answer.")

    def take(answer: str) -> None:
        if answer != "enough":
            state["answers"].append([state["question"], answer])
        state["question"] = None
        state["is_enough"] = answer == "enough" or len(state["answers"]) >= MOST_QUESTIONS
        desk.book.keep_note(key, state)

    if given:
        take(given)
    with desk.working("refine") as work:
        async with open_asker(work) as asker:
            while not state.get("spec"):
                lines = (f"- {question} {answer}" for question, answer in state["answers"])
                known = {"idea": idea, "answers": "\n".join(lines) or "Nothing else is known."}
                if state["question"]:
                    if not (answer := await answerer(state["question"])):
                        work.outcome = "waiting"
                        return Refined(state["answers"], state["question"], None)
                    take(answer)
                elif state.get("is_enough"):
                    state["spec"] = await asker.generate(_WRITE.format(**known), _SPEC)
                else:
                    schema = record(question=text(300) | {"type": ["string", "null"]})
                    state |= await asker.judge(_NEXT.format(**known), schema)
                    state["is_enough"] = not state["question"]
                desk.book.keep_note(key, state)
    return Refined(state["answers"], None, structure(state["spec"], Spec))
