"""Real pictures for tests. Oarlock decodes each one, so a bare signature is refused."""

import io

from PIL import Image


def encoded(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def decoded(data):
    picture = Image.open(io.BytesIO(data))
    picture.load()
    return picture


def png(size=(8, 8), colour="red"):
    return encoded(Image.new("RGB", size, colour))
