"""The editor, and what the program leaves of the terminal."""
# ruff: noqa: RUF001

import json
import os
import shutil
import signal
import subprocess
import termios

import pytest
from pictures import png
from support import OARLOCK, cli, make_files, needs, user_messages, wait_until

from bench.screen import on_screen

UP, DOWN, SHIFT_ENTER, F5 = "\x1b[A", "\x1b[B", "\x1b[27;2;13~", "\x1b[15~"
PNG = png()


def script(folder, name, body):
    (path := folder / name).write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def send(terminal, model, keys):
    """Type keys that send the draft, and return the message that the model got."""
    terminal.type(keys)
    terminal.see("Received.", "· idle")
    (request,) = model.requests
    return user_messages(request)[-1]


def test_pasted_text_is_edited_with_default_and_rebound_keys(configured, ui, tmp_path):
    keys = '[keys]\neditor = "f5"\nedtor = "f6"\ncopy = "ctrl+wrong"'
    model = configured(["Received."], keys)
    editor = script(tmp_path, "edit", 'echo " and edited" >> "$1"')
    terminal = ui(VISUAL=editor)
    terminal.see("keys.edtor in config.toml is ignored", "'editor'?", "'ctrl+wrong' is not a key")

    terminal.type(f"\x1b[200~/usr/bin/x fails\r\n\tat \x1b[2J日本\r\x1b[201~one\ntwo{SHIFT_ENTER}3")
    terminal.see("› /usr/bin/x fails\n      at \\x1b[2J日本\n  one\n  two\n  3")
    assert not model.requests
    assert send(terminal, model, "\r") == "/usr/bin/x fails\n\tat \x1b[2J日本\none\ntwo\n3"
    terminal.type("unmarked\r\rpaste")
    terminal.see("› unmarked\n\n  paste")

    terminal.type("\x03b a\x17\x01\x19 \x05!")  # kill a word, and yank it at the start
    terminal.see("› a b !")
    terminal.type("\x1f")
    terminal.see("› a b\n")
    terminal.type(UP)
    terminal.lose("› a b\n")
    terminal.type(DOWN + F5)
    terminal.see("› a b  and edited")

    terminal.type("\x03/hot\r")
    terminal.see("F5  ", "(editor)")


def test_paths_commands_and_arguments_are_completed(configured, ui, workspace):
    make_files(
        workspace, {".gitignore": "build\n", "src/deep/parser.py": "", "build/parser.py": ""}
    )
    model = configured(["Received."])
    terminal = ui()
    terminal.type("see @dpars")
    terminal.see("› @src/deep/parser.py")
    terminal.type("\x15see @parser")
    terminal.see("› see @parser\n  › @src/deep/parser.py\n\n")
    assert send(terminal, model, "\t\r") == "see @src/deep/parser.py "
    terminal.type("/perm\tread")
    terminal.see("› /permission read\n  › read-only")
    terminal.type("\x03/hlep\r")
    terminal.see("did you mean '/help'?", "› /hlep")


def test_pasted_and_mentioned_images_are_sent(configured, ui, workspace, tmp_path, home):
    make_files(workspace, {"p.png": PNG})
    script(tmp_path, "wl-paste", f"cat {workspace}/p.png; echo more")
    model = configured(["Received."])
    terminal = ui(WAYLAND_DISPLAY="none", PATH=f"{tmp_path}:/usr/bin:/bin")
    terminal.type("\x16")
    terminal.see("Attached: clipboard-")
    parts = send(terminal, model, "compare it with @p.png, please\r")
    assert sorted(part["type"] for part in parts) == ["image_url", "image_url", "text"]
    assert (home / "history").stat().st_mode & 0o077 == 0
    terminal.type("x\x03\x03")
    assert terminal.exit_status() == 0 and not list(home.glob("pasted-*"))


def test_the_terminal_is_restored_on_suspending_and_after_a_signal(configured, workspace):
    configured([])
    with on_screen("--norc", program=shutil.which("bash"), cwd=workspace, PS1="$ ") as terminal:
        # Not read by bash's own line editor, which would repair the modes itself.
        report = "stty -a | grep -o -- '.icanon'; echo status $s."
        terminal.type(f"{OARLOCK}; s=$?; {report}\r")
        terminal.see("· idle")
        assert not termios.tcgetattr(terminal.follower)[3] & termios.ICANON
        terminal.type("kept\x1a")
        terminal.see("Stopped", "\n icanon")
        assert "idle" not in terminal.visible
        terminal.type("fg; s=$?; " + report + "\r")
        terminal.see("› kept", "· idle")
        (session,) = json.loads(cli("ps", "--json").stdout)
        os.kill(session["pid"], signal.SIGTERM)
        terminal.see(" icanon\nstatus 143.")
        raw = bytes(terminal.raw)
        assert raw.rfind(b"\x1b[>4;0m") > raw.rfind(b"\x1b[>4;1m")
        assert not terminal.screen.cursor.hidden and "idle" not in terminal.visible


@needs("tmux")
def test_resizing_a_terminal_that_rewraps(configured, workspace, tmp_path):
    def tmux(*arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "tmux", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def screen():
        return tmux("capture-pane", "-p", "-J", "-S", "-")

    configured([])
    tmux(
        "new", "-d", "-x", "200", "-y", "30", "-c", workspace, "env", "-u", "XTERM_VERSION", OARLOCK
    )
    try:
        wait_until(lambda: "· /help" in screen())
        tmux("send", "/help", "Enter")  # at the very top, tmux would rewrap into its history
        wait_until(lambda: "/quit" in screen())
        tmux("send", "-l", "word " * 30 + "\nend")
        wait_until(lambda: "  end" in screen())
        for columns, terms in (("40", "· ns · "), ("200", "· namespaces · ")):
            tmux("resize-window", "-x", columns)
            shown = wait_until(lambda terms=terms: terms in (text := screen()) and text)
            assert [shown.count(text) for text in ("Oarlock", "word", "›", "idle")] == [1, 30, 1, 1]
    finally:
        tmux("kill-server")


@pytest.mark.parametrize("arguments", [(), ("resume",)])
def test_without_a_terminal_it_points_to_run(arguments):
    done = cli(*arguments)
    assert done.returncode == 2 and "needs a terminal" in done.stderr
