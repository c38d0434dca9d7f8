"""A post as pairs of a window of its text and one of its pictures. Heads score pairs, which are pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit

from veristream.codes import Degraded
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.credibility import credibility
from veristream.models.samples import Sample
from veristream.models.text import LEAD_CHARS, Windows, clean_part, squeeze

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Suspicion = Callable[[list[str]], Floats]

TEXT, IMAGE, BODY = 1, 2, 4  # what a pair has, as bits
NOTHING = (None,)
DOUBTFUL = -0.7  # the log-odds from which a window is not harmless
ALL_WINDOWS = 256  # the most that are encoded for a head that reads nothing but embeddings
PICKED_WINDOWS = 32  # the most that are encoded for a head whose word counts read them all first


@dataclass
class Reading:
    """What a model reads of one sample."""

    sample: Sample
    windows: list[str]
    body: str
    degraded: list[Degraded] = field(default_factory=list)

    @classmethod
    def of(cls, sample: Sample, windows: Windows, suspicion: Suspicion | None, body: bool) -> Reading:
        """Without a headline, the body is the text too."""
        (text, text_cut), (article, body_cut) = clean_part(sample.post.text), clean_part(sample.post.body)
        text, article = squeeze(text), squeeze(article)
        parts = windows.split(text or article) or ([] if sample.pictures else [""])
        if suspicion and len(parts) > PICKED_WINDOWS:
            ranked = np.argsort(-suspicion(parts[1:]), kind="stable") + 1
            parts = [parts[index] for index in (0, *ranked[: PICKED_WINDOWS - 1])]
        degraded = [Degraded.TEXT_OVER_LIMIT] if text_cut or body_cut or len(parts) > ALL_WINDOWS else []
        return cls(sample, parts[:ALL_WINDOWS], article if body else "", degraded)

    @property
    def keys(self) -> Sequence[str | None]:
        """The distinct pictures, or None for a post without any."""
        return list({picture.key: None for picture in self.sample.pictures}) or NOTHING

    @property
    def lead(self) -> str:
        return self.body[: 2 * LEAD_CHARS]

    @property
    def texts(self) -> list[str]:
        """What the text tower encodes."""
        return [*self.windows, self.lead] if self.body else self.windows


class Pairs:
    """One row for each pair, in the readings' order. What a pair lacks is zero."""

    def __init__(
        self,
        readings: Sequence[Reading],
        images: dict[str, Floats],
        texts: dict[str, Floats],
        widths: tuple[int, int],
        network_start: datetime,
    ) -> None:
        self.readings = readings
        no_image, no_text = (np.zeros(width, np.float32) for width in widths)
        rows = [
            (owner, window, key)
            for owner, reading in enumerate(readings)
            for key in reading.keys
            for window in reading.windows or NOTHING
        ]
        self.owner: Indices = np.array([owner for owner, _, _ in rows])
        self.windows = [window or "" for _, window, _ in rows]
        self.has: Indices = np.array(
            [
                TEXT * (window is not None) | IMAGE * (key is not None) | BODY * bool(readings[owner].body)
                for owner, window, key in rows
            ]
        )
        self.text: Floats = np.stack(
            [no_text if window is None else texts.get(window, no_text) for _, window, _ in rows]
        )
        self.image: Floats = np.stack([no_image if key is None else images[key] for _, _, key in rows])
        self._leads = [texts.get(one.lead, no_text) if one.body else no_text for one in readings]
        authors = [credibility(one.sample.authors, one.sample.at, network_start) for one in readings]
        self.author: Floats = np.stack(authors)[self.owner]
        self.starts: Indices = np.searchsorted(self.owner, np.arange(len(readings) + 1))

    @cached_property
    def lead(self) -> Floats:
        return np.stack(self._leads)[self.owner]

    @cached_property
    def letters(self) -> csr_array:
        return words.letters(self.windows)

    def having(self, needs: int) -> Mask:
        mask: Mask = self.has & needs == needs
        return mask

    def pool(self, logits: Floats) -> tuple[NDArray[np.float64], Indices]:
        """Return each reading's logit, and the pair that weighed most.

        The worst picture counts, and the worst window. But among many doubtful windows one scores high by
        chance, so its odds are divided by their number. Harmless filler adds none, and so hides nothing.
        """
        pooled, deciding = logits[self.starts[:-1]].astype(np.float64), self.starts[:-1].copy()
        for index in np.flatnonzero(np.diff(self.starts) > 1).tolist():
            own = logits[self.starts[index] : self.starts[index + 1]]
            grid = own.reshape(-1, max(len(self.readings[index].windows), 1))
            rivals = expit(4 * (np.sort(grid)[:, :-1] - DOUBTFUL)).sum(1)
            pooled[index] = (grid.max(1) - np.log1p(rivals)).max()
            deciding[index] += own.argmax()
        return pooled, deciding


def unit(vectors: Floats) -> Floats:
    result: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
    return result


def product(rows: Any, weights: Floats) -> Floats:
    """`rows @ weights` on one thread. BLAS's idle threads would spin on the cores that the engine needs."""
    dense = isinstance(rows, np.ndarray)
    result: Floats = np.vecdot(rows[:, None], np.ascontiguousarray(weights.T)) if dense else rows @ weights
    return result
