"""This module finds what is wrong with an output schema before any model is asked to fit it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import jsonschema
import referencing.exceptions
import referencing.jsonschema
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

from ..base.errors import ConfigError
from ..base.text import one_line
from ..base.userfile import MAX_DEPTH, Key, too_deep, walk
from ..core.messages import Json

_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = ("title", "description", "default", "examples", "definitions")


def require_usable(schema: Json, name: str) -> type[Validator]:
    """Return the validator class of the schema's draft. Raises ConfigError, naming `name`."""
    for key, value in walk(schema):
        if len(key) > MAX_DEPTH:
            raise too_deep(name)
        if isinstance(value, float) and not math.isfinite(value):
            raise _schema_error(name, _json_path(key), "this is not a finite number. Write one")
    if not isinstance(schema, bool) and not isinstance(schema.get("$schema", ""), str):
        raise _schema_error(name, "$.$schema", "this is not a URL in quotes. Correct or remove it")

    try:
        validator_class = jsonschema.validators.validator_for(
            schema, jsonschema.Draft202012Validator
        )
        validator_class.check_schema(schema)
        _References(validator_class, name).check(schema)
    except jsonschema.SchemaError as error:
        problem = one_line(error.message)
        if error.cause:
            problem += f" ({error.cause})"
        raise _schema_error(name, error.json_path, f"{problem}. Correct it") from None
    except RecursionError:
        raise too_deep(name) from None
    except (ValueError, OverflowError, re.error) as error:
        raise ConfigError(
            f"{name} has a pattern or a URL that cannot be used: {error}. Correct it."
        ) from None
    if not isinstance(schema, bool):
        _require_a_constraint(schema, validator_class, name)
    return validator_class


def _require_a_constraint(schema: Json, validator_class: Any, name: str) -> None:
    """Unknown keywords are ignored, so every answer would fit a sample answer or a wrapper."""
    if any(keyword in validator_class.VALIDATORS for keyword in schema):
        return
    for keyword in schema:
        if keyword not in _ANNOTATIONS and not keyword.startswith(("$", "x-")):
            raise ConfigError(
                f"{name} would accept any answer: {keyword!r:.60} is not a keyword that checks "
                'anything. Give the schema itself, such as {"type": "object", "required": ["a"]}.'
            )


class _References:
    """This follows each `$ref` that an answer could lead to. Nothing is ever fetched."""

    def __init__(self, validator_class: Any, name: str) -> None:
        self._validator_class = validator_class
        self._name = name
        draft_id = validator_class.ID_OF(validator_class.META_SCHEMA)
        self._draft = referencing.jsonschema.specification_with(draft_id)
        self._targets: dict[int, Any] = {}  # by the id of the schema that has the `$ref`

    def check(self, root: Json) -> None:
        # The registry holds only the drafts' own schemas.
        waiting = [(root, REGISTRY.resolver_with_root(self._draft.create_resource(root)))]
        seen: dict[int, Json] = {}
        while waiting:
            schema, resolver = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen[id(schema)] = schema
            if "$ref" in schema:
                resolved = self._resolve(schema["$ref"], resolver)
                self._targets[id(schema)] = resolved.contents
                waiting.append((resolved.contents, resolved.resolver))
            if "$dynamicRef" in schema and "$dynamicRef" in self._validator_class.VALIDATORS:
                self._resolve(schema["$dynamicRef"], resolver)
            for pattern in schema.get("patternProperties", ()):
                re.compile(pattern)  # the metaschema of draft 4 does not check these
            # A definition counts only if something refers to it.
            applied = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
            for part in self._draft.subresources_of(applied):
                if isinstance(part, dict):
                    inner = resolver.in_subresource(self._draft.create_resource(part))
                    waiting.append((part, inner))

        cleared: set[int] = set()
        for schema in seen.values():
            self._require_no_cycle(schema, (), cleared)

    def _resolve(self, reference: object, resolver: Any) -> Any:
        try:
            resolved = resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, TypeError, AttributeError, ValueError):
            raise ConfigError(
                f"{self._name} refers to {reference!s:.200}, which is not in it. Put that in $defs."
            ) from None
        if not any(resolved.contents is target for target in self._targets.values()):
            try:
                self._validator_class.check_schema(resolved.contents)
            except jsonschema.SchemaError as error:
                place = f"{reference}{error.json_path.removeprefix('$')}"
                raise _schema_error(
                    self._name, place, f"{one_line(error.message)}. Correct it"
                ) from None
        return resolved

    def _require_no_cycle(self, schema: object, trail: tuple[int, ...], cleared: set[int]) -> None:
        """A schema may refer to itself for a part of the answer, but not for the same value."""
        if not isinstance(schema, dict) or id(schema) in cleared:
            return
        for other in self._for_the_same_value(schema):
            if other is schema or id(other) in trail:
                raise ConfigError(
                    f"{self._name} has a $ref that leads back to itself, by way of "
                    f"{schema!s:.100}. Make it refer to another schema."
                )
            self._require_no_cycle(other, (*trail, id(schema)), cleared)
        cleared.add(id(schema))

    def _for_the_same_value(self, schema: Json) -> Iterator[object]:
        yield self._targets.get(id(schema))
        yield schema.get("not")
        for keyword in ("allOf", "anyOf", "oneOf"):
            if keyword in self._validator_class.VALIDATORS:
                yield from schema.get(keyword, ())


def _json_path(key: Key) -> str:
    return ".".join(["$", *map(str, key)])


def _schema_error(name: str, place: str, problem: str) -> ConfigError:
    return ConfigError(f"{name} is wrong at {place}: {problem}.")
