"""This module turns the images that clients send as bytes into files, which a session takes."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ..base.errors import RefusedError
from ..sandbox.inside import syscalls

_MAX_IMAGES = 100


@contextmanager
def as_files(images: Sequence[str]) -> Iterator[list[str]]:
    """Yield a path for each image in base64. The paths last for the block. Raises RefusedError."""
    if len(images) > _MAX_IMAGES:
        raise RefusedError(f"a message takes at most {_MAX_IMAGES} images. Send fewer.")
    labels: dict[str, str] = {}  # by path
    with ExitStack() as stack:
        for number, encoded in enumerate(images, start=1):
            label = f"image {number}"
            file = stack.enter_context(open(syscalls.memfd_create("image"), "wb"))
            file.write(_decode(encoded, label))
            file.flush()
            labels[f"/proc/self/fd/{file.fileno()}"] = label
        try:
            yield list(labels)
        except RefusedError as refusal:  # its path would mean nothing to the client
            words = [labels.get(word, word) for word in str(refusal).split(" ")]
            raise RefusedError(" ".join(words)) from None


def _decode(encoded: str, label: str) -> bytes:
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        raise RefusedError(f"{label} is not base64. Send the file's bytes, not its path.") from None
