"""A post as fusion reads it: whole, and again in parts, so that nothing added to a claim can hide it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from veristream.codes import Degraded
from veristream.models import passages
from veristream.models.batches import Floats
from veristream.models.claims.networks import WIDTH
from veristream.models.meanings import Sentences
from veristream.models.pairs import Reading, Suspicion
from veristream.models.samples import Sample

SHORT_BODY = 300  # characters: such a body is more text, and no article
TEXT_LEAD, BODY_LEAD = 500, 250  # characters, from which no further sentence is encoded
COUNTED_CHARS = 4000  # of a text, whose words and letters are counted
CAPTION_CHARS = 280  # a longer text's passages are each read beside the pictures
PASSAGE_CHARS = 25  # a shorter one states nothing
PICKED = 3  # passages of a text
NO_MEANING = np.zeros(WIDTH, np.float32)


@dataclass
class Excerpt(Reading):
    """One text, with or without the post's pictures and body."""

    meaning: Floats = field(default_factory=lambda: NO_MEANING)
    opening: Floats = field(default_factory=lambda: NO_MEANING)  # the meaning of the body's first sentences

    @property
    def texts(self) -> list[str]:
        """What training has SigLIP's text tower encode: captions, and no other text."""
        return self.windows if self.sample.pictures else []


class Passage(NamedTuple):
    text: str
    encoded: Sentences  # what the encoder is given in one call
    rows: slice = slice(None)  # the passage's own sentences among those

    @classmethod
    def of(cls, sentences: list[str], lead: int = TEXT_LEAD) -> Passage:
        return cls(" ".join(_first(sentences, COUNTED_CHARS)), _first(sentences, lead))


class PostReading:
    """Which field a text is in makes no difference, unless it is an article under a headline."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        (text, text_cut), (body, body_cut) = map(passages.cleaned, (sample.post.text, sample.post.body))
        self.degraded = [Degraded.TEXT_OVER_LIMIT] if text_cut or body_cut else []
        headline = passages.split(text)
        self.body = body if headline and len(body) > SHORT_BODY else ""
        more = passages.split(body[: 4 * BODY_LEAD] if self.body else body)
        self._sentences = headline if self.body else list(dict.fromkeys(headline + more))
        self.whole = Passage.of(self._sentences)
        self._opening = Passage.of(more, BODY_LEAD) if self.body else None
        self._fields = [Passage.of(headline), self._opening or Passage.of(more)] if headline and more else []
        self._passages: list[Passage] = []

    @cached_property
    def words(self) -> str:
        """All of the text and the body."""
        return " ".join([*self._sentences, self.body]).strip()

    def pick(self, suspicion: Suspicion) -> None:
        """Choose the runs of sentences that are also read alone."""
        sentences, lead = self._sentences, self.whole.encoded
        texts = {run: " ".join(sentences[slice(*run)]) for run in passages.runs(sentences)}
        runs = [run for run, text in texts.items() if len(text) >= PASSAGE_CHARS and text != self.whole.text]
        if len(runs) > PICKED:
            ranked = np.argsort(-suspicion([texts[run] for run in runs]), kind="stable")
            runs = [runs[index] for index in ranked[:PICKED]]
        self._passages = [
            Passage(texts[run], lead, slice(*run))
            if run[1] <= len(lead)
            else Passage.of(sentences[slice(*run)])
            for run in runs
        ]

    def to_encode(self, *, parts: bool = True) -> list[Sentences]:
        wanted = [self.whole, self._opening, *(self._fields + self._passages if parts else ())]
        return [one.encoded for one in wanted if one and one.encoded]

    def excerpts(self, meanings: Mapping[Sentences, Floats]) -> Iterator[Excerpt]:
        """The whole post, and then its parts."""

        def meaning(passage: Passage | None) -> Floats:
            return (
                meanings[passage.encoded][passage.rows].sum(0) if passage and passage.encoded else NO_MEANING
            )

        sample, whole = self.sample, self.whole
        windows = [whole.text] if whole.text or not sample.pictures else []
        yield Excerpt(sample, windows, self.body, self.degraded, meaning(whole), meaning(self._opening))
        bare = replace(sample, pictures=[]) if sample.pictures else sample
        parts = [(one, sample) for one in self._fields]
        parts += [(one, sample if len(whole.text) > CAPTION_CHARS else bare) for one in self._passages]
        if sample.pictures and whole.text:
            parts.append((whole, bare))
        for passage, shown in parts:
            yield Excerpt(shown, [passage.text], "", [], meaning(passage))


def _first(sentences: list[str], chars: int) -> Sentences:
    for count, sentence in enumerate(sentences, 1):
        if (chars := chars - len(sentence)) <= 0:
            return tuple(sentences[:count])
    return tuple(sentences)
