"""Draws the examples' pictures: `python examples/draw.py`."""

from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Pen = ImageDraw.ImageDraw


def shark(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#9fb0bf")
    for left, top, colour in (
        (20, 120, "#7b5e57"),
        (250, 60, "#5d6b7a"),
        (480, 150, "#a1887f"),
        (720, 90, "#66727d"),
    ):
        pen.rectangle((left, top, left + 210, 440), colour)
        for x in range(left + 25, left + 190, 60):
            for y in range(top + 25, 380, 70):
                pen.rectangle((x, y, x + 35, y + 42), "#f3e7b3")
    pen.rectangle((0, 420, 960, 720), "#3f6f8f")
    pen.ellipse((220, 540, 720, 650), "#2c4a5e")
    pen.polygon([(700, 595), (830, 520), (800, 600), (830, 670)], "#2c4a5e")
    pen.polygon([(400, 550), (510, 400), (530, 550)], "#26323a")
    pen.ellipse((280, 575, 298, 593), "white")


def cure(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#c62828")
    pen.ellipse((310, 240, 650, 490), "#ffe43b")
    pen.ellipse((285, 340, 675, 390), "#ffe43b")
    pen.polygon([(480, 245), (560, 180), (620, 200), (560, 250)], "#3d8b40")
    pen.text((480, 100), "MIRACLE CURE!", "white", ImageFont.load_default(110), "mm", stroke_width=2)
    pen.text((480, 600), "DOCTORS HATE IT", "#ffe43b", ImageFont.load_default(90), "mm", stroke_width=2)


def moons(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#101a3a")
    for star in range(90):
        x, y = star * 7919 % 960, star * star * 131 % 520
        pen.ellipse((x, y, x + 4, y + 4), "white")
    pen.ellipse((150, 110, 390, 350), "#f1eedb")
    pen.ellipse((560, 80, 850, 370), "#e4633c")
    pen.polygon([(0, 720), (0, 580), (220, 500), (470, 610), (720, 520), (960, 600), (960, 720)], "#05080f")


def bridge(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#bfe1f7")
    pen.ellipse((760, 60, 880, 180), "#ffe082")
    pen.rectangle((0, 330, 960, 560), "#a69580")
    for left in (50, 360, 670):
        pen.pieslice((left, 400, left + 240, 720), 180, 360, "#bfe1f7")
    pen.rectangle((0, 560, 960, 720), "#4b8bb5")
    pen.line((0, 280, 960, 280), "#4e463c", 8)
    for x in range(10, 960, 40):
        pen.line((x, 280, x, 330), "#4e463c", 5)


def rainfall(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "white")
    pen.text((90, 50), "Monthly rainfall, mm", "#222222", ImageFont.load_default(48))
    for index, (month, rain) in enumerate(
        {"May": 48, "Jun": 55, "Jul": 41, "Aug": 60, "Sep": 66, "Oct": 84}.items()
    ):
        left = 110 + 130 * index
        pen.rectangle((left, 620 - 5 * rain, left + 90, 620), "#3c78b4")
        pen.text((left + 45, 660), month, "#222222", ImageFont.load_default(34), "mm")
        pen.text((left + 45, 595 - 5 * rain), str(rain), "#222222", ImageFont.load_default(34), "mm")


def cat(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#f4ead8")
    pen.ellipse((250, 230, 710, 560), "#e29a4b")
    pen.ellipse((350, 130, 610, 360), "#eaa85c")
    for side in (-1, 1):
        pen.polygon([(480 + side * 120, 210), (480 + side * 125, 70), (480 + side * 30, 140)], "#eaa85c")
        pen.arc((455 + side * 55, 210, 505 + side * 55, 255), 20, 160, "#40301f", 6)
        for tilt in (-14, 6, 26):
            pen.line((480 + side * 50, 290, 480 + side * 180, 284 + tilt), "#40301f", 3)
    pen.polygon([(465, 272), (495, 272), (480, 292)], "#b85c5c")
    pen.rectangle((220, 430, 740, 670), "#b98d5a")


def screenshot(pen: Pen) -> None:
    pen.rectangle((0, 0, 960, 720), "#15202b")
    pen.ellipse((50, 60, 150, 160), "#5b7083")
    pen.text((175, 85), "Town Watch", "white", ImageFont.load_default(44))
    words = (
        "They won't tell you this, but the\nharbour lighthouse has been sold\nto a foreign casino company."
    )
    pen.multiline_text((50, 230), words, "white", ImageFont.load_default(54), spacing=22)
    pen.text((50, 600), "9:14 AM", "#8899a6", ImageFont.load_default(36))


def save(draw: Callable[[Pen], None]) -> None:
    image = Image.new("RGB", (960, 720))
    draw(ImageDraw.Draw(image))
    image.reduce(2).save(Path(__file__).with_name("images") / f"{draw.__name__}.jpg", quality=85)


if __name__ == "__main__":
    for picture in (shark, cure, moons, bridge, rainfall, cat, screenshot):
        save(picture)
