"""Image bytes to pixels."""

import hashlib
import io
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pybase64
from numpy.typing import NDArray
from PIL import Image, ImageFile

from veristream import limits
from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.models.appearance import Box, in_srgb, inside_borders, opaque, turn_upright

# Pillow reads some forty formats, one of them by running Ghostscript. Strangers' bytes reach only these.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP")
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, Image.DecompressionBombError)
_forgiving_lock = threading.Lock()
_JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]")  # marker, length, components
PACKED_BYTES = 200_000
FRAME_WORK = 10_000  # in pixels: the least that a frame costs
JPEG_DISCOUNT = 16  # a pixel of one JPEG scan is about so many times cheaper than a pixel of another format


Pixels = NDArray[np.uint8]  # [height, width, 3], upright, RGB


class Size(NamedTuple):
    """A square of `side` pixels, or else the picture's own shape with no side longer than that."""

    side: int
    square: bool = True
    trimmed: bool = False  # less any plain bars or frame
    packed: bool = False  # compressed, so that large pictures can wait in numbers. See `unpacked`

    @property
    def most_bytes(self) -> int:
        return PACKED_BYTES if self.packed else 3 * self.side**2

    def held(self, pixels: Pixels) -> Pixels:
        return np.frombuffer(jpeg_within(pixels, PACKED_BYTES), np.uint8) if self.packed else pixels

    def of(self, width: int, height: int) -> tuple[int, int]:
        if self.square:
            return self.side, self.side
        scale = min(1.0, self.side / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))


def decode(data: bytes, size: int, *, reduced: bool = True) -> Pixels:
    """Return the picture as a square of `size` pixels, or raise ImageError, also if part of it is missing."""
    image = Encoded(data)
    [pixels] = image.pixels([Size(size)], reduced=reduced)
    if image.partial:
        raise ImageError(Degraded.IMAGE_UNDECODABLE, "part of the image is missing")
    return pixels


def shrink(data: bytes, side: int) -> bytes:
    """Return the picture as a JPEG whose longer side is at most `side`, or raise ImageError."""
    return as_jpeg(Encoded(data).pixels([Size(side, square=False)])[0])


def as_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "JPEG", quality=quality)
    return out.getvalue()


def jpeg_within(pixels: Pixels, most_bytes: int) -> bytes:
    for quality in (90, 60, 30, 10, 1):
        if len(jpeg := as_jpeg(pixels, quality)) <= most_bytes:
            break
    return jpeg


def unpacked(held: Pixels) -> Pixels:
    """The pixels of a picture whose Size is `packed`."""
    return np.asarray(Image.open(io.BytesIO(held.tobytes()), formats=["JPEG"]))


