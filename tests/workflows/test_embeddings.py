"""The real embedding model, and the threshold that goes with it."""

import itertools
import json
from pathlib import Path

import pytest

from oarlock.workflows.embeddings import cosine, duplicate_threshold, embed

pytestmark = pytest.mark.real_model
ROWS = json.loads(Path(__file__).with_name("pairs.json").read_text())["rows"]


async def test_the_threshold_parts_duplicates_from_their_neighbours(context):
    firsts, duplicates, neighbours = [
        await embed(context, texts) for texts in zip(*ROWS, strict=True)
    ]
    least = duplicate_threshold(context.settings)
    assert len(firsts[0]) == 384

    def reaching(pairs):
        return sum(cosine(a, b) >= least for a, b in pairs)

    # The figures in docs/guides/repo.md.
    assert reaching(zip(firsts, duplicates, strict=True)) == 16
    assert reaching(zip(firsts, neighbours, strict=True)) <= 6
    assert reaching(itertools.combinations(firsts, 2)) <= 1
    assert len(await embed(context, ["far too long " * 1000, ""])) == 2
