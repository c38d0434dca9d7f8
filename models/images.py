"""Image bytes to pixels."""

import hashlib
import io
import re
import warnings
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pybase64
from numpy.typing import NDArray
from PIL import ExifTags, Image

from veristream import limits
from veristream.codes import Degraded
from veristream.errors import ImageError

# Pillow reads some forty formats, one of them by running Ghostscript. Strangers' bytes reach only these.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF")
_JPEG_SCAN = re.compile(
    rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]"
)  # the marker, its length, the components
JPEG_DISCOUNT = 16  # a pixel of one JPEG scan is about so many times cheaper than a pixel of another format
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


Pixels = NDArray[np.uint8]  # [height, width, 3], upright, RGB


class Size(NamedTuple):
    """A square of `side` pixels, or else the picture's own shape with no side longer than that."""

    side: int
    square: bool = True

    def of(self, width: int, height: int) -> tuple[int, int]:
        if self.square:
            return self.side, self.side
        scale = min(1.0, self.side / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))


def decode(data: bytes, size: int, *, reduced: bool = True) -> Pixels:
    """Return the picture as a square of `size` pixels, or raise ImageError."""
    return Encoded(data).pixels([Size(size)], reduced=reduced)[0]


def shrink(data: bytes, side: int) -> bytes:
    """Return the picture as a JPEG whose longer side is at most `side`, or raise ImageError."""
    return as_jpeg(Encoded(data).pixels([Size(side, square=False)])[0])


def as_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "JPEG", quality=quality)
    return out.getvalue()


class Encoded:
    """An image file. Making one reads only the header, and raises ImageError if it is bad or over a limit."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._header = _open(data)
        self._shape = self._header.size
        self._is_jpeg = self._header.format in ("JPEG", "MPO")
        self.area = self._header.width * self._header.height

    @property
    def work(self) -> int:
        """An estimate of the time that decoding takes, in pixels. Each scan of a JPEG visits all of them."""
        if not self._is_jpeg:
            return self.area
        return self.area * sum(1 for _ in _JPEG_SCAN.finditer(self._data)) // JPEG_DISCOUNT

    @property
    def least_memory(self) -> int:
        """Bytes. WebP's decoder holds four copies of the picture, and a JPEG may be decoded in strips."""
        return 0 if self._is_jpeg else self.area * (16 if self._header.format == "WEBP" else 1)

    def pixels(self, sizes: Iterable[Size], *, reduced: bool = True) -> list[Pixels]:
        """Return the picture at each size, or raise ImageError. Of an animation, the first frame is read.

        The sizes share one decode. The exception is a JPEG, which is decoded at the smallest of its scales
        (1/8, 1/4, 1/2, 1) that covers each size, unless `reduced` is off. So sizes never affect each other.
        """
        decoded: dict[tuple[int, int], tuple[Image.Image, Image.Transpose | None]] = {}
        found = []
        try:
            for size in sizes:
                image = _open(self._data) if decoded and self._is_jpeg else self._header
                shape = size.of(*self._shape)
                draft = image.draft("RGB", shape) if reduced else None
                if image.size not in decoded:
                    decoded[image.size] = _rgb(image), _turn(image)
                rgb, turn = decoded[image.size]
                # The box leaves out the part of the last row and column that a reduced decode pads.
                small = rgb.resize(shape, Image.Resampling.BILINEAR, draft[1] if draft else None)
                found.append(np.asarray(small if turn is None else small.transpose(turn)))
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds on damaged files
            raise ImageError(Degraded.IMAGE_UNDECODABLE, f"the image is damaged: {error}") from error
        return found


def content_key(data: bytes) -> str:
    """The `key` of a Picture."""
    return hashlib.sha256(data).hexdigest()[:32]


def check_size(size: int) -> None:
    if size > limits.IMAGE_BYTES:
        raise ImageError(Degraded.IMAGE_BYTES_OVER_LIMIT, f"over {limits.IMAGE_BYTES} bytes")


def from_base64(text: str) -> bytes:
    """Either alphabet is read, with or without padding, line breaks and a URL's escapes."""
    check_size(len(text) * 3 // 4)
    try:
        return pybase64.b64decode(unquote(text).replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        raise ImageError(Degraded.IMAGE_UNDECODABLE, "not base64") from None


@cache
def _prepare() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    # Our own limit on pixels applies, and damaged metadata is no reason for a line in the log.
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _open(data: bytes) -> Image.Image:
    """Read the header only, and check the limits."""
    check_size(len(data))
    _prepare()
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height <= limits.IMAGE_PIXELS and max(image.size) <= limits.IMAGE_SIDE:
            return image
    except Image.DecompressionBombError:
        pass
    except Exception as error:
        raise ImageError(
            Degraded.IMAGE_UNDECODABLE, f"not an image in one of {', '.join(FORMATS)}"
        ) from error
    raise ImageError(
        Degraded.IMAGE_PIXELS_OVER_LIMIT,
        f"over {limits.IMAGE_PIXELS} pixels, or {limits.IMAGE_SIDE} on a side",
    )


def _rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(image, mask=image)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # browsers show a picture whose EXIF is damaged, so it must be scored
        return None