class Encoded:
    """An image file. Making one reads only the header, and raises ImageError if it is bad or over a limit."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._damaged = False
        self.partial = False  # whether `pixels` found part of the picture missing
        try:
            self._header = _open(data)
        except ImageError as error:
            if error.code is not Degraded.IMAGE_UNDECODABLE:
                raise
            with _forgiving():
                self._header, self._damaged = _open(data), True
        self._shape = self._header.size
        self._is_jpeg = self._header.format in ("JPEG", "MPO")
        self.area = self._header.width * self._header.height

    @property
    def work(self) -> int:
        """An estimate of the time that decoding takes, in pixels. Each scan of a JPEG visits all of them."""
        if not self._is_jpeg:
            return self.area if self._frames == 1 else max(self.area, FRAME_WORK) * self._frames
        return self.area * sum(1 for _ in _JPEG_SCAN.finditer(self._data)) // JPEG_DISCOUNT

    @property
    def least_memory(self) -> int:
        """Bytes. WebP's decoder holds four copies of the picture, and a JPEG may be decoded in strips."""
        return 0 if self._is_jpeg else self.area * (16 if self._header.format == "WEBP" else 1)

    def pixels(self, sizes: Sequence[Size], *, reduced: bool = True) -> list[Pixels]:
        """Return the picture at each size, or raise ImageError. Of an animation, this is the first frame.

        The sizes share one decode. The exception is a JPEG, which is decoded at the smallest of its scales
        (1/8, 1/4, 1/2, 1) that covers each size, unless `reduced` is off. So sizes never affect each other.
        """
        try:
            if not self._damaged:
                with suppress(*_DAMAGE):
                    return self._resized(self._data, sizes, reduced, self._header)
            self._header.close()
            with _forgiving():
                return self._salvaged(sizes, reduced)
        except MemoryError:
            raise
        except Exception as error:
            raise ImageError(Degraded.IMAGE_UNDECODABLE, f"the image is damaged: {error}") from error

    def later_frames(self, sizes: Sequence[Size]) -> list[list[Pixels]]:
        """A few more distinct frames of an animation, each at every size. See `_telling_frames`."""
        if self._frames == 1:
            return []
        found = []
        try:
            for frame in _telling_frames(_open(self._data), self._frames):
                found.append(self._resized(self._data, sizes, False, frame))
        except _DAMAGE:
            self.partial = True
        return found

    @cached_property
    def _frames(self) -> int:
        """The further images of a JPEG or a HEIC are never shown."""
        if self._header.format not in ANIMATED:
            return 1
        image = _open(self._data) if self._header.format == "GIF" else self._header  # counting moves a GIF
        try:
            return int(getattr(image, "n_frames", 1))
        except _DAMAGE:  # a browser shows the frames before it
            self.partial = True
            return image.tell() + 1

    def _salvaged(self, sizes: Sequence[Size], reduced: bool) -> list[Pixels]:
        """Read what a browser would show. A missing end marker or bad metadata costs no pixel."""
        *found, small = self._resized(self._data, [*sizes, Size(sizes[0].side)], reduced)
        if not np.ptp(small):
            raise ValueError("no pixel of it can be read")
        self.partial = not np.ptp(small[-1]) and small[-1, 0, 0] in (0, 255)  # unread lines are left blank
        if self._is_jpeg and not self.partial:  # or grey. Bytes after a whole picture's would change nothing
            [longer] = self._resized(self._data + bytes(range(1, 255)), [Size(sizes[0].side)], reduced)
            self.partial = not np.array_equal(small, longer)
        return found

    def _resized(
        self, data: bytes, sizes: Sequence[Size], reduced: bool, image: Image.Image | None = None
    ) -> list[Pixels]:
        bitmaps: dict[tuple[int, int], _Bitmap] = {}  # by the size at which it was decoded
        made: dict[Size, Pixels] = {}
        for plain in dict.fromkeys(size._replace(trimmed=False) for size in sizes):
            if image is None or (bitmaps and self._is_jpeg):
                image = _open(data)
            shape = plain.of(*self._shape)
            draft = image.draft("RGB", shape) if reduced else None
            if image.size not in bitmaps:
                bitmaps[image.size] = _Bitmap(image, draft[1][2:] if draft else image.size)
            bitmap = bitmaps[image.size]
            made[plain] = bitmap.upright(small := bitmap.resized(shape))
            if (trimmed := plain._replace(trimmed=True)) in sizes:
                box = inside_borders(np.asarray(small))
                made[trimmed] = bitmap.upright(bitmap.resized(shape, box)) if box else made[plain]
        return [size.held(made[size]) for size in sizes]


def _telling_frames(image: Image.Image, count: int) -> Iterator[Image.Image]:
    """The frames a third and two thirds in, the last, and the one that is shown longest. None twice."""
    wanted, seen = {0, count // 3, 2 * count // 3, count - 1}, set[int]()
    longest, longest_time = None, 0.0

    def is_new(frame: Image.Image) -> bool:
        before = len(seen)
        seen.add(hash(frame.convert("RGBA").tobytes()))
        return before < len(seen)

    for number in range(count):
        image.seek(number)
        image.load()
        if (time := image.info.get("duration") or 0) > longest_time:
            longest, longest_time = image.copy(), time
        if number in wanted and is_new(image) and number:
            yield image.copy()
    if longest and is_new(longest):
        yield longest


class _Bitmap:
    """A decoded image. `extent` leaves out the part of the last row and column that a reduced decode pads."""

    def __init__(self, image: Image.Image, extent: tuple[float, float]) -> None:
        image.load()
        self._profile, self._turn = image.info.get("icc_profile"), turn_upright(image)
        self._image, self._extent = opaque(image), extent

    def resized(self, shape: tuple[int, int], box: Box = (0, 0, 1, 1)) -> Image.Image:
        (left, top, right, bottom), (width, height) = box, self._extent
        box = left * width, top * height, right * width, bottom * height
        return in_srgb(self._image.resize(shape, Image.Resampling.BILINEAR, box), self._profile)

    def upright(self, small: Image.Image) -> Pixels:
        return np.asarray(small if self._turn is None else small.transpose(self._turn))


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


@contextmanager
def _forgiving() -> Iterator[None]:
    """Pillow's switch for reading past damage is global, so it is on for one image at a time."""
    with _forgiving_lock:
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before
