"""A message that starts with `/skill:NAME` is stored with that skill's text after it."""

from __future__ import annotations

import re

SKILL_CALL_PREFIX = "/skill:"
_LOADED_SKILL = r'(?s)\n\n<skill name="[^"]+" sha256="\w{64}">\n.*</skill>\Z'


def as_typed(message: str) -> str:
    """Return a stored message as the user typed it, without the skill that it called."""
    if not message.startswith(SKILL_CALL_PREFIX):
        return message
    return re.sub(_LOADED_SKILL, "", message)
