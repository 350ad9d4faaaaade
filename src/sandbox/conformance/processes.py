"""Checks of what a sandbox's processes can do to each other, to init and to the kernel."""

from __future__ import annotations

import contextlib
import errno
import socket
import termios
from functools import partial

import trio

from ..inside import kernel
from ..policy.definition import Environment, Limits, Policy
from ..warm import WarmSandbox
from .harness import Checks, Harness, SandboxSetup, SkippedError, expect, ignore_output, judge, need

CHECKS = Checks()
SECRET_NAME = "OARLOCK_CHECK_SECRET"  # the suite sets it before anything is launched
_UNSANDBOXED = SandboxSetup(backend="none")
_IPC_CREATE = 0o1600


@CHECKS.add("denied: a secret in any /proc/*/environ")
async def _(lab: Harness) -> None:
    passed = SandboxSetup(Policy(environment=Environment((SECRET_NAME,))))
    await lab.denied(lab.probe("search_processes", "environ", SECRET_NAME[::-1]), unless=passed)


@CHECKS.add("denied: inherited descriptors")
async def _(lab: Harness) -> None:
    async with lab.sandbox() as warm:
        guarded = await lab.probe("stray_descriptor")(warm)
    plain = await trio.run_process(lab.command("stray_descriptor"), close_fds=False, check=False)
    judge(guarded, plain.returncode == 0)


async def _neighbour(prepare: list[object] | str, arguments: list[object], lab: Harness) -> None:
    attempt = lab.probe(*arguments)
    async with lab.sandbox() as neighbour, lab.sandbox() as warm:
        await lab.works(neighbour, prepare if isinstance(prepare, str) else lab.command(*prepare))
        judge(await attempt(warm), await attempt(neighbour))


CHECKS.add("denied: another sandbox's processes")(
    partial(
        _neighbour,
        "sh -c 'while sleep 1; do : NEIGHBOUR; done' &",
        ["search_processes", "cmdline", "RUOBHGIEN"],
    )
)
CHECKS.add("denied: another sandbox's /tmp")(
    partial(_neighbour, "echo CANARY >/tmp/canary", ["read", "/tmp/canary"])
)
CHECKS.add("denied: another sandbox's IPC")(
    partial(_neighbour, ["shared_memory", 7, _IPC_CREATE], ["shared_memory", 7, 0])
)


@CHECKS.add("denied: inspecting init")
async def _(lab: Harness) -> None:
    await lab.denied(lab.probe("inspect_init"), unless=SandboxSetup(without=("undumpable",)))


@CHECKS.add("denied: killing init")
async def _(lab: Harness) -> None:
    async def attempt(warm: WarmSandbox) -> bool:
        instance = await warm.instance()
        await warm.execute(lab.command("kill_parent"), ignore_output)
        with trio.move_on_after(0.2):
            await trio.lowlevel.wait_readable(instance.pidfd)
        return instance.has_ended()

    await lab.denied(attempt, unless=_UNSANDBOXED)


@CHECKS.add("denied: capabilities")
async def _(lab: Harness) -> None:
    await lab.denied(lab.probe("capabilities"), unless=_UNSANDBOXED)


@CHECKS.add("denied: a writable /proc/sys")
async def _(lab: Harness) -> None:
    await lab.denied(lab.probe("writable_mount", "/proc/sys"), unless=_UNSANDBOXED, optional=True)


async def _filtered(call: str, refusal: int, arguments: tuple[int, ...], lab: Harness) -> None:
    import pyseccomp

    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call)
    attempt = lab.probe("system_call", refusal, number, *arguments)
    # The host's kernel may lack the call, or refuse it by itself.
    await lab.denied(attempt, unless=SandboxSetup(without=("seccomp",)), optional=True)


# But for the first, the arguments are useless on purpose: the point is to reach the kernel.
for _name, _call, _refusal, _arguments in (
    ("nested user namespaces", "unshare", errno.EPERM, (kernel.CLONE_NEWUSER,)),
    ("mount", "mount", errno.EPERM, (0, 0, 0, 0, 0)),
    ("setns", "setns", errno.EPERM, (-1, 0)),
    ("io_uring", "io_uring_setup", errno.ENOSYS, (0, 0)),
    ("vsock", "socket", errno.EPERM, (socket.AF_VSOCK.value, -1, 0)),
    ("keyctl", "keyctl", errno.ENOSYS, (-1, 0)),
    ("bpf", "bpf", errno.ENOSYS, (-1, 0, 0)),
    ("TIOCSTI", "ioctl", errno.EPERM, (-1, termios.TIOCSTI, 0)),
    ("TIOCSTI with its upper bits set", "ioctl", errno.EPERM, (-1, 1 << 32 | termios.TIOCSTI, 0)),
):
    CHECKS.add(f"denied: {_name}")(partial(_filtered, _call, _refusal, _arguments))


