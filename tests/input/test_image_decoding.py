import base64
import io
import struct
import zlib
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import pillow_heif
import pytest
from drawn import encoded, noise, scene
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from veristream.errors import ImageError
from veristream.models.images import Encoded, Size, decode, from_base64, shrink

pillow_heif.register_heif_opener()


def apart(one, other, size=32):
    """The mean difference of two files' pixels, out of 255."""
    return np.abs(decode(one, size).astype(int) - decode(other, size)).mean()


def code(data):
    with pytest.raises(ImageError) as caught:
        decode(data, 32)
    return caught.value.code


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("RGB", "WEBP"),
        ("RGB", "AVIF"),
        ("RGB", "HEIF"),
        ("P", "GIF"),
    ],
)
def test_every_listed_format_gives_the_plain_picture(mode, kind):
    image = scene(192, 128).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert apart(encoded(image, kind), encoded(scene(192, 128))) < 3


def test_grey_and_sixteen_bit_grey_keep_their_shades():
    grey = scene().convert("L")
    plain = encoded(grey.convert("RGB"))
    assert apart(encoded(grey), plain) == 0
    assert apart(encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), plain) == 0


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    frames = encoded(scene(192, 128), kind, save_all=True, append_images=[Image.new("RGB", (192, 128))])
    assert apart(frames, encoded(scene(192, 128))) < 3


def animation(kind, shades, durations=100):
    first, *rest = (Image.new("RGB", (64, 48), (shade, shade, shade)) for shade in shades)
    return encoded(first, kind, save_all=True, append_images=rest, duration=durations)


def later_shades(data):
    return [10 * round(pixels.mean() / 10) for [pixels] in Encoded(data).later_frames([Size(8)])]


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "AVIF"])
def test_later_frames_are_spread_out_and_include_the_one_shown_longest(kind):
    shades = range(0, 120, 10)
    assert later_shades(animation(kind, shades)) == [40, 80, 110]
    assert later_shades(animation(kind, shades, [20, 9000, *[20] * 10])) == [40, 80, 110, 10]
    assert later_shades(animation(kind, [0, 200])) == [200]


def test_no_frame_is_given_twice_and_a_photos_hidden_images_are_no_frames():
    assert later_shades(animation("GIF", [0, 200, 0, 200])) == [200]
    assert later_shades(animation("MPO", [0, 200])) == later_shades(encoded()) == []


def test_an_animation_that_is_cut_short_gives_what_is_there_and_says_so():
    data = encoded(
        noise(64, 64), "PNG", save_all=True, append_images=[scene(64, 64), noise(64, 64).rotate(90)]
    )
    image = Encoded(data[:-2000])
    assert (len(image.pixels([Size(8)])), len(image.later_frames([Size(8)])), image.partial) == (1, 1, True)


def test_no_cut_hides_the_frames_before_it():
    whole = len(animation("GIF", [0, 100]))
    data = animation("GIF", [0, 100, 200])
    assert all(100 in later_shades(data[:end]) for end in range(whole, len(data)))


def test_an_animations_work_counts_all_its_frames():
    assert Encoded(animation("GIF", range(200))).work > 100 * Encoded(animation("GIF", [0])).work


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_composited_on_white(mode):
    image = Image.new("RGBA", (32, 32), (0, 0, 0, 0))
    image.paste((0, 0, 0, 255), (0, 0, 16, 32))
    pixels = decode(encoded(image.convert(mode)), 32)
    assert (pixels[:, :16] == 0).all()
    assert (pixels[:, 16:] == 255).all()


