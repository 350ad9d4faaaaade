"""This module reads the JSON Schema file that `--output-schema` names."""

import json
from pathlib import Path
from typing import Any

from ..base.errors import ConfigError


def read_schema(path: str) -> dict[str, Any]:
    try:
        schema = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}. Correct that line.") from None
    if not isinstance(schema, dict):
        raise ConfigError(f'{path} is not a schema. Write one such as {{"type": "object"}}.')
    return schema
