"""This module keeps the text of a shell command out of the process list.

`bash -c TEXT` shows TEXT as its own command line, so `pgrep -f name` finds the shell that runs it
and `pkill -f name` kills that shell. The text therefore travels in the environment.
"""

from __future__ import annotations

from collections.abc import Sequence

# This means `unset _1 _2 _3; eval "$text"`, in bash and in sh. The words are in variables too,
# or `pkill -f eval` would match. The variables are copied first so that no program inherits them.
_SCRIPT = '_4=$_2 _5=$_3; $_1; $_4 "$_5"'

# The kernel's limit for one variable counts its name, the equals sign and a final NUL.
MAX_COMMAND_BYTES = (128 << 10) - len("_3=\0")


def hide_text(shell: Sequence[str], text: str) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the extra variables that make `shell` run `text`."""
    return [*shell, _SCRIPT], {"_1": "unset _1 _2 _3", "_2": "eval", "_3": text}
