"""This module resolves the secrets in config.toml: a literal, `$VAR`, `${VAR}` or `!command`.

`$$` and `$!` stand for a plain `$` and `!`. Each `source` argument says where the value was
written. Errors name that place, and never the value.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess

from ..base.errors import ConfigError
from ..base.startup import lazy_regex

_COMMAND_SECONDS = 30
_REFERENCE = lazy_regex(
    r"\$(?:(?P<escaped>[$!])|(?P<bare>[A-Za-z_]\w*)|\{(?P<braced>[A-Za-z_]\w*)\})"
)
_LOGIN_OR_QUERY = lazy_regex(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)
_HEADER_NAME = lazy_regex(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def resolve(value: str, source: str, folder: str | None = None) -> str:
    """Expand `value`, and check that the result can be sent in a header."""
    return header_value(expand(value, source, folder), source)


def expand(value: str, source: str, folder: str | None) -> str:
    """Substitute the variables in `value`, or run its command. Raises ConfigError.

    A command runs in `folder`, so that `./script` is never a workspace's file by chance.
    """
    if value.startswith("!"):
        return _run(value.removeprefix("!"), source, folder).strip()

    def substitute(reference: re.Match[str]) -> str:
        if reference["escaped"]:
            return reference["escaped"]
        name = reference["bare"] or reference["braced"]
        if not os.environ.get(name):
            raise ConfigError(f"{source} needs the variable {name}, which is not set. Export it.")
        return os.environ[name]

    return _REFERENCE.sub(substitute, value)


def is_literal(value: str) -> bool:
    """Say whether `value` is the secret itself, with no variable or command."""
    if value.startswith("!"):
        return False
    return all(reference["escaped"] for reference in _REFERENCE.finditer(value))


def without_secrets(url: str) -> str:
    """Return `url` without its login and its query."""
    return _LOGIN_OR_QUERY.sub("", url)


def is_header_name(name: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name))


def header_value(text: str, source: str) -> str:
    """Return `text` stripped. Raises ConfigError if it cannot be sent in a header."""
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise ConfigError(f"{source} has a line break or a character beyond ASCII. Correct it.")
    return text


def _run(command: str, source: str, folder: str | None) -> str:
    def failure(problem: str) -> ConfigError:
        return ConfigError(f"the command in {source} {problem}. Run it by hand to see why.")

    try:
        process = subprocess.run(
            shlex.split(command) or [""],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # it may quote the key
            cwd=folder,
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise failure(f"took over {_COMMAND_SECONDS} s") from None
    except OSError as error:
        raise failure(f"could not start ({error.strerror})") from None
    except ValueError as error:
        raise failure(f"could not start ({error})") from None
    if process.returncode != 0:
        raise failure(f"exited with status {process.returncode}")
    if not process.stdout.strip():
        raise failure("printed nothing")
    return process.stdout.decode(errors="replace")
