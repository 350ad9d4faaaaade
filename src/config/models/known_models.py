"""This module holds what the price list lacks: output limits, and some windows and prices.

The figures come from the model tables of pi, LiteLLM and LangChain, as of December 2026. Where
those disagree, this has the lowest output limit, since a server refuses one that is too high.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..tables import Price


class ModelLimits(NamedTuple):
    """These are a model's limits in tokens. None means that one is not known."""

    window: int | None = None
    output: int | None = None


# The weights of these models are not public, so any gateway to one has its maker's limits. A
# pattern matches the start of the lower-case id, or of what follows a prefix such as "openai/".
_AT_ANY_ADDRESS = {
    r"claude-(opus|sonnet|haiku|fable|mythos)-5\b": ModelLimits(1_000_000, 128_000),
    r"claude-(opus|sonnet)-4[-.][678]\b": ModelLimits(1_000_000, 128_000),
    r"claude-(opus-4[-.]5|haiku-4[-.]5|sonnet-4)\b": ModelLimits(200_000, 64_000),
    r"claude-opus-4\b": ModelLimits(200_000, 32_000),
    r"gpt-5[\d.]*-chat": ModelLimits(128_000, 16_384),
    r"gpt-6\b": ModelLimits(1_050_000, 128_000),
    r"gpt-5\b": ModelLimits(400_000, 128_000),
    r"gpt-4\.1(-mini|-nano)?(-[\d-]+)?$": ModelLimits(1_047_576, 32_768),
    r"gpt-4o(-mini)?$": ModelLimits(128_000, 16_384),
    r"(o3|o3-pro|o4-mini)$": ModelLimits(200_000, 100_000),
    r"gemini-.*(image|audio|tts|live)": ModelLimits(),
    r"gemini-4-carbon": ModelLimits(1_048_576, 32_768),
    r"gemini-(2\.5|[34]|flash|pro-latest)\b": ModelLimits(1_048_576, 65_536),
}

_GLM = {
    r"^glm-5\.[234]": ModelLimits(1_000_000, 128_000),
    r"^glm-(4\.[67]|5|5\.1|5-turbo)$": ModelLimits(200_000, 128_000),
}

# Any other model's limits depend on who serves it. The keys are those of `Preset.prices`. A
# pattern may match anywhere in the lower-case id.
_BY_VENDOR = {
    "cerebras": {
        r"^gpt-oss-120b": ModelLimits(131_072, 32_768),
        r"^qwen-3\.8": ModelLimits(65_536, 32_768),
    },
    "deepseek": {r"^deepseek-(flash|v4)": ModelLimits(1_000_000, 384_000)},
    "fireworks": {
        r"/glm-5p3-flash": ModelLimits(1_048_573, 131_072),
        r"/glm-5p3": ModelLimits(1_048_573, 262_144),
        r"/kimi-k3": ModelLimits(1_048_576, 1_048_576),
    },
    "groq": {
        r"/gpt-oss": ModelLimits(131_072, 65_536),
        r"/qwen3\.8": ModelLimits(131_072, 16_384),
    },
    "mistral": {
        r"^mistral-medium-(latest|2604)": ModelLimits(262_144, 262_144),
        r"^mistral-small-(latest|2603)": ModelLimits(262_144, 256_000),
    },
    "moonshotai": {
        r"^kimi-k3": ModelLimits(1_048_576, 1_048_576),
        r"^kimi-k2\.[67]": ModelLimits(262_144, 262_144),
    },
    "openrouter": {r"^qwen/qwen3\.8-(flash|max)": ModelLimits(1_000_000, 131_072)},
    "qwen": {
        r"^qwen(4-max|3\.8-max|3\.8-flash)": ModelLimits(1_000_000, 131_072),
        r"^qwen3\.[567]-(max|plus|flash)": ModelLimits(1_000_000, 65_536),
    },
    "together": {
        r"/glm-5\.3": ModelLimits(1_048_575, 262_144),
        r"/kimi-k3": ModelLimits(1_048_576, 1_048_576),
    },
    "x-ai": {r"^grok-4\.[567]": ModelLimits(500_000, 500_000)},
    "zai": _GLM,
    "zhipuai": _GLM,
}

# A price applies to prompts that are longer than the number before it.
Tiers = tuple[tuple[int, Price], ...]

_QWEN_PRICES: dict[str, Tiers] = {
    "qwen4-max": ((0, Price(1.5, 4.5, cached=0.075, cache_write=1.875)),),
    "qwen3.8-max": ((0, Price(2, 6, cached=0.25)),),
    "qwen3.8-flash": ((0, Price(0.15, 0.47, cached=0.016, cache_write=0.2)),),
    "qwen3.7-max": ((0, Price(2.5, 7.5, cached=0.5, cache_write=3.125)),),
    "qwen3.7-plus": ((0, Price(0.4, 1.6, cached=0.08)), (256_000, Price(1.2, 4.8, cached=0.24))),
}


def known_limits(vendor: str, id: str) -> ModelLimits:
    """Return the limits of the first pattern that matches. `vendor` may be empty."""
    for pattern, limits in _BY_VENDOR.get(vendor, {}).items():
        if re.search(pattern, id.lower()):
            return limits
    for pattern, limits in _AT_ANY_ADDRESS.items():
        if re.search(rf"(^|[/.]){pattern}", id.lower()):
            return limits
    return ModelLimits()


def known_prices(base_url: str, vendor: str, id: str) -> Tiers:
    """Return a price of DashScope's international region. Its other regions differ."""
    is_other_region = ".aliyuncs.com" in base_url and "//dashscope-intl." not in base_url
    if vendor != "qwen" or is_other_region:
        return ()
    return _QWEN_PRICES.get(id.lower(), ())
