"""From a decoded image to what a reader sees: colours, orientation, and the picture inside borders."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the width and height

SAME_COLOUR = 3  # levels out of 255, within which a profile counts as sRGB
BORDER_NOISE = 14  # levels by which a line of a border may vary, after JPEG compression
BLENDED_LINES = 2
THINNEST_BORDER = 0.025  # of a side, for two opposite edges together
SMALLEST_INSIDE = 0.2  # of a side
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def opaque(image: Image.Image) -> Image.Image:
    """Return the image on white, in RGB or, if its profile needs that, still in grey or CMYK."""
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(image, mask=image)
        return white
    keep = image.mode == "RGB" or (image.mode in ("L", "CMYK") and image.info.get("icc_profile"))
    return image if keep else image.convert("RGB")


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _to_srgb(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile changes nothing or, as browsers treat it, if it is damaged."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (1024, 1), np.random.default_rng(0).bytes(1024 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > SAME_COLOUR else None


def turn_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # browsers show a picture whose EXIF is damaged, so it must be scored
        return None


def inside_borders(pixels: NDArray[np.uint8]) -> Box | None:
    """Return the part within plain bars or frames, or None if there are none. Frames may be nested."""
    grey = pixels[..., 1].astype(np.int16)
    top, left, (bottom, right) = 0, 0, grey.shape
    for _ in range(4):
        before = top, bottom, left, right
        above, below = _margins(grey[top:bottom, left:right])
        top, bottom = top + above, bottom - below
        first, last = _margins(grey[top:bottom, left:right].T)
        left, right = left + first, right - last
        if (top, bottom, left, right) == before:
            break
    height, width = grey.shape
    kept = min((bottom - top) / height, (right - left) / width)
    if not SMALLEST_INSIDE <= kept <= 1 - THINNEST_BORDER:
        return None
    return left / width, top / height, right / width, bottom / height


def _margins(lines: NDArray[np.int16]) -> tuple[int, int]:
    """How many lines at each end are plain, with those in which the border blends into the picture."""
    if min(lines.shape) < 4 or min(np.ptp(lines[0]), np.ptp(lines[-1])) > BORDER_NOISE:
        return 0, 0
    busy = np.flatnonzero(np.ptp(lines, axis=1) > BORDER_NOISE)
    if len(busy) <= 4 * BLENDED_LINES:
        return 0, 0
    first, last = int(busy[0]), int(len(lines) - 1 - busy[-1])
    return first and first + BLENDED_LINES, last and last + BLENDED_LINES
