"""This module fits a picture within the limits that model vendors set.

It imports Pillow, so import it only when there is a picture.
"""

from __future__ import annotations

import io
import struct
import threading
import warnings
import zlib

from PIL import ExifTags, Image, ImageOps, ImageStat

# Anthropic refuses a longer side once a request has over 20 images. Every request repeats the
# earlier images, so each one is held to that from the start.
MAX_SIDE = 2000
# This is 2 MB in base64. Vendors limit the whole request too, Anthropic to 32 MB.
MAX_SENT_BYTES = 1_500_000
MAX_PIXELS = 80_000_000

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_QUALITY = 85
_SHRINK_FACTOR = 0.8
_TURNED_OR_MIRRORED = range(2, 9)  # values of EXIF's orientation; 1 is upright
_LIGHT = 200  # of 255
_TOO_MANY_PIXELS = f"has over {MAX_PIXELS // 1_000_000} million pixels. Crop it or scale it down."

# A decoded picture may take hundreds of megabytes, so a process decodes one at a time.
_decoding = threading.Lock()


class _TooManyPixelsError(Exception):
    """The picture's header states a size that is not safe to decode."""


def fit_image(data: bytes) -> bytes:
    """Return `data` itself if it is within the limits, or else a PNG or JPEG that is. Blocks.

    Raises ValueError, with words that follow the file's name.
    """
    with _decoding, warnings.catch_warnings():
        # Pillow would print its doubts about a file's size or metadata across the terminal.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            return _fit(_without_damaged_metadata(data))
        except (_TooManyPixelsError, Image.DecompressionBombError):
            raise ValueError(_TOO_MANY_PIXELS) from None
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            raise ValueError("is a damaged or incomplete image. Save or copy it again.") from error


def _without_damaged_metadata(data: bytes) -> bytes:
    """Leave out a PNG's optional chunks whose checksums are wrong.

    Image viewers pass over such a chunk, so people do not know of it. Pillow refuses the file.
    """
    if not data.startswith(_PNG_SIGNATURE):
        return data
    stream = io.BytesIO(data)
    kept = bytearray(stream.read(len(_PNG_SIGNATURE)))
    while True:
        header = stream.read(8)
        length, kind = struct.unpack(">I4s", header)
        if kind == b"IDAT":  # the pixels begin
            return bytes(kept) + header + stream.read()
        body = stream.read(length)
        checksum = stream.read(4)
        is_required = kind[:1].isupper()
        if is_required or checksum == struct.pack(">I", zlib.crc32(kind + body)):
            kept += header + body + checksum


def _fit(data: bytes) -> bytes:
    with Image.open(io.BytesIO(data), formats=_FORMATS) as original:
        if original.width * original.height > MAX_PIXELS:
            raise _TooManyPixelsError
        is_small = max(original.size) <= MAX_SIDE and len(data) <= MAX_SENT_BYTES
        original.draft(None, (MAX_SIDE, MAX_SIDE))  # a large JPEG can be decoded at a smaller size
        original.load()
        # Vendors ignore EXIF's orientation, and some refuse an animation.
        is_turned = original.getexif().get(ExifTags.Base.Orientation) in _TURNED_OR_MIRRORED
        is_animated = getattr(original, "is_animated", False)
        if is_small and not is_turned and not is_animated:
            return data
        is_photograph = original.format in ("JPEG", "MPO")
        picture = _in_rgb(ImageOps.exif_transpose(original) or original)

    picture.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    if not is_photograph:
        lossless = _encode(picture, "PNG")  # it keeps text sharp, and keeps transparency
        if len(lossless) <= MAX_SENT_BYTES:
            return lossless
    return _as_small_jpeg(_opaque(picture))


def _in_rgb(picture: Image.Image) -> Image.Image:
    """Convert to RGB or RGBA, without metadata. A palette cannot be scaled smoothly."""
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white rather than scale it.
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.info.clear()
    return picture


def _opaque(picture: Image.Image) -> Image.Image:
    """Put the picture on a background against which it shows. JPEG has no transparency."""
    if picture.mode != "RGBA":
        return picture
    alpha = picture.getchannel("A")
    visible = ImageStat.Stat(picture.convert("L"), mask=alpha)
    colour = "white"
    if visible.count[0] and visible.mean[0] > _LIGHT:
        colour = "black"
    background = Image.new("RGB", picture.size, colour)
    background.paste(picture, mask=alpha)
    return background


def _as_small_jpeg(picture: Image.Image) -> bytes:
    while True:
        data = _encode(picture, "JPEG", quality=_JPEG_QUALITY)
        if len(data) <= MAX_SENT_BYTES:
            return data
        side = int(max(picture.size) * _SHRINK_FACTOR)
        picture.thumbnail((side, side), Image.Resampling.LANCZOS)


def _encode(picture: Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()
