"""The pure parts: Markdown, the transcript, the editor's layout, keys."""

import math
import random

import pytest
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from bench.terminal import SHAPES, deltas
from oarlock.core.events import Event
from oarlock.tui.input.keys import Keymap
from oarlock.tui.input.matching import fuzzy_matches
from oarlock.tui.render.field import draw_field
from oarlock.tui.render.styles import Viewport, to_ansi
from oarlock.tui.render.transcript import TranscriptView
from oarlock.tui.session.status import Status

PARTS = (
    *(
        "word ",
        "日本語",
        "👍",
        "**",
        "`",
        "*",
        "_",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "[a](b)",
        "<T>",
    ),
    *("\n# ", "\n- ", "\n  1. ", "\n> ", "\n| a | b ", "\n|---|---|\n", "\n---\n", "long " * 300),
    *("\x1b[2J", "\x1b]0;title\x07", "&#27;", "&#x202e;", "\x9b", "\x08"),
)


def drawn(pieces, width=40, final=None):
    """The printed lines, and the most that a tail held."""
    transcript, view, lines, tallest = TranscriptView(), Viewport(width), [], 0
    for piece in pieces:
        transcript.on_event(Event("text_delta", text=piece))
        lines += transcript.take(view, math.inf)[0]
        tallest = max(tallest, sum(len(line) for line in transcript.tail(view)))
    transcript.on_event(Event("assistant_message", text=final or "".join(pieces)))
    return (lines + transcript.take(view, math.inf)[0])[1:], tallest


def plain(text, width=40):
    return [line.plain.rstrip() for line in drawn([text], width)[0]]


@pytest.mark.parametrize("seed", range(12))
def test_any_text_fits_is_harmless_and_looks_the_same_however_it_arrives(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(PARTS, k=50))
    cuts = sorted(chance.sample(range(len(text)), 15))
    lines, _ = drawn([text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    assert [line.plain.rstrip() for line in lines] == plain(text)
    assert "".join(line.plain for line in lines).count("long") == text.count("long")
    for line in lines:
        assert line.cell_len <= 40
        line.style, line.spans = "", []
        assert to_ansi(line).replace("\u00a0", " ").isprintable()


@pytest.mark.parametrize("shape", SHAPES)
def test_what_is_redrawn_does_not_grow_with_the_answer(shape):
    pieces = deltas(shape, 1500)
    chunks = ["".join(pieces[start : start + 50]) for start in range(0, len(pieces), 50)]
    assert 0 < drawn(chunks)[1] < 1500 < len("".join(pieces)) / 3


def test_headings_lists_quotes_tables_and_code_are_laid_out():
    source = (
        "# Title\n\n\nSee [this](https://example.com), `a*b*` and Vec<T>.\n"
        "- an item that is too long for one line\n  1. inner\n> quoted\n"
        "| a | 日本 |\n|---|---|\n| long cell | **b** |\n\n"
        "  ````md\n  ```\n  **raw** and a line of code that is not wrapped\n  ````\n"
    )
    assert plain(source, 32) == [
        *("Title", "", "See this (https://example.com),", "a*b* and Vec<T>."),
        *("• an item that is too long for", "  one line", "  1. inner", "│ quoted"),
        *("a          日本", "─────────  ────", "long cell  b", ""),
        *("```md", "```", "**raw** and a line of code that is not wrapped", "```"),
    ]


def test_a_string_keeps_its_colour_across_lines():
    lines, _ = drawn(["```python\n", 'x = """\n', "\n", *["if\n"] * 15, '"""\n', "if\n"])
    assert [to_ansi(line) for line in lines if line.plain == "if"][-2:] == [
        "\x1b[32mif\x1b[0m",
        "\x1b[35mif\x1b[0m",
    ]


def test_an_answer_with_missed_deltas_is_shown_whole():
    assert drawn(["one "], final="one two")[0][-1].plain == "one two"
    assert drawn(["one three"], final="one two three")[0][-1].plain == "one two three"


def test_a_subagent_shows_its_calls_and_does_not_end_the_turn():
    transcript, ended = (
        TranscriptView(),
        {"id": "1", "error": None, "duration_ms": 0, "exit_code": 0},
    )
    for event in (
        Event("text_delta", text="its own words"),
        Event("tool_start", tool="execute", data={"id": "1", "args": {"command": "make"}}),
        Event("tool_end", tool="execute", text="built", data=ended),
        Event("agent_end", data={"status": "completed", "ts": 1}),
        Event("a_later_kind"),
    ):
        transcript.on_event(event, "scout")
    lines = [line.plain for line in transcript.take(Viewport(40), math.inf)[0]]
    assert lines == ["", "● scout: $ make", "  │ built"]


@pytest.mark.parametrize("text", ["日本語" * 9, "a few words " * 3 + "\n\tb\x07", "x" * 20_000])
def test_the_cursor_is_on_its_character(text):
    for place in sorted({*range(0, len(text), len(text) // 20)}):
        marked = f"{text[:place]}§{text[place:]}"
        lines, (row, column) = draw_field(Buffer(document=Document(marked, place)), 21, height=4)
        assert len(lines) <= 4 and all(line.cell_len <= 21 for line in lines)
        assert lines[row][: lines[row].plain.index("§")].cell_len == column


def test_a_rebound_key_leaves_its_old_action():
    keymap = Keymap({"copy": "Ctrl+G alt+c", "quit": "ctrl+g", "send": "x", "suspend": ""})
    assert [keymap.keys_of(action) for action in ("copy", "editor", "quit", "suspend")] == [
        *(["Ctrl+G", "alt+c"], [], ["ctrl+d"], [])
    ]
    faults = ("already for copy", "'x' is not a key", "editor has lost its key")
    assert all(fault in text for fault, text in zip(faults, keymap.warnings, strict=True))


def test_fuzzy_matches_put_the_name_first():
    paths = ["tests/a/pxaxrxs.py", "docs/parsing/notes.md", "src/parser.py", "other.py"]
    assert fuzzy_matches("Pars", paths) == [
        "src/parser.py",
        "docs/parsing/notes.md",
        "tests/a/pxaxrxs.py",
    ]
    assert fuzzy_matches("]^\\", ["a]b^\\", "a"]) == ["a]b^\\"]


def test_a_subagent_adds_to_the_cost_and_not_to_the_context():
    status = Status()
    for agent, tokens in (("", 100), ("scout", 7)):
        usage = {"total_tokens": tokens, "cost_usd": 0.25}
        status.on_event(Event("assistant_message", data={"usage": usage}), agent)
    assert (status.cost, status.context_tokens, status.has_answered) == (0.5, 100, True)
    status.on_event(Event("user_message"))
    assert not status.has_answered


def test_a_failed_check_is_reported_once():
    transcript = TranscriptView()
    data = {"verified": False, "exit_code": 1, "final": True}
    failed = Event("verification", text="boom", data=data)
    for event in (
        *(failed, Event("user_message", text="Not accepted: boom")),
        *(failed, Event("error", text="See its event.", data={"error_kind": "unverified"})),
    ):
        transcript.on_event(event)
    lines = [line.plain for line in transcript.take(Viewport(60), math.inf)[0] if line.plain]
    told = ["✗ The check failed, with exit status 1.", "  boom"]
    assert lines == [*told, "The model is told, and tries again.", *told]