@pytest.mark.parametrize(
    ("kind", "orientation"), [*(("JPEG", n) for n in range(1, 9)), ("WEBP", 6), ("AVIF", 6), ("HEIF", 6)]
)
def test_photos_are_turned_upright(kind, orientation):
    stored = scene(192, 128)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    photo = encoded(stored, kind, exif=stored.getexif().tobytes())
    upright = ImageOps.exif_transpose(stored)
    upright = Image.fromarray(np.asarray(upright))
    assert apart(photo, encoded(upright)) < 5
    assert Image.open(io.BytesIO(shrink(photo, 96))).size == (upright.width // 2, upright.height // 2)


def test_damaged_exif_does_not_hide_a_picture():
    assert apart(encoded(kind="JPEG", exif=b"Exif\0\0garbage"), encoded()) < 5


@pytest.mark.parametrize("size", [(1, 1), (100, 1), (10, 3), (1, 3000)])
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_tiny_and_thin_images_are_decoded(size, kind):
    pixels = decode(encoded(Image.new("RGB", size, (200, 100, 50)), kind), 32)
    assert pixels.shape == (32, 32, 3)
    assert np.abs(pixels.astype(int) - (200, 100, 50)).max() < 4


def test_broken_files_and_unlisted_formats_are_refused():
    jpeg = encoded(noise(200, 200), "JPEG")
    files = [
        jpeg[: len(jpeg) // 2],
        b"<html></html>",
        b"",
        *(encoded(kind=kind) for kind in ("TIFF", "EPS", "PCX")),
    ]
    assert {code(data) for data in files} == {"image_undecodable"}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(11_000, 11_000), (14_000, 14_000), (1, 80_000_000)])
def test_a_pixel_bomb_is_refused_on_its_header(size):
    png = bytearray(encoded())
    png[16:24] = struct.pack(">II", *size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert code(bytes(png)) == "image_pixels_over_limit"


def test_a_fifty_megapixel_photo_is_accepted():
    assert abs(decode(encoded(Image.new("L", (8660, 5774), 90), "JPEG"), 32).mean() - 90) < 2


def test_a_reduced_decode_of_twelve_megapixels_agrees_with_the_full_one():
    photo = encoded(noise(403, 302).resize((4030, 3020), Image.Resampling.NEAREST), "JPEG")
    difference = np.abs(decode(photo, 128).astype(int) - decode(photo, 128, reduced=False))
    assert 0 < difference.mean() < 2


def test_base64_is_read_in_its_usual_spellings():
    data = bytes(range(256))
    plain = base64.b64encode(data).decode()
    spellings = [
        plain,
        quote(plain),
        base64.encodebytes(data).decode(),
        base64.urlsafe_b64encode(data).decode().rstrip("="),
    ]
    assert {from_base64(text) for text in spellings} == {data}


FILES = [encoded(scene(24, 16), kind) for kind in ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF")]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(FILES), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), max_size=4))
def test_a_mutated_file_gives_pixels_or_an_image_error(file, changes):
    data = bytearray(file)
    for place, value in changes:
        data[place % len(data)] = value
    with suppress(ImageError):
        assert decode(bytes(data), 8).shape == (8, 8, 3)


def chunk(kind, data, crc=None):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", crc or zlib.crc32(kind + data))


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("JPEG", lambda data: data[:-2]),
        ("PNG", lambda data: data[:-12]),
        (
            "PNG",
            lambda data: data[:33] + chunk(b"zTXt", b"XML\0\0" + zlib.compress(b"x" * 2**21)) + data[33:],
        ),
        ("PNG", lambda data: data[:33] + chunk(b"tEXt", b"a\0b", crc=1) + data[33:]),
        ("GIF", lambda data: data[:-1]),
        ("BMP", lambda data: data),
    ],
)
def test_damage_that_costs_no_pixel_is_ignored(kind, spoil):
    whole = encoded(noise(96, 64), kind)
    assert apart(spoil(whole), whole) == 0
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_of_a_file_that_is_cut_short_the_rest_is_read_and_marked(kind):
    whole = encoded(noise(400, 400), kind)
    image = Encoded(whole[: len(whole) * 9 // 10])
    [pixels] = image.pixels([Size(32)])
    assert image.partial and (pixels[:24] == decode(whole, 32)[:24]).all()


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    stored = Image.merge("RGB", scene().split()[::-1])
    assert apart(encoded(stored), encoded()) > 50
    assert apart(encoded(stored, icc_profile=swapped), encoded()) < 2
    assert apart(encoded(icc_profile=srgb), encoded()) == apart(encoded(icc_profile=b"junk"), encoded()) == 0
