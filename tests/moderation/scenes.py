"""Generated pictures, and what a repost does to them."""

import io
import textwrap
from base64 import b64encode

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont


def scene(seed):
    """Soft shapes of every size, which is what a photograph is to a fingerprint."""
    chance = np.random.default_rng(seed)
    image = Image.fromarray(chance.integers(0, 256, (3, 4, 3), np.uint8)).resize((640, 480), Image.BICUBIC)
    draw = ImageDraw.Draw(image)
    for size in (200, 150, 120, *[70] * 8, *[30] * 25):
        x, y = chance.integers(0, 640), chance.integers(0, 480)
        box = (x - size // 2, y - size // 2, x + chance.integers(5, size), y + chance.integers(5, size))
        draw.ellipse(box, fill=tuple(chance.integers(0, 256, 3).tolist()))
    return image.filter(ImageFilter.GaussianBlur(1.5))


def screenshot(text):
    image = Image.new("RGB", (600, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((30, 30, 110, 110), fill="navy")
    draw.text((130, 50), "Town Hall", font=ImageFont.load_default(28), fill="black")
    draw.multiline_text((30, 140), textwrap.fill(text, 50), font=ImageFont.load_default(20), fill="black")
    draw.rectangle((0, 330, 600, 400), fill="black")
    return image


def crop(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def jpeg(image, quality=90):
    data = io.BytesIO()
    image.save(data, "JPEG", quality=quality)
    return data.getvalue()


def inline(image, quality=90):
    return {"base64": b64encode(jpeg(image, quality)).decode()}


def reposted(image):
    return inline(crop(image, 0.04, 0.02, 0.05, 0.03).resize((360, 280)), 55)
