"""What the agent needs from a person: a yes or no, or the answers to a form."""

from __future__ import annotations

import re
from functools import partial

from prompt_toolkit.document import Document
from rich.text import Text

from ...base.errors import RefusedError
from ...base.text import one_line, printable, to_json, visible, well_formed
from ...core.events import Event
from ...core.forms import field_value
from ...core.messages import Json
from ..render.blocks import Block
from ..render.field import draw_field
from ..render.highlighting import diff_lines, highlight
from ..render.renderer import Drawn
from ..render.styles import BAD, QUIET, WARNING, Viewport, clip, hang, wrap, wrap_all
from .keys import Handlers
from .panels import Panel, hints, menu

_ROWS_BESIDE_BODY = 14
_QUESTIONS = {
    "execute": "Run this command?",
    "write": "Write this file?",
    "edit": "Make this change?",
    "delete": "Delete this?",
}
_NO = re.compile(r"(?:no|n|3)(?:$|[\s,.:]+)(.*)", re.IGNORECASE | re.DOTALL)


class RequestPanel(Panel[Json], Block):
    """Its result is the command to send. As a block, it is the whole of what is asked."""

    def __init__(self, event: Event) -> None:
        super().__init__()
        self.event = event
        self.is_open = False
        self.opens_itself = True
        self.is_printed = False  # it was too long for the tail, and is in the transcript
        self._body: tuple[int, list[Text]] = (0, [])

    def lines(self, view: Viewport) -> list[Text]:
        if self._body[0] != view.width:
            agent = f"{visible(self.event.agent)}: " * (self.event.agent != "general")
            title = Text(agent + self.title(), f"bold {WARNING}")
            lines = hang(Text("? ", f"bold {WARNING}"), title, view.width)
            lines += [Text("  ") + line for line in wrap_all(self.subject(), view.width - 2)]
            self._body = view.width, lines
        return self._body[1]

    def fits(self, width: int, height: int) -> bool:
        return len(self.lines(Viewport(width))) <= max(height - _ROWS_BESIDE_BODY, 3)

    def title(self) -> str:
        raise NotImplementedError

    def subject(self) -> list[Text]:
        return []

    def put_aside(self) -> None:
        self.is_open = self.opens_itself = False

    def reply(self, command: str, **fields: object) -> None:
        self.finish({"command": command, "id": self.event.data["id"], **fields})

    def _head(self, width: int) -> list[Text]:
        if self.is_printed:
            return [clip(Text(f"? See above: {one_line(self.title())}", f"bold {WARNING}"), width)]
        return self.lines(Viewport(width))


class Approval(RequestPanel):
    """Only Enter decides, so that no key that was meant for the editor can."""

    def __init__(self, event: Event) -> None:
        super().__init__(event)
        self._index = 0
        self.buffer.on_text_changed += lambda _: self._follow_text()

    def title(self) -> str:
        tool, command = self.event.tool or "", self.event.data["args"].get("command")
        if tool == "execute" and self.event.text != command:
            return "Let the command reach this host?"
        return _QUESTIONS.get(tool, f"Call {visible(tool)}?")

    def subject(self) -> list[Text]:
        text, reason = (
            self.event.text or to_json(self.event.data["args"]),
            self.event.data["reason"],
        )
        if self.event.tool in ("write", "edit"):
            lines = diff_lines(text)
        else:
            lines = highlight(visible(text).split("\n"), "bash" * (self.event.tool == "execute"))
        is_news = reason and reason != "the permission mode is ask"
        return lines + [Text(f"Asked because {printable(reason)}.", WARNING)] * bool(is_news)

    def _follow_text(self) -> None:
        word = self.buffer.text.strip().lower()
        if word:
            self._index = 0 if word in ("y", "ye", "yes", "1") else 1 if word in ("s", "2") else 2

    def _move(self, step: int) -> None:
        self.buffer.reset()
        self._index = (self._index + step) % 3

    def _decide(self) -> None:
        if self._index < 2:
            return self.reply("approve", for_session=self._index == 1)
        text = well_formed(self.buffer.text.strip())
        return self.reply("reject", reason=no[1] if (no := _NO.fullmatch(text)) else text)

    def keys(self) -> Handlers:
        return {"enter": self._decide, "up": lambda: self._move(-1), "down": lambda: self._move(1)}

    def draw(self, width: int, height: int) -> Drawn:
        choices = (("y", "Yes"), ("s", "Yes, for this session"), ("n", "No, and say why"))
        rows = [Text.assemble((f"{key} ", QUIET), words) for key, words in choices]
        field = draw_field(self.buffer, width, 3, "y, s, or what to do instead")
        field.lines[0].plain = " " + field.lines[0].plain[1:]
        above = [*self._head(width), Text(), *menu(rows, self._index, width, 3)]
        return field.between(above, hints("Enter confirms · Esc interrupts", width))


