"""Memory and process limits: by cgroup where we may make one, else by rlimit, else reported."""

from __future__ import annotations

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from .policy.definition import Limits

# By controller: the files that set the limit, then the file and key that count its hits.
_V1 = {
    "memory": (("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"), "memory.oom_control"),
    "pids": (("pids.max",), "pids.events"),
}
_V2 = {"memory": (("memory.max",), "memory.events"), "pids": _V1["pids"]}
_HITS = re.compile(r"^(?:oom_kill|max) (\d+)$", re.MULTILINE)
_OURS = re.compile(r"oarlock-(\d+)-\w+")


class Limiter:
    def __init__(self, limits: Limits, isolated: bool, cgroups: bool = True) -> None:
        self.rlimits: dict[int, int] = {}
        self.methods: dict[str, str] = {}  # by limit: "cgroup", "rlimit" or "not enforced"
        self.notices: list[str] = []
        self._name = f"oarlock-{os.getpid()}-{os.urandom(4).hex()}"
        self._counters: dict[str, Path] = {}

        if limits.memory and not (cgroups and self._by_cgroup("memory", "memory", limits.memory)):
            self._by_rlimit("memory", resource.RLIMIT_DATA, limits.memory)
            self.notices.append(
                "limits.memory binds each process, not their sum: no cgroup is usable here. "
                "For one, run under `systemd-run --user --scope`."
            )
        if limits.processes and not (
            cgroups and self._by_cgroup("processes", "pids", limits.processes)
        ):
            if isolated and os.geteuid() != 0:
                self._by_rlimit("processes", resource.RLIMIT_NPROC, limits.processes)
            else:
                self._unenforced(
                    "processes",
                    "no cgroup is usable, and an rlimit needs a sandbox and a user other than root",
                )
        if limits.tmp and not isolated:
            self._unenforced("tmp", "without a sandbox, /tmp is the host's")

    def admit(self, pid: int) -> None:
        for group in self._groups():
            (group / "cgroup.procs").write_text(str(pid))

    def hits(self) -> dict[str, int]:
        """How often each limit that a cgroup holds has been reached."""
        return {
            limit: int(_HITS.findall(counter.read_text())[-1])
            for limit, counter in self._counters.items()
        }

    def close(self) -> None:
        for group in self._groups():
            with contextlib.suppress(OSError):  # else a later run sweeps it up
                group.rmdir()

    def _groups(self) -> set[Path]:
        return {counter.parent for counter in self._counters.values()}

    def _by_rlimit(self, limit: str, which: int, value: int) -> None:
        self.rlimits[which], self.methods[limit] = value, "rlimit"

    def _unenforced(self, limit: str, why: str) -> None:
        self.methods[limit] = "not enforced"
        self.notices.append(f"limits.{limit} is not enforced here: {why}.")

    def _by_cgroup(self, limit: str, controller: str, value: int) -> bool:
        for parent, layout in _parents(controller):
            (first, *optional), counter = layout[controller]
            group = parent / self._name
            try:
                _sweep(parent)
                group.mkdir(exist_ok=True)
                _set(group / first, value)
            except OSError:
                if group not in self._groups():
                    with contextlib.suppress(OSError):
                        group.rmdir()
                continue
            swap = {"memory.swap.max": 0} if controller == "memory" else {}
            for name, setting in (dict.fromkeys(optional, value) | swap).items():
                with contextlib.suppress(OSError):  # a kernel need not account for swap
                    _set(group / name, setting)
            self._counters[limit], self.methods[limit] = group / counter, "cgroup"
            return True
        return False


def _set(path: Path, value: int) -> None:
    with path.open("r+") as file:  # never create: outside a cgroup that would pass for success
        file.write(str(value))


def _parents(controller: str) -> Iterator[tuple[Path, dict[str, tuple[tuple[str, ...], str]]]]:
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                yield Path(f"/sys/fs/cgroup/{controller}{path}"), _V1
            elif not controllers:
                # In v2 a group that has processes passes no controller down, so try beside it.
                own = Path(f"/sys/fs/cgroup{path}")
                for parent in (own, own.parent):
                    if os.access(parent / "cgroup.procs", os.W_OK):
                        yield parent, _V2


def _sweep(parent: Path) -> None:
    """Remove the empty groups of processes that were killed."""
    for name in os.listdir(parent):
        if (match := _OURS.fullmatch(name)) and not os.path.exists(f"/proc/{match[1]}"):
            with contextlib.suppress(OSError):
                (parent / name).rmdir()
