"""Recognising a picture after it was resized, recompressed or lightly cropped, without any model.

A picture is kept as a small grey sketch. A 256-bit code of the sketch finds candidates in an index,
and `Sketch.compare` lays the two sketches over each other, which undoes a crop, and looks at what is left.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from veristream.models.appearance import inside_borders
from veristream.pipeline.matching.index import CODE_BYTES, fixed_noise

Grey = NDArray[np.float32]

SIDE = 96
FREQUENCIES = 9  # along each axis. Finer detail moves too far in a crop
RADIUS = 50  # bits in which the codes of two copies may differ
# Moves of the top, bottom, left and right edge. One of these views is close to any light crop.
VIEWS = (
    (0, 0, 0, 0),
    (0.07, -0.07, 0.07, -0.07),
    (-0.09, 0.09, -0.09, 0.09),
    (-0.06, -0.03, 0, 0),
    (0.03, 0.06, 0, 0),
    (0, 0, -0.06, -0.03),
    (0, 0, 0.03, 0.06),
)
LARGEST_CROP = 0.25  # of the width or height, from one edge
SIMILAR = 0.97  # correlation at which two sketches show one picture
DETAIL_SIDE = 66
NOISE = 6.0  # grey levels of fine detail that recompression may add or remove
EDIT = 0.28  # share of a cell's detail that differs when the cell was edited
MOST_EDITED = 0.04  # share of the cells with detail. Past it, this is another picture
BACKGROUND = 0.4  # share of a sketch in one shade, from which it is taken for a screenshot or a document
ADDED_LINES = 3  # of a sketch, beyond a known picture's edge, from which they could hold a caption
PLAIN = 24  # grey levels by which such lines may vary and still hold nothing
FLAT = 2.0  # grey levels. A sketch that varies less has nothing to be recognised by


@dataclass(frozen=True, slots=True)
class Likeness:
    closeness: float  # correlation after alignment
    same: bool  # and no part was edited


class Sketch:
    """A new picture, ready to be looked up or remembered."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self._image = Image.fromarray(pixels).convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        self._grey = np.asarray(self._image, np.float32)
        self.codes = _codes(self._grey)
        self._detail_side = min(
            DETAIL_SIDE, min(pixels.shape[:2]) // 6 * 4 + 2
        )  # a tiny model's input has less

    @property
    def is_document(self) -> bool:
        """Whether its meaning may hang on a word, which is too small for a sketch to show."""
        shades = np.bincount(np.asarray(self._image).ravel())
        return bool(np.convolve(shades, np.ones(5)).max() > BACKGROUND * SIDE**2)

    def pack(self) -> bytes:
        """The first code and then the sketch, in about 2.5 kB, as every worker holds all of them."""
        jpeg = io.BytesIO()
        self._image.save(jpeg, "JPEG", quality=85, optimize=True)
        return bytes(self.codes[0]) + jpeg.getvalue()

    def compare(self, packed: bytes) -> Likeness | None:
        """How like a known picture this one is, or None if it is another."""
        distances = np.bitwise_count(self.codes ^ np.frombuffer(packed, np.uint8, CODE_BYTES)).sum(axis=1)
        if distances.min() > 1.5 * RADIUS:
            return None
        known = np.asarray(Image.open(io.BytesIO(packed[CODE_BYTES:]), formats=["JPEG"]), np.float32)
        return _align(self._grey, known, np.array(VIEWS[distances.argmin()], float), self._detail_side)


class Sketches:
    """A picture whole and, if it has bars or a frame, also without them."""

    def __init__(self, whole: NDArray[np.uint8], trimmed: NDArray[np.uint8] | None = None) -> None:
        trimmed = without_borders(whole) if trimmed is None else trimmed
        self.each = [Sketch(whole)] if trimmed is whole else [Sketch(whole), Sketch(trimmed)]
        self.codes = np.vstack([sketch.codes for sketch in self.each])

    def compare(self, known: Iterable[bytes]) -> Likeness | None:
        """The best likeness to a known picture, which may also be given in both ways."""
        best = None
        for packed, sketch in product(known, self.each):
            if (likeness := sketch.compare(packed)) and likeness.same:
                return likeness
            best = best or likeness
        return best


