"""This module compares a recorded interface with the present one. Both are nested dicts."""

ANY_TYPE = "any"  # recorded for a key that was only ever seen with the value null


def find_breaks(recorded, present, path=()):
    """Return a sentence for each difference that could break a program. Additions are none."""
    breaks = []
    for name, old in recorded.items():
        place = " > ".join((*path, name))
        if name == "required" and old is True:
            continue  # to become optional breaks nothing
        if name not in present:
            breaks.append(f"{place} is gone")
        elif isinstance(old, dict) and isinstance(present[name], dict):
            breaks += find_breaks(old, present[name], (*path, name))
        elif old != ANY_TYPE and old != present[name]:
            breaks.append(f"{place} was {old!r} and is now {present[name]!r}")

    for name, new in present.items():
        if _is_required(new) and not _is_required(recorded.get(name)):
            place = " > ".join((*path, name))
            breaks.append(f"{place} is now required")
    return breaks


def _is_required(entry):
    return isinstance(entry, dict) and entry.get("required") is True


def shape_of(*documents):
    """Return the JSON type at each path of the documents, such as `{"usage.turns": "number"}`."""
    types = {}
    for document in documents:
        for path, value in _walk(document, ""):
            types.setdefault(path, set())
            if value is not None:
                types[path].add(_type_name(value))
    types.pop("", None)
    return {path: " or ".join(sorted(types[path])) or ANY_TYPE for path in sorted(types)}


def _walk(value, path):
    yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _walk(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, f"{path}[]")


def _type_name(value):
    names = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
    return names.get(type(value), "object")
