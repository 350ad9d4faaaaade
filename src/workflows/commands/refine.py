"""`repo refine` turns an idea into a spec, by asking the user yes-or-no questions.

Each question is stored before it is shown, so the same idea continues where it stopped.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...base.errors import ConfigError, RefusedError
from ...base.structuring import structure
from ...base.text import well_formed
from ...core.messages import Json
from ..context import RepoContext
from ..database import digest_of
from ..spec import NAME_PATTERN, Spec
from ..structured_answers import (
    StructuredModel,
    array_schema,
    object_schema,
    open_structured_model,
    text_schema,
)

MAX_QUESTIONS = 12
_QUESTION_PROMPT = """A person wants this built: {idea}

{answers}

Give the one question, to be answered with yes or no, that would settle most about what to \
build. Repeat none. If enough is known for a small first version, give null."""
_SPEC_PROMPT = """Write the spec of a small first version of this: {idea}

{answers}

- requirements: each one testable, and true to the answers.
- test: the shell command that runs the project's own tests.
- checks: acceptance checks. Each `run` is a line of bash, run in the project's folder, that uses \
the program as a user would and exits 0 only if it is right.
There is no network, so rely on the language's standard library."""

_QUESTION_SCHEMA = object_schema(question=text_schema(300) | {"type": ["string", "null"]})
_COMMAND_SCHEMA = text_schema(2000) | {"not": {"pattern": "\\x00"}}
_CHECK_SCHEMA = object_schema(name=text_schema(), run=_COMMAND_SCHEMA)
_SPEC_SCHEMA = object_schema(
    name={"type": "string", "pattern": NAME_PATTERN, "not": {"pattern": r"\s"}},
    summary=text_schema(300),
    language=text_schema(40),
    requirements=array_schema(text_schema(), min_items=1, max_items=30),
    test=_COMMAND_SCHEMA,
    checks=array_schema(_CHECK_SCHEMA, min_items=1, max_items=20),
)

# This puts a question to the user. It returns "yes", "no" or "enough", or None to stop for now.
AskUser = Callable[[str], Awaitable[str | None]]


class Refined(NamedTuple):
    """This is how far refining got: it has either an open question or the spec."""

    answers: list[list[str]]  # each question, with its answer
    question: str | None
    spec: Spec | None


async def refine(
    context: RepoContext, idea: str, given_answer: str | None, ask_user: AskUser
) -> Refined:
    """Ask questions until the spec is written. `given_answer` answers the one left open."""
    idea = " ".join(well_formed(idea).split())
    if not idea:
        raise ConfigError("the idea is empty. Say in a sentence what to build.")
    interview = _Interview(context, idea)
    if given_answer:
        if not interview.question:
            raise RefusedError("no question about this idea is open. Run it without --answer.")
        interview.record_answer(given_answer)

    with context.recorded_run("refine") as run:
        async with open_structured_model(run) as model:
            while not interview.spec:
                if interview.question:
                    answer = await ask_user(interview.question)
                    if not answer:
                        run.outcome = "waiting"
                        return Refined(interview.answers, interview.question, spec=None)
                    interview.record_answer(answer)
                elif interview.is_enough:
                    await interview.write_spec(model)
                else:
                    await interview.choose_question(model)
    return Refined(interview.answers, question=None, spec=structure(interview.spec, Spec))


class _Interview:
    """This holds the questions and answers about one idea, and saves each change as a note."""

    def __init__(self, context: RepoContext, idea: str) -> None:
        self._context = context
        self._idea = idea
        self._note_key = f"refine {digest_of(idea)}"
        note = context.database.load_note(self._note_key) or {}
        self.answers: list[list[str]] = note.get("answers", [])
        self.question: str | None = note.get("question")
        self.is_enough: bool = note.get("is_enough", False)
        self.spec: Json | None = note.get("spec")

    def record_answer(self, answer: str) -> None:
        assert self.question
        if answer != "enough":
            self.answers.append([self.question, answer])
        self.question = None
        self.is_enough = answer == "enough" or len(self.answers) >= MAX_QUESTIONS
        self._save()

    async def choose_question(self, model: StructuredModel) -> None:
        reply = await model.ask_small(self._fill_in(_QUESTION_PROMPT), _QUESTION_SCHEMA)
        self.question = reply["question"]
        self.is_enough = not self.question
        self._save()

    async def write_spec(self, model: StructuredModel) -> None:
        self.spec = await model.ask_strong(self._fill_in(_SPEC_PROMPT), _SPEC_SCHEMA)
        self._save()

    def _fill_in(self, prompt: str) -> str:
        lines = [f"- {question} {answer}" for question, answer in self.answers]
        return prompt.format(idea=self._idea, answers="\n".join(lines) or "Nothing else is known.")

    def _save(self) -> None:
        note: Json = {
            "idea": self._idea,
            "answers": self.answers,
            "question": self.question,
            "is_enough": self.is_enough,
        }
        if self.spec:
            note["spec"] = self.spec
        self._context.database.save_note(self._note_key, note)
