"""This module imports an extension, and returns its `setup` function.

An extension in a folder becomes a package of its own. That is run from the bytes that were read
when the extension was found, so what runs is what was trusted. No bytecode is written, because
a new file in a project would void its trust.
"""

from __future__ import annotations

import importlib
import importlib.abc
import itertools
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from ...config.extension_sources import MAIN_FILE, ExtensionSource
from .calls import Function

_package_numbers = itertools.count(1)


class _FolderImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """This is the one import hook for all the extensions that are folders."""

    def __init__(self) -> None:
        self.packages: dict[str, ExtensionSource] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        source = self.packages.get(package)
        if source is None:
            return None
        files = {"__init__.py": b"", **dict(source.files)}
        as_package = "/".join([*parts, "__init__.py"])
        as_module = "/".join(parts) + ".py"
        for file in (as_package, as_module):
            if file in files:
                spec = ModuleSpec(
                    name,
                    loader=self,
                    origin=f"{source.origin}/{file}",
                    loader_state=files[file],
                    is_package=file.endswith("__init__.py"),
                )
                spec.has_location = True
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec and spec.origin
        code = compile(spec.loader_state, spec.origin, "exec", dont_inherit=True)
        exec(code, module.__dict__)


_IMPORTER = _FolderImporter()


def add_package(source: ExtensionSource) -> str:
    """Make an extension's folder importable under a new name, and return that name."""
    package = f"oarlock_extension_{next(_package_numbers)}"
    _IMPORTER.packages[package] = source
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    return package


def remove_package(package: str) -> None:
    """Undo `add_package`, and drop the modules that were imported from that package."""
    del _IMPORTER.packages[package]
    _drop_modules(package)


def import_from_folder(package: str) -> Function:
    """Return the `setup` in a package that `add_package` made. Raises what the extension does."""
    return _setup_in(importlib.import_module(f"{package}.{MAIN_FILE.removesuffix('.py')}"))


def import_from_entry_point(entry_point: str, again: bool) -> Function:
    """Return the `setup` that an installed package declares. Raises what the extension does.

    `entry_point` is written `module` or `module:attribute`, perhaps with `[extras]` after it.
    """
    target = entry_point.partition("[")[0].replace(" ", "")
    module, _, attribute = target.partition(":")
    if again:
        importlib.invalidate_caches()
        package = module.partition(".")[0]
        if package != "oarlock":
            _drop_modules(package)
    return _setup_in(pkgutil.resolve_name(f"{module}:{attribute}"))


def _setup_in(imported: object) -> Function:
    setup = imported
    if isinstance(imported, ModuleType):
        setup = getattr(imported, "setup", None)
    if not callable(setup):
        raise TypeError("there is no `def setup(api)`; add one")
    return setup


def _drop_modules(package: str) -> None:
    for name in sys.modules.copy():  # another thread may be importing
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)