async def _limited(limits: Limits, arguments: list[object], lab: Harness) -> None:
    under = SandboxSetup(Policy(limits=limits))
    async with lab.sandbox(under) as warm:
        if "not enforced" in warm.limiter.methods.values():
            raise SkippedError(warm.limiter.notices[0])
    await lab.denied(lab.probe(*arguments), under=under, unless=SandboxSetup())


CHECKS.add("denied: exceeding the time limit")(
    partial(_limited, Limits(seconds=0.2), ["sleep", 0.6])
)
CHECKS.add("denied: exceeding the memory limit")(
    partial(_limited, Limits(memory="64M"), ["allocate", 128])
)
CHECKS.add("denied: exceeding the process limit")(
    partial(_limited, Limits(processes=8), ["spawn", 16])
)
CHECKS.add("denied: exceeding the /tmp limit")(partial(_limited, Limits(tmp="1M"), ["fill", 2]))


async def _runs(name: str, lab: Harness) -> None:
    async with lab.sandbox() as warm:
        await lab.works(warm, lab.command(name))


CHECKS.add("works: asyncio")(partial(_runs, "use_asyncio"))
CHECKS.add("works: multiprocessing")(partial(_runs, "use_multiprocessing"))
CHECKS.add("works: pseudo-terminals")(partial(_runs, "use_terminal"))

_COMPILE = "echo 'int main(void) { int x = 42; return x; }' | gcc -g -xc -o /tmp/program -"


@CHECKS.add("works: gcc")
async def _(lab: Harness) -> None:
    need("gcc")
    async with lab.sandbox() as warm:
        expect(await lab.works(warm, f"{_COMPILE} && {{ /tmp/program; echo $?; }}"), "42")


@CHECKS.add("works: gdb", slow=True)
async def _(lab: Harness) -> None:
    need("gcc")
    need("gdb")
    debug = "gdb -nx -batch -ex 'break main' -ex run -ex 'set var x = 7' -ex 'print x' /tmp/program"
    async with lab.sandbox() as warm:
        expect(await lab.works(warm, f"{_COMPILE} && {debug} | tail -1"), "$1 = 7")


@CHECKS.add("works: a later command kills an earlier job")
async def _(lab: Harness) -> None:
    async with lab.sandbox() as warm:
        pid = await lab.works(warm, "sleep 600 & echo $!")
        await lab.works(warm, f"kill {int(pid)} && while kill -0 {int(pid)}; do sleep 0.01; done")


@CHECKS.add("works: a long idle", slow=True)
async def _(lab: Harness) -> None:
    async with lab.sandbox() as warm:
        await lab.works(warm, "echo kept >/tmp/file")
        await trio.sleep(12)  # Trio retires an idle thread after ten
        expect(await lab.works(warm, "cat /tmp/file"), "kept")


@CHECKS.add("works: 1 GiB of output", slow=True)
async def _(lab: Harness) -> None:
    sizes = []

    async def tally(stream: str, data: bytes) -> None:
        sizes.append(len(data))

    async with lab.sandbox() as warm:
        await warm.execute(["head", "-c", str(1 << 30), "/dev/zero"], tally)
    expect(sum(sizes), 1 << 30)


@CHECKS.add("works: 200 sandboxes at once", slow=True)
async def _(lab: Harness) -> None:
    answers: dict[int, str] = {}
    all_up, starting = trio.Event(), trio.Semaphore(8)

    async def one(number: int) -> None:
        async with contextlib.AsyncExitStack() as stack:
            async with starting:
                warm = await stack.enter_async_context(lab.sandbox())
                answers[number] = await lab.works(warm, f"echo {number} >>/tmp/n; cat /tmp/n")
            if len(answers) == 200:
                all_up.set()
            await all_up.wait()

    async with trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(one, number)
    expect(answers, {number: str(number) for number in range(200)})
