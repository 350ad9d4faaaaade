"""This script checks that each pinned package has its version, has all its files, and imports.

The shared Python runs it, where Oarlock is not installed. Its argument is the pins, as JSON.
"""

import importlib
import json
import os
import sys
from importlib import metadata


def check_package(name: str, version: str) -> None:
    package = metadata.distribution(name)
    if package.version != version:
        sys.exit(f"{name} is {package.version}, not {version}")
    files = recorded_files(package)
    for file in files:
        if not file.endswith(".pyc") and not os.path.lexists(str(package.locate_file(file))):
            sys.exit(f"{name} has lost {file}")
    module = main_module(name, files)
    if module:
        importlib.import_module(module)


def recorded_files(package: metadata.Distribution) -> list[str]:
    """Return the files in RECORD. Since Python 3.12, `package.files` leaves out the lost ones."""
    record = package.read_text("RECORD")
    if record is None:
        sys.exit(f"{package.name} has lost its RECORD")
    return [line.rsplit(",", 2)[0].strip('"') for line in record.splitlines()]


def main_module(name: str, files: list[str]) -> str | None:
    """Return the module that is named like the package, or else its first public one."""
    expected = name.replace("-", "_")
    modules = []
    for file in files:
        top, _, rest = file.partition("/")
        if rest == "__init__.py":
            modules.append(top)
    if expected in modules or f"{expected}.py" in files:
        return expected
    return min(modules, key=lambda module: module.startswith("_"), default=None)


if __name__ == "__main__":
    for pinned_name, pinned_version in json.loads(sys.argv[1]).items():
        check_package(pinned_name, pinned_version)
