"""This module finds the encoder and the decoder of a wire API."""

from __future__ import annotations

from importlib import import_module
from typing import NamedTuple

from ..config.apis import WIRE_APIS
from .replies.decoder import Decoder
from .requests.encoder import Encoder


class Codec(NamedTuple):
    """Each API's folder defines one of these, as CODEC in its __init__.py."""

    encoder: type[Encoder]
    decoder: type[Decoder]


def load_codec(api: str) -> Codec:
    """Import the folder of one API. A session does not pay for importing the others."""
    codec: Codec = import_module(f".{WIRE_APIS[api].folder}", __package__).CODEC
    return codec
