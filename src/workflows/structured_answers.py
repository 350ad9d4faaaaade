"""This module asks a model that has no tools for an answer that fits a JSON Schema."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import AsyncIterator

from ..base.errors import OarlockError
from ..config.options import Options
from ..core.messages import Json
from ..runtime.runtime import Runtime, open_runtime
from .context import RepoRun

_MAX_STEPS = 6


class NoStructuredAnswerError(OarlockError):
    """The model's turn ended without an answer that fits the schema."""

    kind = "model"


class StructuredModel:
    """This puts each question to a model in a new session."""

    def __init__(self, run: RepoRun, runtime: Runtime, empty_folder: str) -> None:
        self._run = run
        self._runtime = runtime
        self._empty_folder = empty_folder

    async def ask_small(self, prompt: str, schema: Json) -> Json:
        """Ask the small model, which judges and chooses."""
        return await self._ask(self._run.context.settings.small_model, prompt, schema)

    async def ask_strong(self, prompt: str, schema: Json) -> Json:
        """Ask the strong model, which writes."""
        return await self._ask(self._run.context.settings.strong_model, prompt, schema)

    async def _ask(self, model: str | None, prompt: str, schema: Json) -> Json:
        await self._run.wait_while_paused()
        options = Options(
            workspace=self._empty_folder,
            model=model,
            tools=(),
            permission="read-only",
            policy="read-only",
            output_schema=schema,
            snapshots=False,
            max_steps=_MAX_STEPS,
        )
        async with self._runtime.open_session(options) as session:
            result = await session.prompt(prompt)
        if result.status != "completed":
            raise NoStructuredAnswerError(result.error or f"the model's turn was {result.status}.")
        answer: Json = json.loads(result.text)
        return answer


@contextlib.asynccontextmanager
async def open_structured_model(run: RepoRun) -> AsyncIterator[StructuredModel]:
    """Yield a model whose workspace is empty, so that no project's files become instructions."""
    with tempfile.TemporaryDirectory(prefix="oarlock-repo-") as empty_folder:
        async with open_runtime(on_notice=run.context.notify) as runtime:
            yield StructuredModel(run, runtime, empty_folder)


def object_schema(**properties: Json) -> Json:
    """Return the schema of an object that has exactly these properties."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def text_schema(max_length: int = 500) -> Json:
    """Return the schema of a string that is not blank."""
    return {"type": "string", "pattern": r"\S", "maxLength": max_length}


def enum_schema(*values: object) -> Json:
    return {"enum": list(values)}


def array_schema(items: Json, *, min_items: int = 0, max_items: int) -> Json:
    return {"type": "array", "items": items, "minItems": min_items, "maxItems": max_items}
