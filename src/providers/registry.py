"""This module opens a model, in whichever API of config/apis.py its endpoint speaks."""

from __future__ import annotations

from ..core.model import Endpoint, Model
from .codec import load_codec
from .streaming import StreamingModel


def open_model(endpoint: Endpoint) -> Model:
    codec = load_codec(endpoint.api)
    return StreamingModel(endpoint, codec.encoder(endpoint), codec.decoder)
