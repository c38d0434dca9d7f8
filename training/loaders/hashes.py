"""Recognising a row that a model was trained on."""

from veristream.events import digest
from veristream.models.samples import Sample
from veristream.models.text import normalise


def row_hashes(sample: Sample) -> set[str]:
    """Return the hashes that a bundle keeps of a training row; a row that shares one was seen in training.

    The text, the body and the images' bytes must all be the same, letter case and spacing apart:
    different stories share headlines and logos.
    """
    pictures = sorted({picture.key for picture in sample.pictures})
    return {digest(_normal(sample.post.text), _normal(sample.post.body), pictures)[:12]}


def _normal(text: str) -> str:
    return " ".join(normalise(text)[0].casefold().split())
