"""Image bytes to pixels."""

import base64
import hashlib
import io
import threading
import warnings
from contextlib import nullcontext
from functools import cache
from urllib.parse import unquote

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from veristream import limits
from veristream.errors import ImageError

# Pillow reads some forty formats, one of them by running Ghostscript. Strangers' bytes reach only these.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF")
TOO_MANY_PIXELS = "image_pixels" + limits.OVER_LIMIT
HUGE_PIXELS = 25_000_000  # 100 MB in memory: such images are decoded one at a time
_one_huge = threading.Lock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, size: int, *, reduced: bool = True) -> NDArray[np.uint8]:
    """Return the upright picture as RGB, `size` pixels square, or raise ImageError.

    A JPEG is decoded at the smallest of its scales (1/8, 1/4, 1/2, 1) that still covers `size`,
    unless `reduced` is off. Of an animation, the first frame is read.
    """
    return np.asarray(_resized(_open(data), (size, size), reduced))


def shrink(data: bytes, side: int) -> bytes:
    """Return the upright picture as a JPEG whose longer side is at most `side`, or raise ImageError."""
    image = _open(data)
    scale = min(1.0, side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    out = io.BytesIO()
    _resized(image, size, reduced=True).save(out, "JPEG", quality=90, comment=b"")
    return out.getvalue()


def content_key(data: bytes) -> str:
    """The `key` of a Picture."""
    return hashlib.sha256(data).hexdigest()[:32]


def check_image(data: bytes) -> None:
    """Raise ImageError unless the header is that of an image within the limits."""
    _open(data)


def check_size(size: int) -> None:
    if size > limits.IMAGE_BYTES:
        raise ImageError("image_bytes" + limits.OVER_LIMIT, f"over {limits.IMAGE_BYTES} bytes")


def from_base64(text: str) -> bytes:
    """Either alphabet is read, with or without padding, line breaks and a URL's escapes."""
    check_size(len(text) * 3 // 4)
    try:
        return base64.urlsafe_b64decode(unquote(text) + "==")
    except ValueError:
        raise ImageError("image_undecodable", "not base64") from None


def decoding_threads() -> int:
    """One for each core that this process may use, within a container's quota."""
    return min(int(joblib.cpu_count()), 32)


def _resized(image: Image.Image, size: tuple[int, int], reduced: bool) -> Image.Image:
    try:
        draft = image.draft("RGB", size) if reduced else None
        with _one_huge if image.width * image.height > HUGE_PIXELS else nullcontext():
            # The box leaves out the part of the last row and column that a reduced decode pads.
            small = _rgb(image).resize(size, Image.Resampling.BILINEAR, draft[1] if draft else None)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise ImageError("image_undecodable", f"the image is damaged: {error}") from error
    turn = _turn(image)
    return small if turn is None else small.transpose(turn)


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
        raise ImageError("image_undecodable", f"not an image in one of {', '.join(FORMATS)}") from error
    raise ImageError(TOO_MANY_PIXELS, f"over {limits.IMAGE_PIXELS} pixels, or {limits.IMAGE_SIDE} on a side")


def _rgb(image: Image.Image) -> Image.Image:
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
