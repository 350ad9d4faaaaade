"""Which commands a line of bash would run, from a real parse.

Whatever cannot be known from the text, such as `$program` or `… | sh`, is said to be unknown.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

Word = str | None  # None: not known until it runs

_SHELLS = {"bash", "sh", "dash", "zsh", "ksh"}
_TRANSPARENT = {"env", "command", "exec", "builtin", "nohup", "nice", "time", "timeout", "stdbuf"}
_WRAPPERS = _TRANSPARENT | {"sudo", "doas", "xargs", "setsid", "coproc", "ionice", "busybox"}
_TAKE_CODE = {"eval", "trap", "alias", "watch"}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
# Nodes that can do nothing but run the commands within them.
_PLAIN = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("command", "command_name", "command_substitution", "process_substitution", "comment"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation"),
    *("simple_expansion", "variable_name", "special_variable_name"),
    *("redirected_statement", "file_redirect", "file_descriptor", "herestring_redirect"),
}
_HARMLESS_REDIRECT = re.compile(r"\d*[<>]&\s*[\d-]|(\d*|&)>>?\s*/dev/null|\d*<\s*(?!/dev/)[\w./-]+")
_BETWEEN_WORDS = re.compile(rb"(\\\n)*[ \t]([ \t]|\\\n)*")
_ODD_SPACE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_EXPANDS = re.compile(r"[*?[$]|\{.*(,|\.\.)")
_SKIPPED_BY_WRAPPERS = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)
_MAX_DEPTH = 8


class Script(NamedTuple):
    commands: list[Sequence[Word]]  # all that may run. [None] is "anything at all"
    needed: list[Sequence[Word]]  # what must be allowed for the whole to be


def analyse(source: str) -> Script:
    script = Script([], [])
    _add_source(script, source, 0)
    return script


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def _add_unknown(script: Script) -> None:
    script.commands.append([None])
    script.needed.append([None])


def _add_source(script: Script, source: Word, depth: int) -> None:
    if source is None or depth > _MAX_DEPTH:
        return _add_unknown(script)
    data = source.encode(errors="replace")
    root = tree_sitter.Parser(_language()).parse(data).root_node
    if root.has_error or _ODD_SPACE.search(source):
        _add_unknown(script)
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.named_children)
        if _is_misread(node, data):
            _add_unknown(script)
        writes = node.type == "file_redirect" and not _HARMLESS_REDIRECT.fullmatch(_text(node))
        if node.type not in _PLAIN or writes:
            script.needed.append([None])
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = [*name.named_children, *node.children_by_field_name("argument")]
            _add_command(script, [_value(word) for word in words], depth)
        elif node.type in ("declaration_command", "unset_command"):
            script.commands.append(_text(node).split())
    return None


def _is_misread(node: Node, data: bytes) -> bool:
    """The places where the grammar is known to part from bash."""
    if node.type == "command":
        gaps = (
            data[a.end_byte : b.start_byte]
            for a, b in pairwise(node.named_children)
            if "redirect" not in b.type
        )
        return not all(map(_BETWEEN_WORDS.fullmatch, gaps))
    if node.type == "file_redirect":
        return len(node.children_by_field_name("destination")) > 1
    if node.type == "heredoc_redirect":
        quoted = any(
            c.type == "heredoc_start" and re.search(r"['\"\\]", _text(c)) for c in node.children
        )
        return bool(node.children_by_field_name("argument")) or ("`" in _text(node) and not quoted)
    if node.type == "command_substitution":
        return _text(node).startswith("`") and "\\" in _text(node)
    return node.type in ("word", "regex") and bool(re.search(r"`|\$\(|\n", _text(node)))


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _value(node: Node) -> Word:
    text = _text(node)
    unquoted = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "", text, flags=re.DOTALL)
    if _EXPANDS.search(unquoted):
        return None
    if node.type in ("word", "number"):
        return re.sub(r"\\(.)", r"\1", text)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string" and all(c.type == "string_content" for c in node.named_children):
        return re.sub(r'\\(?:([$`"\\])|\n)', lambda escape: escape[1] or "", text[1:-1])
    if node.type == "concatenation":
        parts = [_value(child) for child in node.children]
        return None if None in parts else "".join(map(str, parts))
    return None


def _add_command(script: Script, words: Sequence[Word], depth: int) -> None:
    if not words or depth > _MAX_DEPTH:
        return _add_unknown(script)
    script.commands.append(words)
    program, arguments = os.path.basename(words[0] or ""), words[1:]
    inner = Script([], [])
    if program in _SHELLS:
        _add_shell(inner, arguments, depth + 1)
    elif program in _TAKE_CODE:
        pieces = [w and w.partition("=")[2] for w in arguments] if program == "alias" else arguments
        for code in [*pieces, None if None in pieces else " ".join(map(str, pieces))]:
            _add_source(inner, code, depth + 1)
    elif program in ("source", ".") and arguments and (arguments[0] or "/dev/").startswith("/dev/"):
        _add_unknown(inner)
    else:
        for wrapped in _wrapped(program, arguments):
            _add_command(inner, wrapped, depth + 1)
    script.commands.extend(inner.commands)
    # `env X=1 make` or `xargs make` is not `make`: the wrapper must be allowed too.
    only_passes_on = program in _TRANSPARENT | _SHELLS and words[0] == program and inner.needed
    plain = not any(word is None or re.match(r"-(?!c$)|\w+=", word) for word in arguments[:2])
    script.needed.extend(inner.needed if only_passes_on and plain else [words, *inner.needed])
    return None


def _add_shell(script: Script, arguments: Sequence[Word], depth: int) -> None:
    takes_code = from_stdin = False
    for previous, word in pairwise(["", *arguments]):
        if word is not None and word.startswith(("-", "+")):
            takes_code |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word))
            from_stdin |= bool(re.fullmatch(r"-[a-zA-Z]*s[a-zA-Z]*", word))
        elif not re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", previous or ""):
            if takes_code or from_stdin or word is None or word.startswith(("/dev/", "/proc/")):
                _add_source(script, word if takes_code else None, depth)
            return  # a script file, which is a program like any other
    if not {"--version", "--help"} & set(arguments):
        _add_unknown(script)  # it reads its commands from stdin


def _wrapped(program: str, arguments: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Each place where the wrapped command may start. We do not know which options take values."""
    if program == "find":
        for index in (i for i, word in enumerate(arguments) if word in _FIND_ACTIONS):
            yield [None if "{}" in (word or "") else word for word in arguments[index + 1 :]]
    if program not in _WRAPPERS or (program == "command" and arguments[:1] in (["-v"], ["-V"])):
        return
    if program == "env" and any(re.match(r"-\w*S|--split", word or "") for word in arguments):
        yield [None]
    for index, (previous, word) in enumerate(pairwise(["", *arguments])):
        if word is None or not _SKIPPED_BY_WRAPPERS.fullmatch(word):
            yield [*arguments[index:], *[None] * (program == "xargs")]
            if not (previous or "").startswith("-"):
                return
