"""This module makes a JSON Schema of a function's annotations, and checks arguments against one."""

from __future__ import annotations

import contextlib
import inspect
import json
import math
import types
from collections.abc import Callable
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from ..base.errors import suggest
from ..base.text import one_line, well_formed
from ..core.messages import Json

_JSON_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean"}
_PYTHON_TYPES_OF: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_NAMED_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_MAX_QUOTED_CHARACTERS = 60


def schema_of(function: Callable[..., object], skip: int = 1) -> Json:
    """Return the schema of the parameters after the first `skip`.

    The text in an `Annotated` becomes a description. Raises TypeError for a parameter that has
    no schema.
    """
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    hint_by_name = {}
    required = []
    for parameter in parameters:
        name = parameter.name
        if name not in hints or parameter.kind not in _NAMED_KINDS:
            raise TypeError(
                f"{parameter} must be a named parameter with a type, as in `{name}: str`"
            )
        hint_by_name[name] = hints[name]
        if parameter.default is parameter.empty:
            required.append(name)
    return _object_schema(hint_by_name, required)


def _object_schema(hints: dict[str, Any], required: list[str]) -> Json:
    properties = {name: _schema_of_hint(hint) for name, hint in hints.items()}
    return {"type": "object", "properties": properties, "required": required}


def _schema_of_hint(hint: Any) -> Json:
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin is Annotated:
        inner, description, *_ = arguments
        return _schema_of_hint(inner) | {"description": str(description)}
    if origin in (types.UnionType, Union):
        members = [member for member in arguments if member is not types.NoneType]
        if len(members) == 1:
            return _schema_of_hint(members[0])
    if origin is Literal and all(isinstance(choice, str) for choice in arguments):
        return {"type": "string", "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema_of_hint(arguments[0])}
    if is_typeddict(hint):
        return _object_schema(get_type_hints(hint), sorted(hint.__required_keys__))
    if hint not in _JSON_TYPE_OF:
        raise TypeError(f"{hint} is not str, int, float, bool, a Literal, list[…] or a TypedDict")
    return {"type": _JSON_TYPE_OF[hint]}


def conform(value: Any, schema: Json, name: str = "arguments") -> Any:
    """Return `value` as the schema wants it. Raises ValueError, in words that let a model retry."""
    json_type = schema["type"]
    value = _coerce(value, json_type)
    if not _is_of_type(value, json_type):
        quoted = one_line(repr(value), _MAX_QUOTED_CHARACTERS)
        raise ValueError(f"{name} must be of type {json_type}, not {quoted}")
    if "enum" in schema and value not in schema["enum"]:
        raise ValueError(f"{name} cannot be {value!r}; {suggest(value, schema['enum'])}")

    if json_type == "string":
        return well_formed(value)
    if json_type == "array":
        items = schema["items"]
        return [conform(item, items, f"{name}[{index}]") for index, item in enumerate(value)]
    if json_type == "object":
        return _conform_object(value, schema, name)
    return value


def _coerce(value: Any, json_type: str) -> Any:
    """Undo two habits of models: they quote numbers and lists, and write 2.0 for 2."""
    if isinstance(value, str) and json_type != "string":
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if json_type == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _is_of_type(value: object, json_type: str) -> bool:
    if isinstance(value, float) and not math.isfinite(value):
        return False
    return type(value) in _PYTHON_TYPES_OF[json_type]  # isinstance would take True for an int


def _conform_object(value: Json, schema: Json, name: str) -> Json:
    properties = schema["properties"]
    given = {key: item for key, item in value.items() if item is not None}
    unknown = [key for key in given if key not in properties]
    if unknown:
        key = unknown[0]
        raise ValueError(f"{key!r} is not one of the {name}; {suggest(key, properties)}")
    missing = [key for key in schema["required"] if key not in given]
    if missing:
        raise ValueError(f"{missing[0]!r} is missing from the {name}")
    return {key: conform(item, properties[key], key) for key, item in given.items()}
