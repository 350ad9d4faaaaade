"""Keys by name, what they do by default, and the user's own choices."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import ALL_KEYS, KEY_ALIASES, Keys

from ...base.errors import suggest

Handlers = Mapping[str, Callable[[], object]]

# By action: its keys, and what it does.
ACTIONS = {
    "send": ("enter", "Send. While the agent works: steer it"),
    "follow_up": ("alt+enter", "Queue a follow-up for when the turn ends"),
    "take_back": ("alt+up", "Take queued messages back into the editor"),
    "interrupt": ("escape", "Interrupt; again to force. When idle, twice opens the tree"),
    "newline": ("ctrl+j shift+enter", "Start a new line"),
    "complete": ("tab", "Complete a /command, its argument or an @path"),
    "editor": ("ctrl+g", "Edit the draft in $VISUAL or $EDITOR"),
    "paste_image": ("ctrl+v", "Attach the clipboard's image"),
    "request": ("f2", "Reopen a question or approval that was put aside"),
    "tool_detail": ("ctrl+o", "Expand or fold tool detail"),
    "thinking": ("ctrl+t", "Hide or show thinking"),
    "changes": ("ctrl+r", "Review all that the session changed"),
    "next_thinking": ("shift+tab", "Cycle the thinking level"),
    "pick_model": ("ctrl+l", "Pick a model"),
    "next_model": ("ctrl+p", "Cycle through the scoped models"),
    "copy": ("ctrl+x", "Copy the last answer"),
    "suspend": ("ctrl+z", "Suspend, until `fg`"),
    "clear": ("ctrl+c", "Clear the draft; with none, interrupt; when idle, quit"),
    "quit": ("ctrl+d", "Quit, if there is no draft"),
}
_SHIFT_ENTER = Keys.F24  # prompt_toolkit has no name for it
_SPELLINGS = {"esc": "escape", "return": "enter", "s-enter": _SHIFT_ENTER.value, "c-space": "c-@"}


def learn_sequences() -> None:
    """What terminals send for modified keys, in xterm's form and in the `CSI u` form."""
    table: dict[tuple[int, str], Keys | tuple[Keys | str, ...]] = {
        (2, "\r"): _SHIFT_ENTER,
        (2, "\t"): Keys.BackTab,
        (2, "\x7f"): Keys.ControlH,
        (3, "\r"): (Keys.Escape, Keys.ControlM),
        (3, "\x7f"): (Keys.Escape, Keys.ControlH),
        (5, "\r"): Keys.ControlM,
    }
    for character in string.ascii_letters + string.digits + string.punctuation + " ":
        table[2, character] = (character,)
        table[3, character] = (Keys.Escape, character)
        table[5, character] = Keys(name) if (name := f"c-{character}") in ALL_KEYS else Keys.Ignore
    for (modifier, character), keys in table.items():
        if modifier != 2 or not character.isprintable():
            for form in ("\x1b[27;{0};{1}~", "\x1b[{1};{0}u"):
                ANSI_SEQUENCES[form.format(modifier, ord(character))] = keys  # type: ignore[assignment]


def sequence(name: str) -> tuple[str, ...] | None:
    """A name such as ctrl+g, as prompt_toolkit has it. None if there is no such key."""
    *modifiers, key = name.lower().split("+")
    if set(modifiers) - {"ctrl", "shift", "alt"}:
        return None
    key = "c-" * ("ctrl" in modifiers) + "s-" * ("shift" in modifiers) + _SPELLINGS.get(key, key)
    key = _SPELLINGS.get(key, key)
    key = " " if key == "space" else KEY_ALIASES.get(key, key)
    if len(key) != 1 and (key not in ALL_KEYS or key.startswith("<")):
        return None
    return ("escape", key) if "alt" in modifiers else (key,)


def spelled(name: str) -> str:
    return "+".join(part.capitalize() for part in name.replace("escape", "esc").split("+"))


def bound(handlers: Handlers) -> KeyBindings:
    """From handlers by key name. Of two for one key, the later wins."""
    bindings = KeyBindings()
    for name, handler in handlers.items():

        def press(event: KeyPressEvent, handler: Callable[[], object] = handler) -> None:
            handler()

        keys = sequence(name)
        assert keys is not None
        # Escape must wait: it also begins each Alt key.
        bindings.add(*keys, eager=keys != ("escape",))(press)
    return bindings


class Keymap:
    def __init__(self, chosen: Mapping[str, str]) -> None:
        """`chosen` is the [keys] table of config.toml. What is wrong in it is left out."""
        self.warnings: list[str] = []
        self._names = {action: keys.split() for action, (keys, _) in ACTIONS.items()}
        owners: dict[object, str] = {}
        for action, keys in chosen.items():
            names = keys.replace(", ", " ").split()
            if problem := _fault(action, names, owners):
                self.warnings.append(f"keys.{action} in config.toml is ignored: {problem}")
                continue
            owners |= {sequence(name): action for name in names}
            for other, held in self._names.items():
                self._names[other] = [n for n in held if owners.get(sequence(n), other) == other]
            self._names[action] = names
        for action, names in self._names.items():
            if not names and action not in chosen:
                self.warnings.append(
                    f"{action} has lost its key. Set keys.{action} in config.toml."
                )

    def names(self, action: str) -> list[str]:
        return self._names[action]

    def label(self, action: str) -> str:
        return next(map(spelled, self._names[action]), "(no key)")

    def by_key(self, by_action: Handlers) -> Handlers:
        return {name: act for action, act in by_action.items() for name in self._names[action]}


def _fault(action: str, names: list[str], owners: Mapping[object, str]) -> str:
    if action not in ACTIONS:
        return f"there is no such action; {suggest(action, ACTIONS)}"
    for name in names:
        if (keys := sequence(name)) is None or len(keys[0]) == 1:
            return f"{name!r} is not a key to bind; write it like ctrl+g, alt+up or f5"
        if keys in owners:
            return f"{name} is already for {owners[keys]}"
    return ""
