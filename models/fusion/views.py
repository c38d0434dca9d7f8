"""The aspects of a post that the head's logistic regressions read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from veristream.codes import Reason
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.fusion.readings import Excerpt
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Mask, Pairs, unit

OPENING_CHARS = 1000
CAPTION = TEXT | IMAGE  # the needs of the views that read SigLIP's text tower


class Features:
    """What the views read. `rarity` holds each sparse view's inverse document frequencies."""

    def __init__(self, pairs: Pairs, rarity: Weights) -> None:
        self.pairs = pairs
        self.rarity = rarity
        self._matrices: dict[str, Any] = {}
        self.image = unit(pairs.image)
        self._width = pairs.image.shape[1]
        if isinstance(pairs.readings[0], Excerpt):
            excerpts = cast(list[Excerpt], pairs.readings)
            self.meaning = unit(np.stack([one.meaning for one in excerpts]))[pairs.owner]
            self.lead = unit(np.stack([one.opening for one in excerpts]))[pairs.owner]
        else:  # format 1 has no sentence encoder
            self.meaning, self.lead = self.text, unit(pairs.lead[:, : self._width])
        self.similarity = (self.meaning * self.lead).sum(1, keepdims=True)  # EFND's eq. 10

    @cached_property
    def text(self) -> Floats:
        """Taken at its first use, since the pairs may be given their captions late."""
        return unit(self.pairs.text[:, : self._width])

    @property
    def wording(self) -> Floats:
        """Empty unless the encoder is compact."""
        return self.pairs.text[:, self._width :]

    @cached_property
    def agreement(self) -> Floats:
        cosines: Floats = (self.text * self.image).sum(1, keepdims=True)
        return cosines

    @cached_property
    def bilinear(self) -> Floats:
        """EFND's eq. 17. The towers already share a space, so its two projections are the identity."""
        joint = self.text * self.image
        return unit(np.sign(joint) * np.sqrt(np.abs(joint)))

    def of_bodies(self, count: Callable[[list[str]], csr_array], chars: int | None = None) -> csr_array:
        return count([reading.body[:chars] for reading in self.pairs.readings])

    def spread(self, name: str, rows: Any) -> Any:
        """A body is counted once, so its views have a row for each reading. Return one for each pair."""
        return rows[self.pairs.owner] if VIEWS[name].needs == BODY else rows

    def present(self, name: str) -> Mask:
        mask = self.pairs.having(VIEWS[name].needs)
        return mask & (self.pairs.author[:, 0] > 0) if name == "author" else mask

    def matrix(self, name: str) -> Any:
        if name not in self._matrices:
            found = VIEWS[name].read(self)
            dense = isinstance(found, list)
            self._matrices[name] = np.hstack(found) if dense else words.tf_idf(found, self.rarity[name])
        return self._matrices[name]

    @cached_property
    def for_gate(self) -> Floats:
        """Not the caption's embedding, so that the kind can be known before that is paid for."""
        return np.hstack([self.meaning, words.characters(self.pairs.windows), self.image, self.lead])

    @property
    def for_guess(self) -> Floats:
        return np.hstack([self.meaning, self.image])

    @cached_property
    def counts_for_gate(self) -> tuple[csr_array, csr_array]:
        """The text's letters and the body's words, which share the gate's columns."""
        return self.matrix("letters"), self.spread("body_words", self.matrix("body_words"))

    @property
    def gate_needs(self) -> Indices:
        """The input that each of the gate's columns comes from."""
        widths = [self.meaning.shape[1] + words.CHARACTERS, self.image.shape[1], self.lead.shape[1]]
        return np.repeat([TEXT, IMAGE, BODY], widths)


@dataclass(frozen=True)
class View:
    needs: int
    reason: Reason
    read: Callable[[Features], list[Floats] | csr_array]  # dense blocks, or counts


# The order is that of a head's columns.
VIEWS = {
    "text": View(TEXT, Reason.WORDING, lambda f: [f.meaning]),
    "wording": View(TEXT, Reason.WORDING, lambda f: [f.wording]),
    "caption": View(CAPTION, Reason.WORDING, lambda f: [f.text]),
    "caption_wording": View(CAPTION, Reason.WORDING, lambda f: [f.wording]),
    "words": View(TEXT, Reason.WORDING, lambda f: words.words(f.pairs.windows)),
    "letters": View(TEXT, Reason.WORDING, lambda f: f.pairs.letters),
    "image": View(IMAGE, Reason.PICTURE, lambda f: [f.image]),
    "agreement": View(CAPTION, Reason.TEXT_UNLIKE_PICTURE, lambda f: [f.agreement]),
    "joint": View(CAPTION, Reason.TEXT_WITH_PICTURE, lambda f: [f.text, f.image, f.bilinear, f.agreement]),
    "lead": View(TEXT | BODY, Reason.ARTICLE_WORDING, lambda f: [f.meaning, f.lead, f.similarity]),
    "body_words": View(BODY, Reason.ARTICLE_WORDING, lambda f: f.of_bodies(words.words)),
    "body_letters": View(BODY, Reason.ARTICLE_WORDING, lambda f: f.of_bodies(words.letters, OPENING_CHARS)),
    "author": View(0, Reason.AUTHOR, lambda f: [f.pairs.author[:, 1:]]),
}
FITTED = [name for name in VIEWS if name != "wording"]  # only format 1 gives every text a wording score
REASONS = list(dict.fromkeys(view.reason for view in VIEWS.values()))