class Form(RequestPanel):
    """One field at a time."""

    def __init__(self, event: Event) -> None:
        super().__init__(event)
        self._fields: list[Json] = event.data["fields"]
        self._values: Json = {}
        self._go_to(0)

    def title(self) -> str:
        return printable(self.event.text)

    @property
    def _field(self) -> Json:
        return self._fields[self._number]

    @property
    def _options(self) -> list[str]:
        field = self._field
        if field["type"] == "multi_choice":
            return list(field["options"])
        options = {"boolean": ["yes", "no"], "choice": field.get("options")}.get(field["type"])
        return [*options, *[""] * (not field["required"])] if options else []

    def _go_to(self, number: int) -> None:
        self._number, self._fault = max(number, 0), ""
        value, options = self._values.get(self._field["name"]), self._options
        self._marked: list[str] = list(value) if isinstance(value, list) else []
        self._index = options.index(value) if value in options else 0
        self.buffer.reset(Document(value if isinstance(value, str) and not options else ""))

    def _move(self, step: int) -> None:
        if self._options:
            self._index = (self._index + step) % len(self._options)
        else:
            (self.buffer.cursor_down if step > 0 else self.buffer.cursor_up)()

    def _space(self) -> None:
        if self._field["type"] != "multi_choice":
            return self.buffer.insert_text(" ")
        flipped = set(self._marked) ^ {self._options[self._index]}
        self._marked = [option for option in self._options if option in flipped]
        return None

    def _newline(self) -> None:
        if self._field["type"] == "multiline":
            self.buffer.insert_text("\n")

    def _accept(self) -> None:
        field, options = self._field, self._options
        value: object = self.buffer.text.strip()
        if options and not value:
            value = self._marked or "" if field["type"] == "multi_choice" else options[self._index]
        if not value and field["required"]:
            self._fault = "Mark one or more with Space." if options else "This needs an answer."
            return
        try:
            field_value(field, value)
        except RefusedError as refusal:
            self._fault = str(refusal)
            return
        self._values[field["name"]] = value
        if self._number + 1 < len(self._fields):
            self._go_to(self._number + 1)
        else:
            self.reply("answer", values=self._values)

    def keys(self) -> Handlers:
        return {
            "enter": self._accept,
            "up": partial(self._move, -1),
            "down": partial(self._move, 1),
            "space": self._space,
            "ctrl+j": self._newline,
            "shift+enter": self._newline,
            "shift+tab": lambda: self._go_to(self._number - 1),
            "escape": self.put_aside,
            "ctrl+c": partial(self.reply, "reject", reason="the user declined to answer"),
        }

    def draw(self, width: int, height: int) -> Drawn:
        field, total = self._field, len(self._fields)
        is_many, above = field["type"] == "multi_choice", list(self._head(width))
        if total > 1 or field["label"] != "answer":
            notes = f" · {self._number + 1} of {total}" * (total > 1)
            notes += " (optional)" * (not field["required"])
            above += wrap(Text.assemble((printable(field["label"]), "bold"), (notes, QUIET)), width)
        rows = []
        for number, option in enumerate(self._options, 1):
            box = ("[x] " if option in self._marked else "[ ] ") * is_many
            words = f"{box}{one_line(visible(option), 500)}" if option else "(no answer)"
            is_numbered = option and field["type"] != "boolean"
            rows.append(Text.assemble((f"{number} " if is_numbered else "", QUIET), words))
        above += menu(rows, self._index, width, 8) if rows else []
        if rows and rows[self._index].cell_len + 2 > width:
            above += hang("  ", rows[self._index], width)
        keys = "Space marks · " * is_many + "Enter confirms" + " · Shift+Tab back" * (total > 1)
        below = wrap(Text(printable(self._fault), BAD), width) if self._fault else []
        below += hints(f"{keys} · Esc puts aside · Ctrl+C declines", width)
        if rows and not self.buffer.text:
            return Drawn(above + below)
        return draw_field(self.buffer, width, 5).between(above, below)
