"""An evaluation as one HTML file that loads nothing and runs no script."""

from base64 import b64encode
from dataclasses import dataclass, field
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined

from veristream.models.images import as_jpeg
from veristream.training import summary
from veristream.training.evaluation import Evaluation
from veristream.training.loaders import Reader
from veristream.training.metrics import Floats, Scores
from veristream.training.rows import Row

Point = tuple[float, float]

PICTURE_SIDE = 360
PICTURES_OF_A_ROW = 4
CURVE_POINTS = 1000


@dataclass
class Chart:
    """Both axes run from 0 to 1."""

    title: str
    x: str
    y: str
    line: list[Point]
    guide: tuple[Point, Point]
    caption: str
    dots: list[tuple[Point, str]] = field(default_factory=list)  # each with its name, if any


def render(title: str, evaluation: Evaluation, figures: summary.Figures, reader: Reader) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        files("veristream.training").joinpath("report.html").read_text("utf-8")
    )
    kinds = {"Real posts with the highest scores": False, "Fake posts with the lowest scores": True}
    return template.render(
        title=title,
        figures=figures,
        summary=summary,
        tally=reader.tally,
        charts=_charts(evaluation, figures),
        mistakes={
            name: [(row, verdict, _pictures(row, reader)) for row, verdict in evaluation.mistakes(fake=fake)]
            for name, fake in kinds.items()
        },
    )


def _charts(evaluation: Evaluation, figures: summary.Figures) -> list[Chart]:
    scored = Scores(evaluation.fake, evaluation.scores, evaluation.thresholds.fake)
    ones = np.ones(len(scored.fake))
    bins = scored.bins(ones)
    rows, promised, found = bins[:, bins[0] > 0]
    reliability = _points(promised / rows, found / rows)
    diagonal = ((0.0, 0.0), (1.0, 1.0))
    calibration = Chart(
        "Calibration",
        "Mean score",
        "Share that is fake",
        reliability,
        diagonal,
        "Each dot is a tenth of the range of scores. On the dashed line, scores are probabilities.",
        [(point, "") for point in reliability],
    )
    caught, wronged = scored.sweep(ones)
    if not (caught[-1] and wronged[-1]):
        return [calibration]

    def decisions(x: str, y: str) -> list[tuple[Point, str]]:
        levels = ((level, figures[level]) for level in ("flag", "review"))
        return [((rates[x], rates[y]), level) for level, rates in levels if rates[y] is not None]

    recall, share = caught / caught[-1], float(scored.fake.mean())
    roc = Chart(
        "ROC",
        "Real posts wrongly held",
        "Fakes held",
        _points(wronged / wronged[-1], recall),
        diagonal,
        "The dashed line is chance.",
        decisions("false_positive_rate", "recall"),
    )
    precision = Chart(
        "Precision and recall",
        "Recall",
        "Precision",
        _points(recall[1:], caught[1:] / (caught + wronged)[1:]),
        ((0.0, share), (1.0, share)),
        "At this file's share of fakes, which is the dashed line.",
        decisions("recall", "precision"),
    )
    return [roc, precision, calibration]


def _points(x: Floats, y: Floats) -> list[Point]:
    kept = np.linspace(0, len(x) - 1, min(len(x), CURVE_POINTS)).round().astype(int)
    return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))


def _pictures(row: Row, reader: Reader) -> list[str]:
    """Encoded afresh, so that only pixels reach the page."""
    pictures = reader.previews(row.post.images[:PICTURES_OF_A_ROW], PICTURE_SIDE)
    return [b64encode(as_jpeg(picture.pixels)).decode() for picture in pictures]
