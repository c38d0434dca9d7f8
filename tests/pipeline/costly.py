"""Small files that cost a great deal to decode."""

import io
from base64 import b64encode
from functools import cache

from PIL import Image

MANY_MARKS = "a" + "\u0315" * 99_999 + "\u0316" * 100_000


def inline(data):
    return {"base64": b64encode(data).decode()}


@cache
def flat(kind, width, height, mode="L", **options):
    Image.new(mode, (width, height), 128).save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def many_scans(side, scans):
    """A progressive JPEG whose last scan is repeated. The decoder visits every block for each."""
    data = flat("JPEG", side, side, progressive=True)
    last = data[data.rindex(b"\xff\xda") : -2]
    return data[:-2] + last * scans + data[-2:]


def huge_webp():
    """110 million pixels in 38 bytes: a picture of one colour has no data, so only its header differs."""
    data = bytearray(flat("WEBP", 8, 8, lossless=True))
    bits = int.from_bytes(data[21:25], "little") >> 28 << 28
    data[21:25] = (bits | 10_479 << 14 | 10_479).to_bytes(4, "little")
    return bytes(data)


def slow_header(megabytes):
    """A small JPEG behind padding, which Pillow reads a byte at a time before it knows the size."""
    data = flat("JPEG", 8, 8)
    return data[:2] + b"\xff" * (megabytes * 2**20) + data[2:]
