"""This module keeps the text of a shell command out of the process list.

`bash -c TEXT` shows TEXT as its own command line, so `pgrep -f name` finds the shell that runs it
and `pkill -f name` kills that shell. The text therefore travels in an environment variable, and
the shell is given a fixed script which means, in bash and in sh::

    copy=$text       # the copy is not exported
    unset text       # so no program inherits the text, which may be 128 KiB long
    eval "$copy"

That script is in the process list too, where `pkill -f eval` or `pgrep -f text` would match it. So
it has no letters at all: its variables have numbers for names, and its two commands also come from
variables.
"""

from __future__ import annotations

from collections.abc import Sequence

# The shell gets these three variables from its environment.
_UNSET = "_1"
_EVAL = "_2"
_TEXT = "_3"
# It sets these two itself.
_EVAL_COPY = "_4"
_TEXT_COPY = "_5"

_MAKE_COPIES = f"{_EVAL_COPY}=${_EVAL} {_TEXT_COPY}=${_TEXT}"
_CLEAN_ENVIRONMENT = f"${_UNSET}"
_RUN_TEXT = f'${_EVAL_COPY} "${_TEXT_COPY}"'
_SCRIPT = f"{_MAKE_COPIES}; {_CLEAN_ENVIRONMENT}; {_RUN_TEXT}"

# The kernel's limit for one variable counts its name, the equals sign and a final NUL.
_MAX_VARIABLE_BYTES = 128 << 10
MAX_COMMAND_BYTES = _MAX_VARIABLE_BYTES - len(f"{_TEXT}=\0")


def hide_text(shell: Sequence[str], text: str) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the extra variables that make `shell` run `text`."""
    variables = {_UNSET: f"unset {_UNSET} {_EVAL} {_TEXT}", _EVAL: "eval", _TEXT: text}
    return [*shell, _SCRIPT], variables
