"""This program extends the record in released/ with the interface of the installed Oarlock.

Run it at a release, from tests/: `python -m compatibility.record`. It refuses to drop or change
anything that is already recorded.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from compatibility import commands, protocols, runs, signatures, user_files
from compatibility.comparison import find_breaks

RELEASED = Path(__file__).with_name("released")
OBSERVERS = {
    "commands": commands.observe,
    "signatures": signatures.observe,
    "user_files": user_files.observe,
    "protocols": protocols.observe,
    "runs": runs.observe,
}


def read_record(part):
    return json.loads((RELEASED / f"{part}.json").read_text())


def _format(record):
    """Return JSON with one line for each flag, parameter or key, so that a diff is readable."""
    blocks = []
    for owner, members in record.items():
        lines = [f"\n    {json.dumps(name)}: {json.dumps(members[name])}" for name in members]
        blocks.append(f"  {json.dumps(owner)}: {{{','.join(lines)}\n  }}")
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def _extend(part):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "home").mkdir()
        os.environ["OARLOCK_HOME"] = str(folder / "home")
        present = OBSERVERS[part](folder)

    path = RELEASED / f"{part}.json"
    if path.exists():
        breaks = find_breaks(read_record(part), present)
        if breaks:
            sys.exit("\n".join([f"{path} is unchanged, because of these breaks:", *breaks]))
    path.write_text(_format(present))


def main(parts):
    for name in list(os.environ):
        if name not in ("PATH", "HOME"):  # a key or a setting of yours would change the listings
            del os.environ[name]
    for part in parts or OBSERVERS:
        _extend(part)


if __name__ == "__main__":
    main(sys.argv[1:])
