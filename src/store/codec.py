"""This module turns records into the journal's rows, and back."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache

import attrs

from ..base.errors import StoreError
from ..base.text import to_json
from ..core.records import KINDS, Record

RECORD_VERSION = 1


def encode(record: Record) -> tuple[str, int, str]:
    """Return the record's kind, version and body."""
    return record.KIND, RECORD_VERSION, to_json(attrs.asdict(record))


def decode(kind: str, version: int, body: str) -> Record:
    if kind not in KINDS or version > RECORD_VERSION:
        raise StoreError(
            f"this session has a {kind!r} record of version {version}, which a newer Oarlock "
            "wrote. Upgrade Oarlock to open it."
        )
    structure = _load_converter()
    return structure(json.loads(body), KINDS[kind])


@cache
def _load_converter() -> Callable[[object, type[Record]], Record]:
    import cattrs  # a new session reads nothing, and need not pay for this

    return cattrs.Converter(detailed_validation=False).structure
