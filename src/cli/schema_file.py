"""This module reads the JSON Schema file that `--output-schema` names."""

from typing import Any

from ..base.errors import ConfigError
from ..base.userfile import parse_json, read_text


def read_schema(path: str) -> dict[str, Any]:
    """Return the schema. Raises ConfigError if an answer could not be checked against it."""
    from ..verification.schema_check import require_usable

    schema = parse_json(read_text(path), path)
    if not isinstance(schema, dict):
        raise ConfigError(f'{path} is not a schema. Write one such as {{"type": "object"}}.')
    require_usable(schema, path)
    return schema
