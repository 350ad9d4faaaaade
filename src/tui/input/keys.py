"""This module names keys, and maps them to actions by default or as the user has chosen."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import ALL_KEYS, KEY_ALIASES, Keys

from ...base.errors import suggest

Handler = Callable[[], object]
Handlers = Mapping[str, Handler]
KeySequence = tuple[str, ...]  # a key as prompt_toolkit has it, where Alt+X is Escape and then X


class KeyAction(NamedTuple):
    default_keys: str
    description: str


# The names are those of the [keys] table in config.toml.
ACTIONS = {
    "send": KeyAction("enter", "Send. While the agent works: steer it"),
    "follow_up": KeyAction("alt+enter", "Queue a follow-up for when the turn ends"),
    "take_back": KeyAction("alt+up", "Take queued messages back into the editor"),
    "interrupt": KeyAction("escape", "Interrupt; again to force. When idle, twice opens the tree"),
    "newline": KeyAction("ctrl+j shift+enter", "Start a new line"),
    "complete": KeyAction("tab", "Complete a /command, its argument or an @path"),
    "editor": KeyAction("ctrl+g", "Edit the draft in $VISUAL or $EDITOR"),
    "paste_image": KeyAction("ctrl+v", "Attach the clipboard's image"),
    "request": KeyAction("f2", "Reopen a question or approval that was put aside"),
    "tool_detail": KeyAction("ctrl+o", "Expand or fold tool detail"),
    "thinking": KeyAction("ctrl+t", "Hide or show thinking"),
    "changes": KeyAction("ctrl+r", "Review all that the session changed"),
    "next_thinking": KeyAction("shift+tab", "Cycle the thinking level"),
    "pick_model": KeyAction("ctrl+l", "Pick a model"),
    "next_model": KeyAction("ctrl+p", "Cycle through the scoped models"),
    "copy": KeyAction("ctrl+x", "Copy the last answer"),
    "suspend": KeyAction("ctrl+z", "Suspend, until `fg`"),
    "clear": KeyAction("ctrl+c", "Clear the draft; with none, interrupt; when idle, quit"),
    "quit": KeyAction("ctrl+d", "Quit, if there is no draft"),
}

_SHIFT_ENTER = Keys.F24  # prompt_toolkit has no name for it, so it takes that of an unused key
_SPELLINGS = {"esc": "escape", "return": "enter", "s-enter": _SHIFT_ENTER.value, "c-space": "c-@"}

# Terminals give the modifiers these numbers.
_SHIFT = 2
_ALT = 3
_CTRL = 5


class Keymap:
    """A keymap says which keys each action has."""

    def __init__(self, chosen: Mapping[str, str]) -> None:
        """`chosen` is the [keys] table of config.toml. A bad entry is left out, with a warning."""
        self.warnings: list[str] = []
        self._keys = {name: action.default_keys.split() for name, action in ACTIONS.items()}
        self._chosen_for: dict[KeySequence | None, str] = {}

        for action, text in chosen.items():
            keys = text.replace(", ", " ").split()
            problem = self._problem_with(action, keys)
            if problem:
                self.warnings.append(f"keys.{action} in config.toml is ignored: {problem}")
            else:
                self._rebind(action, keys)

        for action, keys in self._keys.items():
            if not keys and action not in chosen:
                warning = f"{action} has lost its key. Set keys.{action} in config.toml."
                self.warnings.append(warning)

    def keys_of(self, action: str) -> list[str]:
        return self._keys[action]

    def label(self, action: str) -> str:
        """Return the action's first key, as a hint shows it."""
        keys = self._keys[action]
        if not keys:
            return "(no key)"
        return key_label(keys[0])

    def by_key(self, by_action: Handlers) -> Handlers:
        """Turn handlers by action into handlers by key."""
        handlers = {}
        for action, handler in by_action.items():
            for key in self._keys[action]:
                handlers[key] = handler
        return handlers

    def _problem_with(self, action: str, keys: list[str]) -> str | None:
        if action not in ACTIONS:
            return f"there is no such action; {suggest(action, ACTIONS)}"
        for key in keys:
            if not is_bindable(key):
                return f"{key!r} is not a key to bind; write it like ctrl+g, alt+up or f5"
            other_action = self._chosen_for.get(parse_key(key))
            if other_action:
                return f"{key} is already for {other_action}"
        return None

    def _rebind(self, action: str, keys: list[str]) -> None:
        """Give `keys` to `action`, and take them from the actions that have them by default."""
        taken = {parse_key(key) for key in keys}
        for other, other_keys in self._keys.items():
            self._keys[other] = [key for key in other_keys if parse_key(key) not in taken]
        self._keys[action] = keys
        self._chosen_for |= dict.fromkeys(taken, action)


def parse_key(name: str) -> KeySequence | None:
    """Return the key with a name such as ctrl+g, or None if there is no such key."""
    *modifiers, key = name.lower().split("+")
    if not set(modifiers) <= {"ctrl", "shift", "alt"}:
        return None

    key = _SPELLINGS.get(key, key)
    if "shift" in modifiers:
        key = f"s-{key}"
    if "ctrl" in modifiers:
        key = f"c-{key}"
    key = _SPELLINGS.get(key, key)
    key = KEY_ALIASES.get(key, key)
    if key == "space":
        key = " "

    is_character = len(key) == 1
    is_named_key = key in ALL_KEYS and not key.startswith("<")  # such as <any>, which is no key
    if not (is_character or is_named_key):
        return None
    if "alt" in modifiers:
        return ("escape", key)
    return (key,)


def is_bindable(name: str) -> bool:
    """Say whether `name` is a key, and not one that types a character."""
    sequence = parse_key(name)
    return sequence is not None and len(sequence[0]) > 1


def key_label(name: str) -> str:
    """Return a key's name as it is shown, such as Ctrl+G."""
    parts = name.replace("escape", "esc").split("+")
    return "+".join(part.capitalize() for part in parts)


def to_bindings(handlers: Handlers) -> KeyBindings:
    """Bind handlers to the keys that they are listed under. Of two for one key, the later wins."""
    bindings = KeyBindings()
    for name, handler in handlers.items():
        sequence = parse_key(name)
        assert sequence is not None
        is_escape = sequence == ("escape",)  # it must wait, because it also begins each Alt key
        bindings.add(*sequence, eager=not is_escape)(partial(_call, handler))
    return bindings


def _call(handler: Handler, event: KeyPressEvent) -> None:
    handler()


def register_modified_keys() -> None:
    """Teach prompt_toolkit what terminals send for modified keys, in xterm's and `CSI u` form."""
    table: dict[tuple[int, str], Keys | tuple[Keys | str, ...]] = {
        (_SHIFT, "\r"): _SHIFT_ENTER,
        (_SHIFT, "\t"): Keys.BackTab,
        (_SHIFT, "\x7f"): Keys.ControlH,
        (_ALT, "\r"): (Keys.Escape, Keys.ControlM),
        (_ALT, "\x7f"): (Keys.Escape, Keys.ControlH),
        (_CTRL, "\r"): Keys.ControlM,
    }
    for character in string.ascii_letters + string.digits + string.punctuation + " ":
        table[_ALT, character] = (Keys.Escape, character)
        name = f"c-{character}"
        table[_CTRL, character] = Keys(name) if name in ALL_KEYS else Keys.Ignore

    for (modifier, character), keys in table.items():
        code = ord(character)
        for sequence in (f"\x1b[27;{modifier};{code}~", f"\x1b[{code};{modifier}u"):
            ANSI_SEQUENCES[sequence] = keys  # type: ignore[assignment]
