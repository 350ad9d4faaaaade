"""`oarlock completion`. The scripts ask this command for each completion, so they never age."""

import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from ....base.errors import OarlockError, require_choice
from ...output.console import write
from ...parsing import new_app

# With no suggestion, each falls back on file names.
_SCRIPTS = {
    "bash": r"""_oarlock() {
    mapfile -t COMPREPLY < <("${1/#\~/$HOME}" completion bash \
        --line="${COMP_LINE:0:COMP_POINT}" --word="$2" 2>/dev/null)
}
complete -o default -F _oarlock oarlock
""",
    "zsh": r"""#compdef oarlock
_oarlock() {
    local -a found
    local line="${words[1,CURRENT-1]} ${QIPREFIX}${PREFIX}"
    found=(${(f)"$(${~words[1]} completion zsh --line="$line" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _oarlock ]]; then _oarlock; else compdef _oarlock oarlock; fi
""",
    "fish": r"""function __oarlock_complete
    set -l found (oarlock completion fish --line=(commandline -cp | string collect) 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path (commandline -ct)
    end
end
complete -c oarlock -f -a '(__oarlock_complete)'
""",
}

app = new_app()


@app.command()
def completion(
    shell: Annotated[str, Argument(metavar="SHELL", help="bash, zsh or fish.")],
    line: Annotated[str | None, Option(hidden=True)] = None,
    word: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Print a completion script. In ~/.bashrc: eval "$(oarlock completion bash)" """
    require_choice("shell", shell, _SCRIPTS)
    if line is None:
        return write(1, _SCRIPTS[shell].encode())

    from ...suggestions import suggestions

    words, quote = _split(line)
    found: Iterable[str] = ()
    with suppress(OarlockError, OSError):
        found = [text for text in suggestions(words[1:]) if text.isprintable()]
    if shell == "bash":
        found = map(_for_bash(words[-1], word or "", quote), found)
    return write(1, "".join(f"{text}\n" for text in found).encode())


def _split(line: str) -> tuple[list[str], str]:
    """The words up to the cursor, the last perhaps empty, and the quote that is still open."""
    for quote in ("", '"', "'"):
        with suppress(ValueError):
            *words, last = shlex.split(f"{line}.{quote}")
            return [*words, last[:-1]], quote
    return [""], ""


def _for_bash(whole: str, word: str, quote: str) -> Callable[[str], str]:
    """Bash replaces only `word`, which starts after any = or :, and quotes nothing itself."""
    kept = len(whole) - len(_split(quote + word)[0][-1])

    def escape(letter: str) -> str:
        if quote == "'":
            return "'\\''" if letter == "'" else letter
        if quote and letter == "!":
            return '"\\!"'
        special = letter in '$`"\\' if quote else not (letter.isalnum() or letter in "-_./:=,@+")
        return "\\" * special + letter

    return lambda text: "".join(map(escape, text[kept:]))
