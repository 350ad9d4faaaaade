"""This module declares `oarlock completion`, which prints a completion script for a shell.

A script calls this command back for each completion, so it never goes out of date.
"""

import shlex
from typing import Annotated

from typer import Option

from ....base.errors import OarlockError, require_choice
from ...output.console import STDOUT, write
from ...parsing import argument, new_app

# When there is no suggestion, each script falls back on file names.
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

_SPECIAL_IN_DOUBLE_QUOTES = '$`"\\'
_SAFE_PUNCTUATION = "-_./:=,@+"

app = new_app()


@app.command()
def completion(
    shell: Annotated[str, argument("SHELL", "bash, zsh or fish.")],
    line: Annotated[str | None, Option(hidden=True)] = None,
    word: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Print a completion script. In ~/.bashrc: eval "$(oarlock completion bash)" """
    require_choice("shell", shell, _SCRIPTS)
    if line is None:
        write(STDOUT, _SCRIPTS[shell].encode())
        return
    words, open_quote = _split_line(line)
    completions = _completions(words[1:])
    if shell == "bash":
        completions = _adapt_to_bash(completions, words[-1], word or "", open_quote)
    write(STDOUT, "".join(f"{text}\n" for text in completions).encode())


def _completions(words: list[str]) -> list[str]:
    from ...suggestions import suggestions

    try:
        return [text for text in suggestions(words) if text.isprintable()]
    except (OarlockError, OSError):  # pressing Tab should never print an error
        return []


def _split_line(line: str) -> tuple[list[str], str]:
    """Return the words up to the cursor, and the quote that is still open.

    The last word is the one that is being typed, and it may be empty.
    """
    cursor = "."  # this stands in for the cursor, so that an empty last word is kept
    for open_quote in ("", '"', "'"):
        try:
            *words, last = shlex.split(line + cursor + open_quote)
        except ValueError:
            continue
        return [*words, last.removesuffix(cursor)], open_quote
    return [""], ""


def _adapt_to_bash(
    completions: list[str], whole_word: str, bash_word: str, open_quote: str
) -> list[str]:
    """Bash replaces only `bash_word`, which starts after any = or :, and it quotes nothing."""
    unquoted, _ = _split_line(open_quote + bash_word)
    kept_length = len(whole_word) - len(unquoted[-1])
    adapted = []
    for text in completions:
        escaped = [_escape(character, open_quote) for character in text[kept_length:]]
        adapted.append("".join(escaped))
    return adapted


def _escape(character: str, open_quote: str) -> str:
    """Return what bash must be given for it to read `character` literally."""
    if character == "'" and open_quote == "'":
        return "'\\''"  # close the quote, add the character, and open the quote again
    if character == "!" and open_quote == '"':
        return '"\\!"'  # likewise, since inside the quote the backslash would be kept

    if open_quote == "'":
        is_special = False
    elif open_quote == '"':
        is_special = character in _SPECIAL_IN_DOUBLE_QUOTES
    else:
        is_special = not character.isalnum() and character not in _SAFE_PUNCTUATION
    if is_special:
        return "\\" + character
    return character
