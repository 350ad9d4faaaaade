"""Importing an extension. A folder is a package of its own, run from the bytes that were read.

No bytecode is written: in a project, that would void its trust.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import itertools
import pkgutil
import sys
from types import ModuleType

from ...config.extension_sources import MAIN, ExtensionSource
from .calls import Function

_numbers = itertools.count(1)


def setup_of(source: ExtensionSource, again: bool) -> Function:
    """Blocks, and raises whatever the extension does."""
    if source.target:
        found = _from_package(source.target.partition("[")[0].replace(" ", ""), again)
    else:
        package = f"oarlock_extension_{next(_numbers)}"
        sys.meta_path.insert(0, _Importer(package, source))
        found = importlib.import_module(f"{package}.{MAIN.removesuffix('.py')}")
    setup = getattr(found, "setup", None) if isinstance(found, ModuleType) else found
    if not callable(setup):
        raise TypeError("there is no `def setup(api)`; add one")
    function: Function = setup
    return function


def _from_package(target: str, again: bool) -> object:
    if again:
        importlib.invalidate_caches()
        top = target.partition(":")[0].partition(".")[0]
        for name in [name for name in sys.modules if name.partition(".")[0] == top != "oarlock"]:
            del sys.modules[name]
    return pkgutil.resolve_name(target if ":" in target else f"{target}:")


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, package: str, source: ExtensionSource) -> None:
        self._package, self._folder = package, source.origin
        self._files = {"__init__.py": b""} | dict(source.files)

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        top, *parts = name.split(".")
        if top != self._package:
            return None
        for file in ("/".join([*parts, "__init__.py"]), "/".join(parts) + ".py"):
            if file in self._files:
                spec = importlib.machinery.ModuleSpec(
                    name,
                    self,
                    origin=f"{self._folder}/{file}",
                    loader_state=self._files[file],
                    is_package=file.endswith("__init__.py"),
                )
                spec.has_location = True
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec and spec.origin
        exec(compile(spec.loader_state, spec.origin, "exec", dont_inherit=True), module.__dict__)
