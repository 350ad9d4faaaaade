"""This module reads a preset's address and headers from the variables that its SDK reads."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from ...base.errors import ConfigError
from ..urls import url_problem
from .presets import Preset


def preset_url(preset: Preset) -> str:
    """Return the preset's address, which may still lack its placeholder. Raises ConfigError."""
    url = os.environ.get(preset.url_variable, "").strip()
    if url:
        problem = url_problem(url)
        if problem:
            raise ConfigError(f"{preset.url_variable}: {problem}")
        return with_path(preset, url)
    for variable in preset.region_variables:
        region = os.environ.get(variable, "").strip()
        if re.fullmatch(r"[a-z0-9-]+", region):
            return preset.base_url.replace(preset.placeholder, region)
    return preset.base_url


def with_path(preset: Preset, url: str) -> str:
    """Add the path that the API is under, since some vendors show their address without it."""
    parts = urlsplit(url)
    if preset.url_path and parts.path.rstrip("/") in ("", "/openai"):
        return parts._replace(path=preset.url_path).geturl()
    return url


def preset_headers(preset: Preset) -> Iterator[tuple[str, str, str]]:
    """Yield the variable, the name and the value of each header. Of two, the later counts."""
    workspace = os.environ.get(preset.workspace_variable, "").strip()
    if workspace:
        yield preset.workspace_variable, "anthropic-workspace-id", workspace
    for line in os.environ.get(preset.headers_variable, "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            yield preset.headers_variable, name.strip(), value.strip()
