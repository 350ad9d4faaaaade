"""This module recognises a tool call that a model wrote into its text instead of making it.

That happens when a server does not parse its model's format, or when a small model imitates one.
Only the name of an offered tool counts, and nothing that is quoted as an example does.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator

# Each of these formats has the tool's name as its one group.
_MARKED_CALLS = (
    r"<(?:tool_call|tool_use|function_call)>\s*([\w.-]+)",  # GLM
    r'<(?:tool_call|tool_use|function_call)>[^<]{0,2000}?"name"\s*:\s*"([\w.-]+)"',  # Hermes
    r"<function=([\w.-]+)",  # Qwen's coders, Llama
    r'invoke name="([\w.-]+)"',  # Claude, DeepSeek, MiniMax
    r'\[TOOL_CALLS\]\s*(?:\[\s*\{\s*"name"\s*:\s*")?([\w.-]+)',  # Mistral
    r"(?:to=|<\|tool_call_begin\|>\s*)functions\.([\w-]+)",  # gpt-oss, Kimi
    r"\A\s*\[?([\w.-]+)\(\w+=",  # the whole reply is a call in Python's syntax
)
# A last sentence such as "I will now use the read tool to open it."
_ANNOUNCEMENT = (
    r"(?:\A|[.!:]\s+|\n)(?:(?:Now|Next|First),? )?(?:I will|I'll|I am going to|[Ll]et me|[Ll]et's) "
    r"(?:now )?(?:use|call|invoke) the `?([\w.-]+)`? (?:tool|function)\b(?:[^.!?\n]|\.\S)*[.:]?\Z"
)
_LAST_SENTENCE_CHARACTERS = 400
_INLINE_CODE = r"(?<!`)`[^`\n]+`(?!`)"
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input")
_WRAPPER_KEYS = ("function", "function_call", "tool_call", "tool_calls")


def has_marked_call(text: str, tools: Collection[str]) -> bool:
    """Say whether `text` has a call in a model's own markup, or ends by announcing one."""
    unquoted = "\n".join(part for language, part in _parts(text) if language != "text")
    unquoted = re.sub(_INLINE_CODE, "", unquoted)
    names = re.findall(_ANNOUNCEMENT, text.strip()[-_LAST_SENTENCE_CHARACTERS:])
    for pattern in _MARKED_CALLS:
        names += re.findall(pattern, unquoted)
    return any(name in tools for name in names)


def has_json_call(text: str, tools: Collection[str]) -> bool:
    """Say whether `text`, or a JSON code block in it, is a call written as JSON."""
    for language, part in _parts(text):
        if language not in ("", "json", "tool_call", "tool_code"):
            continue
        try:
            value, _ = json.JSONDecoder(strict=False).raw_decode(part.strip())
            if _is_call(value, tools):
                return True
        except (ValueError, RecursionError):
            continue
    return False


def _parts(text: str) -> Iterator[tuple[str, str]]:
    """Split `text` at its code fences, and yield each part with the language that it names."""
    language = ""
    lines: list[str] = []
    in_block = False
    for line in text.split("\n"):
        if not line.lstrip().startswith("```"):
            lines.append(line)
            continue
        yield language, "\n".join(lines)
        lines = []
        in_block = not in_block
        language = line.strip().strip("`").strip().lower() if in_block else ""
    yield language, "\n".join(lines)


def _is_call(value: object, tools: Collection[str]) -> bool:
    if isinstance(value, list):
        return any(_is_call(item, tools) for item in value)
    if not isinstance(value, dict):
        return False
    if any(_is_call(value.get(key), tools) for key in _WRAPPER_KEYS):
        return True
    if "description" in value:  # this defines a tool, and does not call it
        return False
    names = [value.get(key) for key in _NAME_KEYS]
    names_a_tool = any(isinstance(name, str) and name in tools for name in names)
    return names_a_tool and any(key in value for key in _ARGUMENT_KEYS)
