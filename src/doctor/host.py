"""Doctor's checks of the sandbox backends, the state folder and the sessions in it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import trio

from ..base.errors import SandboxError, StoreError
from ..base.installation import upgrade_command
from ..base.text import count, human_size, one_line
from ..sandbox.backends.registry import ISOLATING, backend_names, load_backend
from ..sandbox.backends.restrictions import APPARMOR_PROFILE
from ..store import locks
from ..store.offline import OfflineSession
from ..store.readonly import ReadOnlyJournal
from .findings import DoctorContext, Finding, command, ok, problem, warning

_PROBE_SECONDS = 20
_LEAST_FREE_BYTES = 100_000_000
_INSTALLERS = {
    "apt": "install",
    "dnf": "install",
    "zypper": "install",
    "pacman": "-S",
    "apk": "add",
}


def sandbox(setup: DoctorContext) -> Iterator[Finding]:
    faults = {name: trio.run(_probe, name) for name in backend_names() if name != "none"}
    chosen = next((name for name in ISOLATING if not faults[name]), None)
    for name, fault in faults.items():
        if not fault:
            yield ok(f"{name} works" + ", and is what auto picks" * (name == chosen))
        elif chosen and name == "namespaces" and APPARMOR_PROFILE in fault:
            yield ok(f"AppArmor allows user namespaces to {chosen} alone, which is enough")
        else:
            report = warning if chosen or name not in ISOLATING else problem
            yield report("environment", f"{name}: {fault}", _sandbox_fix(fault))


async def _probe(name: str) -> str:
    with trio.move_on_after(_PROBE_SECONDS):
        try:
            await load_backend(name).probe()
        except SandboxError as error:
            return str(error)
        return ""
    return f"it did not start in {_PROBE_SECONDS} s."


def _sandbox_fix(fault: str) -> str:
    if "not on PATH" in fault or "Upgrade it" in fault:
        manager = next(filter(shutil.which, _INSTALLERS), "apt")
        return f"sudo {manager} {_INSTALLERS[manager]} bubblewrap"
    offered = re.search(r"`(sudo .+)`", fault)
    if offered:
        return offered[1]
    if named := re.search(r"sudo sysctl \S+=\d+|wsl --set-version \S+ 2", fault):
        return named[0]
    if options := re.findall(r"--security-opt \w+=\w+", fault):
        return f"docker run {' '.join(options)} IMAGE"
    return "oarlock run --sandbox none  # no isolation: only inside a container of your own"


def state(setup: DoctorContext) -> Iterator[Finding]:
    folder = setup.folders.state
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    elsewhere = "export OARLOCK_HOME=FOLDER"
    if not os.path.isdir(nearest):
        yield problem("environment", f"{nearest} is not a folder.", elsewhere)
        return
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = _regain(folder) if nearest == folder else elsewhere
        yield problem("environment", f"{nearest} cannot be written.", fix)
        return
    faults = []
    if (free := shutil.disk_usage(nearest).free) < _LEAST_FREE_BYTES:
        text = f"only {human_size(free)} are free for {folder}."
        faults.append(problem("environment", text, "oarlock sessions prune --older-than 30d"))
    if os.path.lexists(folder / "journal.db"):
        faults += _journal_faults(folder)
    yield from faults or [ok(f"{folder} can be written, and has {human_size(free)} free")]


def _regain(path: Path) -> str:
    if os.statvfs(path).f_flag & os.ST_RDONLY:
        return "export OARLOCK_HOME=FOLDER"
    if path.stat().st_uid == os.geteuid():
        return command("chmod", "-R", "u+rwX", path)
    return command("sudo", "chown", "-R", os.geteuid(), path)


def _journal_faults(folder: Path) -> Iterator[Finding]:
    path = folder / "journal.db"
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        yield problem("environment", f"{path} cannot be written.", _regain(path))
        return
    move = command("mv", path, f"{path}.damaged")
    try:
        with closing(ReadOnlyJournal(folder)) as journal:
            ((verdict,),) = journal.query("PRAGMA quick_check(1)")
    except StoreError as error:
        if "Upgrade" in str(error):
            yield problem("oarlock", error, upgrade_command())
        else:
            yield problem("environment", error, move)
    else:
        if verdict != "ok":
            yield problem("environment", f"{path} is damaged: {one_line(verdict)}", move)


def sessions(setup: DoctorContext) -> Iterator[Finding]:
    folder = setup.folders.state
    found: list[Finding] = []
    if os.path.exists(folder / "journal.db"):
        try:
            journal = ReadOnlyJournal(folder)
            with closing(journal):
                for session in journal.unfinished():
                    with suppress(StoreError):  # a newer Oarlock's, and its to judge
                        found += _left_over(OfflineSession(journal, session), folder)
        except StoreError:
            return  # the state's check has said so
    yield from found or [ok("no run is orphaned, and no request is waiting")]


def _left_over(stored: OfflineSession, folder: Path) -> Iterator[Finding]:
    id, now = stored.session.id, stored.state
    is_live = (folder / "sessions.lock").exists() and locks.is_held(folder, id)
    resume = f"oarlock run --resume {id}"
    if asked := now.question:
        what = "an answer" if asked.fields else "approval"
        fix = f"oarlock answer {id} VALUE" if asked.fields else f"oarlock approve {id}"
        fix += "" if is_live else f" && {resume}"
        text = f"session {id} waits for {what} of {asked.call.name}: {one_line(asked.text, 100)}"
        yield warning("configuration", text, f"{fix}  # or: oarlock reject {id}")
    elif not is_live:
        fix = f"{resume}  # or: oarlock sessions delete {id}"
        if not now.in_turn:
            yield warning("configuration", f"session {id} is parked, and can go on.", fix)
            return
        text = f"session {id} is orphaned: its process ended in mid-turn"
        running = f", with {count(len(now.running_calls), 'call')} running" * bool(
            now.running_calls
        )
        yield warning("environment", f"{text}{running}.", fix)
