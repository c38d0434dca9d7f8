"""The words in a picture, read by RapidOCR with the models in its package. Nothing is downloaded."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import regex
from more_itertools import chunked
from numpy.typing import NDArray
from PIL import Image

from veristream.errors import SettingsError
from veristream.models.cores import usable_cores
from veristream.models.engines.prepared import open_graph
from veristream.models.images import Pixels, Size

Boxes = NDArray[np.float32]  # [lines, 4 corners from the top left, x and y]
Page = tuple[Pixels, float]  # with the length of lines past which its smallest print is left out

SIDE = 1280  # at which lines are read
GLANCE = Size(448, square=False)  # at which they are looked for
SMALL_PRINT = 14  # pixels in a line's height, under which a glance loses lines
# A line's length is its width over its height, or about half its letters.
LEAST_LENGTH = 8  # of all lines: less is a logo or a sign
LINE_SHAPE = [3, 48, 160]  # to which a shorter line is padded. The stock 320 takes a fifth longer
SURE, LEGIBLE = 0.9, 0.6  # a recogniser's confidence in a line

_DETECTOR, _RECOGNISER = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
_RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}]")
_LEFT_TO_RIGHT_RUN = regex.compile(r"[\p{Latin}\d]+(?:[ .,:/-][\p{Latin}\d]+)*|.")


class Ocr:
    """`recognisers` are PaddleOCR's ONNX models for other scripts."""

    def __init__(self, recognisers: Sequence[Path] = ()) -> None:
        own = Path(str(files("rapidocr"))) / "models"
        self._detect = _rapid("Det", own / _DETECTOR, {"Det.limit_type": "max", "Det.limit_side_len": SIDE})
        self._recognisers = [
            _rapid("Rec", path, {"Global.use_preprocess_img": False, "Rec.rec_img_shape": LINE_SHAPE})
            for path in (own / _RECOGNISER, *map(checked_recogniser, recognisers))
        ]
        self._cores = ThreadPoolExecutor(usable_cores(), "ocr")

    def warm(self) -> None:
        """RapidOCR loads each model at its first use."""
        blank = np.zeros((32, 32, 3), np.uint8)
        self._boxes(blank)
        self._recognise(blank)

    def read(self, pages: Iterable[Page]) -> Iterator[str]:
        """Give each page's words, with a paragraph on each line. One dense page uses every core."""
        for some in chunked(pages, usable_cores()):
            found = self._cores.map(self._cut_out, some)
            reading = [(boxes, self._cores.map(self._recognise, lines)) for boxes, lines in found]
            yield from (_paragraphs(boxes, lines) for boxes, lines in reading)

    def _cut_out(self, page: Page) -> tuple[Boxes, list[Pixels]]:
        from rapidocr.utils.process_img import get_rotate_crop_image

        rgb, most_length = page
        pixels = np.ascontiguousarray(rgb[..., ::-1])  # its models take BGR
        boxes = self._lines(pixels)
        widths, heights = _extents(boxes)
        largest = np.argsort(-heights, kind="stable")
        boxes = boxes[np.sort(largest[np.cumsum((widths / heights + 1)[largest]) <= most_length])]
        return boxes, [get_rotate_crop_image(pixels, box.copy()) for box in boxes]

    def _lines(self, pixels: Pixels) -> Boxes:
        """A glance is the cheap test for text, and finds large print well enough."""
        height, width, _ = pixels.shape
        shape = GLANCE.of(width, height)
        if min(shape) < SMALL_PRINT:
            return np.zeros((0, 4, 2), np.float32)
        boxes = self._boxes(np.asarray(Image.fromarray(pixels).resize(shape, Image.Resampling.BILINEAR)))
        widths, heights = _extents(boxes)
        lengths = widths / heights
        if lengths.sum() < LEAST_LENGTH:
            return boxes[:0]
        if width > shape[0] and lengths[heights < SMALL_PRINT].sum() > lengths.sum() / 2:
            return self._boxes(pixels)
        return np.asarray(boxes * (width / shape[0], height / shape[1]), np.float32)

    def _boxes(self, pixels: Pixels) -> Boxes:
        boxes = getattr(self._detect(pixels), "boxes", None)
        return np.asarray([] if boxes is None else boxes, np.float32).reshape(-1, 4, 2)

    def _recognise(self, line: Pixels) -> str:
        best, confidence = "", LEGIBLE
        for recognise in self._recognisers:
            found = recognise(line)
            if found.txts and found.scores[0] > confidence:
                best, confidence = found.txts[0].strip(), found.scores[0]
            if confidence >= SURE:
                break
        return in_reading_order(best)


def _paragraphs(boxes: Boxes, lines: Iterable[str]) -> str:
    text, above, heights = "", None, _extents(boxes)[1]
    for number, line in enumerate(lines):
        if line:
            height, top = heights[number], boxes[number, 0, 1]
            follows = above is not None and top - boxes[above, 3, 1] < 0.8 * height
            text += (" " if follows and 0.67 < heights[above] / height < 1.5 else "\n") + line
            above = number
    return text.strip()


def in_reading_order(line: str) -> str:
    """A recogniser reads from left to right, whatever the script."""
    return "".join(reversed(_LEFT_TO_RIGHT_RUN.findall(line))) if _RIGHT_TO_LEFT.search(line) else line


def checked_recogniser(path: Path) -> Path:
    """Without its alphabet inside, RapidOCR would download another model's."""
    try:
        if "character" in open_graph(path).get_modelmeta().custom_metadata_map:
            return path
    except Exception as error:
        raise SettingsError(f"Setting ocr_models: {path} is no ONNX model that can be read") from error
    raise SettingsError(
        f"Setting ocr_models: {path} holds no alphabet: use a recogniser from RapidOCR's list"
    )


def _rapid(step: str, model: Path, settings: dict[str, Any]) -> Any:
    from rapidocr import RapidOCR

    return RapidOCR(
        params={f"Global.use_{one.lower()}": one == step for one in ("Det", "Cls", "Rec")}
        | {f"{step}.model_path": str(model), "Global.log_level": "critical"}
        | {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
        | settings
    )


def _extents(boxes: Boxes) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each line's longer and shorter side."""
    sides = np.maximum(np.linalg.norm(boxes[:, [1, 3]] - boxes[:, :1], axis=2), 1)
    return sides.max(1), sides.min(1)
