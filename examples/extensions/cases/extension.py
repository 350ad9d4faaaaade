"""This extension adds a checker: `sh solve` must turn each cases/NAME.in into cases/NAME.out.

Try it with: oarlock run -e examples/extensions/cases --verify ext:cases --protect cases PROMPT
"""

import shlex

from oarlock import ExtensionAPI, Verdict
from oarlock.sandbox import Sandbox


def setup(api: ExtensionAPI) -> None:
    @api.checker
    async def cases(sandbox: Sandbox) -> Verdict:
        # What the agent wrote runs in the check's fresh sandbox. The comparison is made here.
        listing = await sandbox.run("ls cases/*.in")
        inputs = listing.stdout.splitlines()
        for path in inputs:
            output_path = path.removesuffix(".in") + ".out"
            wanted = (await sandbox.read_bytes(output_path)).decode()
            got = await sandbox.run(f"sh solve < {shlex.quote(path)}", timeout=10)
            if got.stdout != wanted:
                return Verdict(False, f"{path}: wanted {wanted!r}, got {got.stdout[:1000]!r}")
        return Verdict(bool(inputs), f"{len(inputs)} cases passed")
