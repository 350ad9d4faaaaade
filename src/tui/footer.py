"""The two lines at the bottom. A narrow terminal gets shorter words rather than fewer facts."""

from __future__ import annotations

import os
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from ..base.text import count, one_line, visible
from .render.styles import ACCENT, BAD, QUIET, WARNING, clip
from .session.conversation import Conversation


class Fact(NamedTuple):
    long: str
    short: str
    style: str = QUIET
    is_elastic: bool = False  # a name, which can lose its end


def footer(talk: Conversation, width: int) -> list[Text]:
    return [_fitted(_place(talk), width), _fitted(_terms(talk), width)]


def _place(talk: Conversation) -> list[Fact]:
    home, folder = os.path.expanduser("~"), talk.workspace
    shown = f"~{folder[len(home) :]}" if f"{folder}/".startswith(f"{home}/") else folder
    facts = [Fact(shown, os.path.basename(folder), ACCENT, True)]
    if git := talk.git:
        long = f"{git.branch}, {count(git.changes, 'change')}" if git.changes else git.branch
        facts.append(Fact(long, git.branch[:10] + f"*{git.changes}" * bool(git.changes)))
    if name := talk.facts.get("name"):
        facts.append(Fact(name, name, QUIET, True))
    elif talk.id:
        facts.append(Fact(talk.id, talk.id[:6]))
    state = talk.state
    attached = f", attached to {talk.facts['pid']}" if talk.is_attached else ""
    return [*facts, Fact(state + attached, state, QUIET if state == "idle" else WARNING)]


def _terms(talk: Conversation) -> list[Fact]:
    status, model, permission = talk.status, talk.model, talk.permission
    facts = [Fact(model, model.rpartition("/")[2], ACCENT, True)]
    if level := None if talk.is_attached else talk.options.thinking:
        facts.append(Fact(f"thinking {level}", level[:3]))
    if (sandbox := str(talk.facts.get("sandbox", ""))) == "none":
        facts.append(Fact("no sandbox", "no sandbox", f"bold {BAD}"))
    else:
        facts.append(
            Fact(sandbox, {"namespaces": "ns", "bubblewrap": "bwrap"}.get(sandbox, sandbox))
        )
    facts.append(Fact(permission, permission, f"bold {BAD}" if "allow" in permission else QUIET))
    used = round(100 * status.context / status.window) if status.window else 0
    window = f" of {status.window / 1000:.0f}k" if status.window else " context"
    facts.append(Fact(f"{used}%{window}", f"{used}%", WARNING if used >= 80 else QUIET))
    if (cost := status.cost) is not None:
        facts.append(Fact(f"${cost:.3f}" if cost < 10 else f"${cost:.2f}", f"${cost:.2f}"))
    return facts


def _fitted(facts: list[Fact], width: int) -> Text:
    facts = [fact for fact in facts if fact.long]
    words, gap = [one_line(visible(fact.long)) for fact in facts], " · "

    def excess() -> int:
        return cell_len(gap.join(words)) - width

    for index in sorted(range(len(facts)), key=lambda i: len(facts[i].short) - len(facts[i].long)):
        if excess() > 0:
            words[index] = one_line(visible(facts[index].short))
    gap = " " if excess() > 0 else gap
    elastic = [index for index, fact in enumerate(facts) if fact.is_elastic]
    while excess() > 0 and len(words[index := max(elastic, key=lambda i: len(words[i]))]) > 4:
        words[index] = f"{words[index][:-2]}…"
    styled = (Text(word, fact.style) for word, fact in zip(words, facts, strict=True))
    return clip(Text.assemble(*[p for word in styled for p in ((gap, QUIET), word)][1:]), width)
