"""This module fits a tool's JSON Schema to what vendors accept, and names a refused tool.

Only the model sees the fitted schema. A call is still checked against the tool's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.startup import lazy_regex
from ...core.messages import Json
from ...core.model import ToolSpec

_NOT_AT_ROOT = ("allOf", "anyOf", "oneOf", "$ref", "not", "enum")
_TOOL_NUMBER = lazy_regex(r"\b(?:function_declarations|tools)(?:\.|\[)(\d{1,6})")
_MOONSHOT_PATH = lazy_regex(r"At path '([^']+)'")


def with_object_root(schema: Json) -> Json:
    """Return `schema` as one plain object, which is all that most vendors take at the root.

    The object has the properties of every alternative, and its description lists the alternatives.
    """
    if schema.get("type") == "object" and not any(key in schema for key in _NOT_AT_ROOT):
        return schema
    return _flattened(schema, schema, set())


def _flattened(schema: Json, root: Json, followed: set[str]) -> Json:
    """Merge the parts and alternatives of `schema` into one object.

    Each reference is followed once and added to `followed`, since a schema may refer to itself.
    """
    parts = _schemas(schema.get("allOf"))
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        followed.add(reference)
        parts += _schemas([_at(root, reference.split("/")[1:])])
    parts = [_flattened(part, root, followed) for part in parts]
    options = _schemas(schema.get("anyOf")) + _schemas(schema.get("oneOf"))
    options = [_flattened(option, root, followed) for option in options]

    result = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    result["type"] = "object"
    result["properties"] = _all_properties([schema, *parts, *options])
    required = [name for part in (schema, *parts) for name in _required(part)]
    if options:
        required += _required_by_all(options)
        forms = "; ".join(", ".join(_required(option)) or "nothing" for option in options)
        note = f"Give the arguments in one of these forms, which require: {forms}."
        result["description"] = f"{schema.get('description', '')} {note}".strip()
    result["required"] = list(dict.fromkeys(required))
    return result


def _all_properties(schemas: list[Json]) -> Json:
    variants: dict[str, list[Any]] = {}
    for schema in schemas:
        properties = schema.get("properties")
        if not isinstance(properties, dict):
            continue
        for name, variant in properties.items():
            known = variants.setdefault(name, [])
            if variant and variant not in known:  # an alternative may name one and say no more
                known.append(variant)
    result: Json = {}
    for name, known in variants.items():
        if not known:
            result[name] = {}
        elif len(known) == 1:
            result[name] = known[0]
        else:
            result[name] = {"anyOf": known}
    return result


def with_types_inside_any_of(schema: Any) -> Any:
    """Move each `type` that stands beside an `anyOf` into its alternatives, as Moonshot demands."""
    if isinstance(schema, list):
        return [with_types_inside_any_of(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if "type" in result and isinstance(result.get("anyOf"), list):
        shared = {"type": result.pop("type")}
        result["anyOf"] = [shared | option for option in _schemas(result["anyOf"])]
    return {key: with_types_inside_any_of(value) for key, value in result.items()}


def tools_at_fault(tools: Sequence[ToolSpec], complaint: str) -> list[str]:
    """Return the names of the tools that a refusal points at, by number or by a schema's path."""
    numbers = _TOOL_NUMBER.findall(complaint)
    if numbers:
        index = int(numbers[0])
        if "function_declarations" in complaint and len(numbers) > 1:
            index = int(numbers[1])  # Google's tools are all inside tools[0]
        if index >= len(tools):
            return []
        return [tools[index].name]
    path = _MOONSHOT_PATH.search(complaint)
    if not path:
        return []
    steps = path[1].split(".")
    return [tool.name for tool in tools if _at(with_object_root(tool.parameters), steps)]


def _at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def _schemas(value: object) -> list[Json]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    if not isinstance(names, list):
        return []
    return [str(name) for name in names]


def _required_by_all(schemas: list[Json]) -> list[str]:
    first, *others = map(_required, schemas)
    return [name for name in first if all(name in other for other in others)]
