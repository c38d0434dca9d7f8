"""Image bytes to pixels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from veristream.errors import ImageError


def decode(data: bytes, size: int) -> NDArray[np.uint8]:
    """Return the upright picture as RGB, `size` pixels square."""
    try:
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (size, size))
        upright = ImageOps.exif_transpose(image).convert("RGB")
    except Exception as error:
        raise ImageError("image_undecodable", str(error)) from error
    return np.asarray(upright.resize((size, size), Image.Resampling.BILINEAR))