def without_borders(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the very same array if there are none."""
    if (box := inside_borders(pixels)) is None:
        return pixels
    height, width, _ = pixels.shape
    left, top, right, bottom = (
        round(share * side) for share, side in zip(box, (width, height) * 2, strict=True)
    )
    return pixels[top:bottom, left:right]


def _codes(grey: Grey) -> NDArray[np.uint8]:
    """For each view [7, 32]: on which side of 256 fixed planes its coarse frequencies lie.

    A known picture is indexed by its first code, and a new one is looked up by all.
    """
    rows, columns, planes = _projection()
    spectra = rows @ grey @ columns  # [view, 1 + FREQUENCIES, 1 + FREQUENCIES]
    # Less what a flat picture of the same mean gives, so that brightness does not count.
    flat = rows.sum(axis=2)[:, :, None] * columns.sum(axis=1)[:, None, :]
    detail = (spectra - spectra[:, :1, :1] * flat)[:, 1:, 1:]
    return np.packbits(detail.reshape(len(VIEWS), -1) @ planes > 0, axis=1)


@cache
def _projection() -> tuple[Grey, Grey, Grey]:
    steps = np.arange(FREQUENCIES)

    def waves(start: float, end: float) -> NDArray[np.float64]:
        """A weighted mean and then cosines, faded towards the edges, which a crop changes most."""
        at = np.clip(((np.arange(SIDE) + 0.5) / SIDE - start) / (1 + end - start), 0, 1)
        window = np.sin(np.pi * at)
        window /= window.sum()
        return np.vstack([window, np.cos(np.pi * np.outer(steps, at)) * window])

    # Photographs are mostly their lowest frequencies, which unweighted would make them all look alike.
    weights = np.hypot(*np.meshgrid(steps, steps)).reshape(-1, 1)
    return (
        np.array([waves(*view[:2]) for view in VIEWS], np.float32),
        np.array([waves(*view[2:]).T for view in VIEWS], np.float32),
        (fixed_noise(weights.size) * weights).astype(np.float32),
    )


def _align(a: Grey, b: Grey, edges: NDArray[np.float64], detail_side: int) -> Likeness | None:
    """Refine `edges`, a first guess at where b's top, bottom, left and right lie from a's, coarse to fine."""
    if min(a.std(), b.std()) < FLAT:
        return None
    for side, enough in ((14, 0.9), (28, 0.9)):
        for _ in range(6):
            x, y = _overlap(a, b, edges, side)
            move = _correction(x, y)
            edges += move
            if np.abs(edges).max() > LARGEST_CROP:
                return None
            if np.abs(move).max() < 0.05 / side:
                break
        if (x * y).mean() < enough:
            return None
    closeness = float((x * y).mean())
    if closeness < SIMILAR:
        return None
    # Correlation is ruled by the layout, so two screenshots of one app would pass. Fine detail decides.
    edges += _correction(*_overlap(a, b, edges, detail_side))
    x, y = (_detail(grey) * a.std() for grey in _overlap(a, b, edges, detail_side))
    difference, strength = _cells(x - y), _cells(x) + _cells(y)
    edited = np.count_nonzero(difference > EDIT * (strength + NOISE))
    if edited > MOST_EDITED * np.count_nonzero(strength > NOISE / 2):
        return None
    return Likeness(min(closeness, 1.0), same=not edited and not _adds_content(a, edges))


def _adds_content(a: Grey, edges: NDArray[np.float64]) -> bool:
    """Whether a shows something beyond b's edges. Aligning alone takes an added caption for a crop."""
    top, bottom, left, right = (int(SIDE * max(0.0, move)) for move in edges * (1, -1, 1, -1))
    strips = a[:top], a[SIDE - bottom :], a[:, :left].T, a[:, SIDE - right :].T
    return any(len(strip) >= ADDED_LINES and np.ptp(strip, axis=1).max() > PLAIN for strip in strips)


def _detail(grey: Grey) -> Grey:
    """Each pixel less the mean of its neighbours."""
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return grey[1:-1, 1:-1] - around / np.float32(4)


def _cells(grey: Grey) -> Grey:
    """The root mean square of each cell of 4 by 4 pixels."""
    count = len(grey) // 4
    cells: Grey = np.sqrt(np.square(grey).reshape(count, 4, count, 4).mean(axis=(1, 3)))
    return cells


def _overlap(a: Grey, b: Grey, edges: NDArray[np.float64], side: int) -> tuple[Grey, Grey]:
    """The part that both sketches show, from each of them, `side` pixels square and standardised."""
    (a_rows, b_rows), (a_columns, b_columns) = _axis(*edges[:2], side=side), _axis(*edges[2:], side=side)
    return _standard(a_rows @ a @ a_columns.T), _standard(b_rows @ b @ b_columns.T)


def _axis(start: float, end: float, *, side: int) -> Grey:
    """For a and for b, the weights [side, SIDE] that resample one axis, where b spans start to 1 + end."""
    low, high = max(start, 0), 1 + min(end, 0)
    step = (high - low) / side
    centres = low + step * (np.arange(side) + 0.5)
    pixels = (np.arange(SIDE) + 0.5) / SIDE
    both = np.array([pixels, start + pixels * (1 + end - start)])
    weights = np.maximum(0, 1 - np.abs(both[:, None, :] - centres[:, None]) / (1.3 * step))
    resampling: Grey = (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
    return resampling


def _standard(grey: Grey) -> Grey:
    centred = grey - grey.mean()
    standard: Grey = centred / (np.sqrt(np.square(centred).mean()) + 1e-3)
    return standard


def _correction(x: Grey, y: Grey) -> NDArray[np.float64]:
    """One step of Lucas and Kanade's alignment: the moves of y's four edges that best explain y - x."""
    side = len(x)
    mean = (x + y) * (side / 4)
    down, across = (mean[2:] - mean[:-2])[:, 1:-1], (mean[:, 2:] - mean[:, :-2])[1:-1]
    far = (np.arange(1, side - 1) + 0.5) / side
    near = 1 - far
    effects = np.array([down * near[:, None], down * far[:, None], across * near, across * far]).reshape(
        4, -1
    )
    damping = np.eye(4) * side  # for pictures, such as stripes, that do not fix every edge
    return np.linalg.solve(effects @ effects.T + damping, effects @ (y - x)[1:-1, 1:-1].ravel())
