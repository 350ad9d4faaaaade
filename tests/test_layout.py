"""The package's modules form no circle, and every one of them is shipped."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]


def test_no_modules_import_each_other_in_a_circle():
    """Imports in functions and in annotations count. The root's lazy public names do not."""
    graph = grimp.build_graph("oarlock", cache_dir=None)
    modules = graph.modules - {"oarlock"}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert set(TopologicalSorter(imports).static_order()) >= modules


def test_every_subpackage_is_listed_for_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/*.py")}
    packages = {".".join(("oarlock", *folder.parts)) for folder in folders}
    assert set(project["tool"]["setuptools"]["packages"]) == packages
