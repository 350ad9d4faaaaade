"""The docs stay true to the code: their links lead somewhere, and the tour can be followed."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(([^)\s:]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_every_page_that_the_source_names_exists():
    for source in ROOT.glob("src/**/*.py"):
        for page in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text()):
            assert (ROOT / page).exists(), source


def definition(module, dotted_name):
    node = module
    for name in dotted_name.split("."):
        (node,) = [child for child in node.body if getattr(child, "name", None) == name]
    return node


def test_the_tour_names_real_code_and_stays_under_a_thousand_lines():
    stops = re.findall(r"(?m)^\| `(\S+\.py)` \| (.*) \|$", (ROOT / "docs/tour.md").read_text())
    lines = 0
    for path, to_read in stops:
        module = ast.parse((ROOT / "src" / path).read_text())
        nodes = [definition(module, name) for name in re.findall(r"`(\S+)`", to_read)]
        if "its docstring" in to_read:
            nodes.append(module.body[0])
        lines += sum(node.end_lineno - node.lineno + 1 for node in nodes)
    assert stops and lines < 1000
