"""Clients send an image's bytes, and a session takes a file."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ..base.errors import RefusedError
from ..sandbox.inside import syscalls

_MOST_IMAGES = 100


@contextmanager
def as_files(images: Sequence[str]) -> Iterator[list[str]]:
    """Paths, good for the block, of images that came in base64. Raises RefusedError."""
    if len(images) > _MOST_IMAGES:
        raise RefusedError(f"a message takes at most {_MOST_IMAGES} images. Send fewer.")
    paths: dict[str, str] = {}
    with ExitStack() as stack:
        for number, encoded in enumerate(images, 1):
            try:
                content = base64.b64decode(encoded, validate=True)
            except ValueError:
                raise RefusedError(
                    f"image {number} is not base64. Send the file's bytes, not its path."
                ) from None
            file = stack.enter_context(open(syscalls.memfd_create("image"), "wb"))
            file.write(content)
            file.flush()
            paths[f"/proc/self/fd/{file.fileno()}"] = f"image {number}"
        try:
            yield list(paths)
        except RefusedError as refusal:
            words = (paths.get(word, word) for word in str(refusal).split(" "))
            raise RefusedError(" ".join(words)) from None
