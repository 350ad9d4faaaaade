"""Pictures are fitted to what vendors accept."""

import random
import struct
import zlib

import pytest
from pictures import decoded, encoded, png
from PIL import ExifTags, Image

from oarlock.store.scaling import MAX_SENT_BYTES, fit_image


def noise(mode, size):
    return Image.frombytes(mode, size, random.Random(1).randbytes(size[0] * size[1] * len(mode)))


def png_that_claims(width, height):
    data = png()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_small_picture_stays_byte_for_byte(format):
    data = encoded(Image.new("RGB", (2000, 20), "red"), format)
    assert fit_image(data) == data


@pytest.mark.parametrize(
    ("mode", "format", "sent_as"),
    [
        ("RGB", "PNG", "PNG"),
        ("1", "PNG", "PNG"),
        ("LA", "PNG", "PNG"),
        ("P", "GIF", "PNG"),
        ("RGB", "WEBP", "PNG"),
        ("RGB", "JPEG", "JPEG"),
        ("CMYK", "JPEG", "JPEG"),
    ],
)
def test_a_large_picture_is_scaled_in_proportion(mode, format, sent_as):
    fitted = decoded(fit_image(encoded(Image.new(mode, (9000, 90)), format)))
    assert (fitted.format, fitted.size) == (sent_as, (2000, 20))


def test_a_picture_of_many_bytes_is_compressed():
    data = encoded(noise("RGB", (2000, 1200)), "JPEG", quality=100)
    assert len(fit_image(data)) <= MAX_SENT_BYTES < len(data)


def test_a_photograph_is_turned_upright():
    picture = Image.new("L", (40, 20), "black")
    picture.paste("white", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left edge is the top
    fitted = decoded(fit_image(encoded(picture, "JPEG", exif=exif)))
    assert fitted.size == (20, 40)
    assert fitted.getpixel((10, 5)) == (255, 255, 255)
    assert not fitted.getexif()


def test_transparency_survives_scaling():
    fitted = decoded(fit_image(encoded(Image.new("RGBA", (4000, 10), (0, 0, 0, 0)))))
    assert fitted.size == (2000, 5)
    assert fitted.getpixel((0, 0))[3] == 0


@pytest.mark.parametrize(("darkest", "background"), [(0, 255), (192, 0)])
def test_a_jpeg_gets_a_background_that_the_picture_shows_against(darkest, background):
    picture = Image.new("RGBA", (1000, 900), (0, 0, 0, 0))
    picture.paste(noise("RGB", (1000, 800)).point(lambda value: darkest + value // 4), (0, 100))
    fitted = decoded(fit_image(encoded(picture, compress_level=0)))
    assert fitted.format == "JPEG"
    assert fitted.getpixel((0, 0)) == (background,) * 3


def test_sixteen_bit_grey_keeps_its_shade():
    fitted = decoded(fit_image(encoded(Image.new("I;16", (4000, 10), 0x4000))))
    assert fitted.getpixel((0, 0)) == (0x40,) * 3


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_becomes_its_first_frame(format):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = encoded(first, format, save_all=True, append_images=[second], lossless=True)
    fitted = decoded(fit_image(data))
    assert not fitted.is_animated
    assert fitted.getpixel((0, 0))[:3] == (255, 0, 0)


@pytest.mark.parametrize("side", [9000, 10_000, 100_000])
def test_a_decompression_bomb_is_refused_by_its_header(side):
    with pytest.raises(ValueError, match="over 80 million pixels"):
        fit_image(png_that_claims(side, side))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_half_a_file_is_refused(format):
    data = encoded(noise("RGB", (64, 64)), format)
    with pytest.raises(ValueError, match="damaged or incomplete"):
        fit_image(data[: len(data) // 2])


def test_a_png_with_a_damaged_colour_profile_loses_only_the_profile():
    plain = encoded(noise("RGB", (8, 8)), "PNG")
    end_of_header = 33
    damaged_profile = struct.pack(">I4s4sI", 4, b"iCCP", b"junk", 0)
    assert fit_image(plain[:end_of_header] + damaged_profile + plain[end_of_header:]) == plain
