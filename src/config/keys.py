"""Secret values in config.toml: a literal, `$VAR`, `${VAR}` or `!command`.

Errors name where a value was to come from, and never the value.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess

from ..base.errors import ConfigError

_COMMAND_SECONDS = 30
_REFERENCE = re.compile(r"\$(?:([$!])|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")


def resolve(value: str, source: str, folder: str | None = None) -> str:
    return header_value(expand(value, source, folder), source)


def expand(value: str, source: str, folder: str | None) -> str:
    """A command runs in `folder`, so that `./script` is never a workspace's by chance."""

    def substitute(reference: re.Match[str]) -> str:
        name = reference[2] or reference[3]
        if name and not os.environ.get(name):
            raise ConfigError(f"{source} needs the variable {name}, which is not set. Export it.")
        return reference[1] or os.environ[name]

    if value.startswith("!"):
        return _run(value[1:], source, folder).strip()
    return _REFERENCE.sub(substitute, value)


def is_literal(value: str) -> bool:
    """Whether the secret itself is written there."""
    return not value.startswith("!") and not any(r[2] or r[3] for r in _REFERENCE.finditer(value))


def without_secrets(url: str) -> str:
    """`url` with no login and no query."""
    return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", url, flags=re.DOTALL)


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII))


def header_value(text: str, source: str) -> str:
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise ConfigError(f"{source} has a line break or a character beyond ASCII. Correct it.")
    return text


def _run(command: str, source: str, folder: str | None) -> str:
    try:
        done = subprocess.run(
            shlex.split(command) or [""],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # it may quote the key
            cwd=folder,
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        problem = f"took over {_COMMAND_SECONDS} s"
    except (OSError, ValueError) as error:
        problem = f"could not start ({getattr(error, 'strerror', error)})"
    else:
        if done.returncode == 0 and done.stdout.strip():
            return done.stdout.decode(errors="replace")
        problem = f"exited with status {done.returncode}" if done.returncode else "printed nothing"
    raise ConfigError(f"the command in {source} {problem}. Run it by hand to see why.")
