"""This module decides whether a final answer fits the schema that the user asked for."""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import NamedTuple

import referencing.exceptions

from ..base.errors import ConfigError
from ..base.text import one_line, to_json
from ..core.messages import Json
from .schema_check import require_usable

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)
_MAX_SHOWN_ERRORS = 5
_MAX_ERROR_CHARACTERS = 300


class ValidatedAnswer(NamedTuple):
    text: str  # without any code fence
    problem: str  # what the model is told, or nothing if the answer fits


class AnswerSchema:
    """This is the user's output schema. Making one raises ConfigError if it cannot be used."""

    def __init__(self, schema: Json) -> None:
        validator_class = require_usable(schema, "the output schema")
        # The registry is empty, because by default a `$ref` to a URL would be fetched.
        self._validator = validator_class(schema, registry=referencing.Registry())
        self.instruction = (
            "Your final answer must be only JSON, with no other text, that fits this schema:\n"
            + to_json(schema)
        )

    def validate(self, answer: str) -> ValidatedAnswer:
        """Raises ConfigError if the fault is the schema's."""
        text = _without_fence(answer.strip())
        try:
            value = json.loads(text)
            to_json(value)  # refuses NaN, which is not JSON
            errors = list(islice(self._validator.iter_errors(value), _MAX_SHOWN_ERRORS))
        except (ValueError, RecursionError) as error:
            return ValidatedAnswer(text, f"The answer is not JSON ({error}).")
        except referencing.exceptions.Unresolvable as error:
            raise ConfigError(
                f"the output schema refers to {error.ref}, which is not in it. Put that in $defs."
            ) from None
        if not errors:
            return ValidatedAnswer(text, "")

        lines = ["The answer does not fit the schema."]
        for mismatch in errors:
            message = one_line(mismatch.message, _MAX_ERROR_CHARACTERS)
            lines.append(f"- {mismatch.json_path}: {message}")
        return ValidatedAnswer(text, "\n".join(lines))


def _without_fence(text: str) -> str:
    fenced = _FENCED.fullmatch(text)
    if fenced:
        return fenced[1]
    return text
