"""Whether a final answer fits the schema that the user asked for."""

from __future__ import annotations

import json
import re
from itertools import islice

import referencing.exceptions

from ..base.errors import ConfigError
from ..base.text import one_line, to_json
from ..core.messages import Json
from .schema_check import require_usable

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)
_SHOWN_FAULTS = 5


class AnswerSchema:
    def __init__(self, schema: Json) -> None:
        kind = require_usable(schema, "the output schema")
        # An empty registry: by default a `$ref` to a URL would be fetched.
        self._validator = kind(schema, registry=referencing.Registry())
        self.instruction = (
            "Your final answer must be only JSON, with no other text, that fits this schema:\n"
            + to_json(schema)
        )

    def read(self, answer: str) -> tuple[str, str]:
        """The answer without a code fence, and what is wrong with it, if anything."""
        text = fenced[1] if (fenced := _FENCED.fullmatch(answer.strip())) else answer.strip()
        try:
            value = json.loads(text)
            to_json(value)  # refuses NaN, which is not JSON
            errors = list(islice(self._validator.iter_errors(value), _SHOWN_FAULTS))
        except (ValueError, RecursionError) as error:
            return text, f"The answer is not JSON ({error})."
        except referencing.exceptions.Unresolvable as error:
            raise ConfigError(
                f"the output schema refers to {error.ref}, which is not in it. Put that in $defs."
            ) from None
        faults = [f"\n- {error.json_path}: {one_line(error.message, 300)}" for error in errors]
        return text, "".join(["The answer does not fit the schema.", *faults]) if faults else ""
