"""This package helps to test what you build on Oarlock, without a real model."""

from .script import Call, Raw, Reply
from .server import ScriptedModel

__all__ = ["Call", "Raw", "Reply", "ScriptedModel"]
