"""These tests cover how the command reports an error that reaches its top level."""

import subprocess
import sys

import pytest

from oarlock.base.errors import ConfigError, StoreError
from oarlock.cli.headless import failure_as_event
from oarlock.cli.output.console import report_error

CRASHING_COMMAND = """
from oarlock.cli import main
from oarlock.cli.commands import live

def crash_here(*arguments):
    raise ExceptionGroup("outer", [ExceptionGroup("inner", [KeyError("first")]), OSError("later")])

live.live_sessions = crash_here
main()
"""


def test_an_internal_error_names_its_first_cause_and_keeps_its_traceback(home, monkeypatch):
    monkeypatch.delenv("OARLOCK_DEBUG")
    words = [sys.executable, "-c", CRASHING_COMMAND, "ps"]
    done = subprocess.run(words, capture_output=True, text=True)
    (log,) = (home / "crashes").iterdir()
    assert done.returncode == 1
    assert done.stderr == (
        f"oarlock: internal error: KeyError('first') (the traceback is in {log})\n"
        "Please report it.\n"
    )
    assert "crash_here" in log.read_text() and "OSError: later" in log.read_text()


@pytest.mark.parametrize(
    ("first", "status", "message"),
    [
        (ConfigError("a flag is wrong."), 2, "oarlock: a flag is wrong.\n"),
        (StoreError("the disk is full."), 1, "oarlock: the disk is full.\n"),
        (BrokenPipeError(), 141, ""),
    ],
)
def test_a_group_is_reported_as_its_first_cause(home, capfd, first, status, message):
    assert report_error(ExceptionGroup("", [first, ValueError()])) == status
    assert capfd.readouterr().err == message
    assert not (home / "crashes").exists()


def test_ctrl_c_inside_a_group_exits_quietly(capfd):
    assert report_error(BaseExceptionGroup("", [KeyboardInterrupt()])) == 130
    assert capfd.readouterr().err == ""


def test_a_program_that_reads_events_gets_the_first_cause_of_a_group(capfd):
    with pytest.raises(ExceptionGroup), failure_as_event(as_json=True):
        raise ExceptionGroup("", [ConfigError("a flag is wrong."), ValueError()])
    assert '"a flag is wrong."' in capfd.readouterr().out
