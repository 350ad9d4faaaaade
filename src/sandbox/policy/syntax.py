"""This module parses bash with tree-sitter, and answers questions about single nodes."""

from __future__ import annotations

import re
from functools import cache
from itertools import pairwise

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from .wrappers import Word, Words

_CHUNK_BYTES = 256

# These nodes can do nothing but run the commands within them.
_HARMLESS_NODES = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("command", "command_name", "command_substitution", "process_substitution", "comment"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation"),
    *("simple_expansion", "variable_name", "special_variable_name"),
    *("redirected_statement", "file_descriptor", "herestring_redirect"),
}
_HARMLESS_REDIRECT = re.compile(
    r"""  \d*[<>]&\s*[\d-]           # copies or closes a descriptor
        | (\d*|&)>>?\s*/dev/null     # throws output away
        | \d*<\s*(?!/dev/)[\w./-]+   # reads an ordinary file
    """,
    re.VERBOSE,
)

# The grammar and bash disagree on whether some of these characters part two words.
_ODD_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_SPACE_BETWEEN_WORDS = re.compile(rb"(\\\n)*[ \t]([ \t]|\\\n)*")
_QUOTING_CHARACTER = re.compile(r"['\"\\]")
_SUBSTITUTION_OR_NEWLINE = re.compile(r"`|\$\(|\n")

_QUOTED_PART = re.compile(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", re.DOTALL)
_GLOB_OR_VARIABLE = re.compile(r"[*?[$]")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def parse(data: bytes) -> Node:
    return tree_sitter.Parser(_language()).parse(data).root_node


def count_reads(data: bytes, limit: int) -> int:
    """Parse `data` as a trial, and return how many chunks the parser read. Stop past `limit`.

    On some broken input, such as a long run of `)`, it reads all the rest again at each character.
    """
    reads = 0

    def read(offset: int, _: object) -> bytes:
        nonlocal reads
        reads += 1
        if reads > limit:
            return b""
        return data[offset : offset + _CHUNK_BYTES]

    tree_sitter.Parser(_language()).parse(read)
    return reads


def has_odd_character(source: str) -> bool:
    return _ODD_CHARACTER.search(source) is not None


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def is_harmless(node: Node) -> bool:
    """Say whether a node has no effect of its own, such as setting a variable or writing a file."""
    if node.type == "file_redirect":
        return _HARMLESS_REDIRECT.fullmatch(text_of(node)) is not None
    return node.type in _HARMLESS_NODES


def is_misread(node: Node, data: bytes) -> bool:
    """Say whether this is one of the places where the grammar is known to differ from bash."""
    if node.type == "command":
        return _has_odd_gap(node, data)
    if node.type == "file_redirect":  # in `git >file push`, bash passes `push` to git
        return len(node.children_by_field_name("destination")) > 1
    if node.type == "heredoc_redirect":
        return _is_misread_heredoc(node)
    if node.type == "command_substitution":  # within backticks, bash removes backslashes first
        text = text_of(node)
        return text.startswith("`") and "\\" in text
    if node.type in ("word", "regex"):
        return _SUBSTITUTION_OR_NEWLINE.search(text_of(node)) is not None
    return False


def _has_odd_gap(command: Node, data: bytes) -> bool:
    """Say whether the grammar saw two words where bash may see one word, or two commands."""
    for left, right in pairwise(command.named_children):
        gap = data[left.end_byte : right.start_byte]
        if "redirect" not in right.type and not _SPACE_BETWEEN_WORDS.fullmatch(gap):
            return True
    return False


def _is_misread_heredoc(heredoc: Node) -> bool:
    if heredoc.children_by_field_name("argument"):
        return True
    delimiters = [child for child in heredoc.children if child.type == "heredoc_start"]
    is_quoted = any(_QUOTING_CHARACTER.search(text_of(delimiter)) for delimiter in delimiters)
    return "`" in text_of(heredoc) and not is_quoted


def command_words(command: Node) -> Words | None:
    """Return the program and arguments of a command node, or None if it names no program."""
    name = command.child_by_field_name("name")
    if name is None:
        return None
    nodes = [*name.named_children, *command.children_by_field_name("argument")]
    return [_word_value(node) for node in nodes]


def _word_value(node: Node) -> Word:
    """Return the word as a program would get it, or None if bash would expand it."""
    text = text_of(node)
    if _expands(_QUOTED_PART.sub("", text)):
        return None
    if node.type in ("word", "number"):
        return _ESCAPE.sub(r"\1", text)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        if any(child.type != "string_content" for child in node.named_children):
            return None
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", text[1:-1])
    if node.type == "concatenation":
        parts = [_word_value(child) for child in node.children]
        if None in parts:
            return None
        return "".join(map(str, parts))
    return None


def _expands(unquoted: str) -> bool:
    """Say whether text has a glob, a variable, or braces as in `{a,b}` and `{1..9}`."""
    if _GLOB_OR_VARIABLE.search(unquoted):
        return True
    for line in unquoted.split("\n"):  # a regular expression would take quadratic time on `{{{{`
        after_brace = line.partition("{")[2]
        if "," in after_brace or ".." in after_brace:
            return True
    return False
