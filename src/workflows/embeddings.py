"""Texts as unit vectors, from the one model that is configured. There is no fallback."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import aclosing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trio

from ..base.errors import ConfigError, OarlockError
from ..base.installation import extra_command
from ..base.proxy import prepare_library
from ..base.text import one_line
from ..config.keys import resolve
from .context import RepoContext
from .forge.http import Api
from .settings import LOCAL_MODEL, RepoSettings

Vector = list[float]

INSTALL = extra_command("embeddings")
# Cosines of different models do not compare. tests/workflows/pairs.json is what set this one.
THRESHOLDS = {LOCAL_MODEL: 0.4}
_AT_ONCE = 32
_LOCAL_TOKENS = 256  # what all-MiniLM-L6-v2 reads by default
_FILES = ("tokenizer.json", "onnx/model.onnx")


def threshold(settings: RepoSettings) -> float:
    """Raises ConfigError."""
    known, model = THRESHOLDS | settings.embeddings.thresholds, settings.embeddings.model
    if model not in known:
        raise ConfigError(
            f"no duplicate threshold is set for {model}, and another model's would not fit. "
            f'Add "{model}" = COSINE under [embeddings.thresholds] in {settings.path}.'
        )
    return known[model]


def is_installed() -> bool:
    return all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")))


async def embed(desk: RepoContext, texts: Sequence[str]) -> list[Vector]:
    chosen = desk.settings.embeddings
    if chosen.api == "local":
        found = await trio.to_thread.run_sync(
            _locally, chosen.model, texts, desk.tell, abandon_on_cancel=True
        )
    else:
        found = await _remotely(desk, texts)
    try:
        if len(sizes := {len(vector) for vector in found}) > 1:
            raise ValueError(f"vectors of {min(sizes)} and of {max(sizes)} dimensions")
        return [_unit(vector) for vector in found]
    except (TypeError, ValueError, OverflowError) as error:
        raise _misfit(chosen.model, error) from None


async def _remotely(desk: RepoContext, texts: Sequence[str]) -> list[Any]:
    chosen, path, vectors = desk.settings.embeddings, desk.settings.path, list[Any]()
    source, url = f"embeddings.api_key in {path}", (chosen.url or "").rstrip("/")
    key = chosen.api_key and resolve(chosen.api_key, source, str(path.parent))
    async with aclosing(Api(url, key, {}, desk.tell)) as api:
        for start in range(0, len(texts), _AT_ONCE):
            batch = texts[start : start + _AT_ONCE]
            route = "/api/embed" if chosen.api == "ollama" else "/embeddings"
            answer = await api.compute(route, {"model": chosen.model, "input": batch})
            try:
                found = answer["embeddings"] if chosen.api == "ollama" else _by_index(answer)
                if len(found) != len(batch):
                    raise ValueError(f"{len(found)} vectors for {len(batch)} texts")
            except (LookupError, TypeError, ValueError) as error:
                raise _misfit(chosen.model, error) from None
            vectors += found
    return vectors


def _by_index(answer: Any) -> list[Any]:
    items = sorted(answer["data"], key=lambda item: item["index"])
    if [item["index"] for item in items] != list(range(len(items))):
        raise ValueError("indexes that repeat or skip")
    return [item["embedding"] for item in items]


def _unit(vector: Any) -> Vector:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise ValueError("a vector that is empty, zero or not finite")
    return [value / length for value in vector]


def _misfit(model: str, error: Exception) -> OarlockError:
    what = error if type(error) is ValueError else f"no vectors ({error!r:.80})"
    return OarlockError(f"{model} gave {what}. Check [embeddings] in repo.toml.")


def _locally(model: str, texts: Sequence[str], tell: Callable[[str], None]) -> Any:
    if not is_installed():
        raise ConfigError(
            f"finding duplicates needs embeddings. Run `{INSTALL}`, name an endpoint under "
            "[embeddings] in repo.toml, or add --no-duplicates."
        )
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    try:
        words, weights = (_fetch(model, name, tell) for name in _FILES)
        tokenizer, cut = Tokenizer.from_file(words).compile(), Truncation(_LOCAL_TOKENS)
        session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    except Exception as error:  # these libraries have no common base for their errors
        raise OarlockError(
            f"cannot load {model} ({one_line(str(error))}). Check the network, set "
            "embeddings.model to a folder that has it, or add --no-duplicates."
        ) from error
    vectors = []
    for text in texts:
        trio.from_thread.check_cancelled()
        ids = numpy.array([tokenizer.encode(text, padding=None, truncation=cut).ids], numpy.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        tokens = session.run(None, {one.name: given[one.name] for one in session.get_inputs()})[0]
        vectors.append(tokens[0].mean(axis=0).tolist())
    return vectors


def _fetch(model: str, name: str, tell: Callable[[str], None]) -> str:
    if model.startswith(("/", "~")):
        return str(Path(model).expanduser() / name)
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(model, name), str):
        return cached
    prepare_library(constants.ENDPOINT)
    tell(f"Downloading {name} of {model}, once.")
    return hf_hub_download(model, name)
