"""Asking a model that has no tools for an answer of a given shape."""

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


class NoStructuredAnswerError(OarlockError):
    kind = "model"


class StructuredModel:
    def __init__(self, work: RepoRun, runtime: Runtime, nowhere: str) -> None:
        self._work, self._runtime, self._nowhere = work, runtime, nowhere

    async def judge(self, prompt: str, schema: Json) -> Json:
        return await self._ask(self._work.desk.settings.small_model, prompt, schema)

    async def generate(self, prompt: str, schema: Json) -> Json:
        return await self._ask(self._work.desk.settings.strong_model, prompt, schema)

    async def _ask(self, model: str | None, prompt: str, schema: Json) -> Json:
        await self._work.heed_pause()
        options = Options(
            workspace=self._nowhere,
            model=model,
            tools=(),
            permission="read-only",
            policy="read-only",
            output_schema=schema,
            snapshots=False,
            max_steps=6,
        )
        async with self._runtime.open_session(options) as session:
            result = await session.prompt(prompt)
        if result.status != "completed":
            raise NoStructuredAnswerError(result.error or f"the model's turn was {result.status}.")
        answer: Json = json.loads(result.text)
        return answer


@contextlib.asynccontextmanager
async def open_asker(work: RepoRun) -> AsyncIterator[StructuredModel]:
    """Its workspace is empty, so no project's files become instructions."""
    with tempfile.TemporaryDirectory(prefix="oarlock-repo-") as nowhere:
        async with open_runtime(on_notice=work.desk.tell) as runtime:
            yield StructuredModel(work, runtime, nowhere)


def record(**properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def text(longest: int = 500) -> Json:
    return {"type": "string", "pattern": r"\S", "maxLength": longest}


def one_of(*values: object) -> Json:
    return {"enum": list(values)}


def some(items: Json, most: int, least: int = 0) -> Json:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}
