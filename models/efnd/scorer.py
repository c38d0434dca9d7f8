"""Scoring with an `efnd` bundle."""

from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from veristream.codes import Degraded
from veristream.models import words
from veristream.models.batches import Floats, image_batch
from veristream.models.bundle import Manifest, Weights
from veristream.models.credibility import author_signals, credibility
from veristream.models.efnd.network import IMAGE_SIZE, PARTS, WIDTH, Article, Efnd
from veristream.models.efnd.preparation import Vocabulary, prepare
from veristream.models.embeddings import CACHED
from veristream.models.engines.choice import torch_engine
from veristream.models.familiarity import unfamiliar
from veristream.models.samples import Picture, Sample, Score
from veristream.models.tensors import restore
from veristream.models.text import LEAD_CHARS, clean, clean_part


def article(sample: Sample, vocabulary: Vocabulary) -> Article:
    (text, text_cut), (body, body_cut) = clean_part(sample.post.text), clean_part(sample.post.body)
    return Article(vocabulary.encode(prepare(text)), vocabulary.encode(prepare(body)), text_cut or body_cut)


def opening(sample: Sample) -> str:
    return clean((sample.post.text or sample.post.body)[:LEAD_CHARS])


def inputs(
    network: Efnd, samples: Sequence[Sample], see: Callable[[list[Picture]], Tensor], network_start: datetime
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the network's `visual`, `owner` and `author`. `see` runs the capsules on distinct pictures."""
    device = network.mfb.u.weight.device
    shown = [sample.pictures if "image" in network.parts else [] for sample in samples]
    pictures = {picture.key: picture for some in shown for picture in some}
    table = torch.zeros(1, WIDTH, device=device)
    if pictures:
        table = torch.cat([table, see(list(pictures.values())).to(device)])
    place = {key: index for index, key in enumerate(pictures, 1)}
    pairs = [(owner, row) for owner, some in enumerate(shown) for row in [place[p.key] for p in some] or [0]]
    owner, rows = torch.tensor(pairs, device=device).T
    authors = np.stack([credibility(sample.authors, sample.at, network_start) for sample in samples])
    return table[rows], owner, torch.from_numpy(authors).to(device)


class EfndScorer:
    image_size = IMAGE_SIZE

    def __init__(self, manifest: Manifest, weights: Weights, familiar: Weights, engine: str) -> None:
        self._vocabulary = Vocabulary(weights["vocabulary"].tobytes().decode().split("\n"))
        parts = manifest.head["parts"]
        self._network = Efnd(
            len(self._vocabulary), [part for part in PARTS if isinstance(parts, list) and part in parts]
        )
        restore(self._network, weights)
        self.engine = torch_engine(
            self._network.eval(), engine
        )  # runs the capsules, which are most of the work
        self._seen = LRUCache[str, Floats](CACHED)
        self._familiar = familiar
        self._network_start = manifest.network_start

    def score(self, samples: Sequence[Sample]) -> list[Score]:
        articles = [article(sample, self._vocabulary) for sample in samples]
        with torch.inference_mode():
            visual, owner, authors = inputs(self._network, samples, self._see, self._network_start)
            logits, similarities = self._network(articles, visual, owner, authors)
        strange = unfamiliar(
            words.letters([opening(sample) for sample in samples]), self._familiar, "letters"
        )
        return [
            Score(
                logit,
                author_signals(author)
                | ({"headline_body_similarity": round(similarity, 4)} if one.headline and one.body else {}),
                unfamiliar=bool(odd),
                degraded=[Degraded.TEXT_OVER_LIMIT] if one.cut else [],
            )
            for one, logit, similarity, author, odd in zip(
                articles, logits.tolist(), similarities.tolist(), authors.cpu().numpy(), strange, strict=True
            )
        ]

    def _see(self, pictures: list[Picture]) -> Tensor:
        found = {picture.key: self._seen[picture.key] for picture in pictures if picture.key in self._seen}
        if new := [picture for picture in pictures if picture.key not in found]:
            [vectors] = self.engine.run([image_batch(new)])
            found |= {picture.key: vector.copy() for picture, vector in zip(new, vectors, strict=True)}
            self._seen.update(found)
        return torch.from_numpy(np.stack([found[picture.key] for picture in pictures]))
