"""Recognising a row that a model was trained on."""

from veristream.events import Post, digest
from veristream.models.samples import Sample
from veristream.models.text import normalise

POST_CHARS = 1000
SEEN = "seen_in_training"  # the signal on a live post that the model was trained on


def row_hashes(sample: Sample) -> set[str]:
    """Return the hashes that a bundle keeps of a training row; a row that shares one was seen in training.

    The text, the body and the images' bytes must all be the same, letter case and spacing apart:
    different stories share headlines and logos.
    """
    pictures = sorted({picture.key.partition("#")[0] for picture in sample.pictures})
    return {digest(_normal(sample.post.text), _normal(sample.post.body), pictures)[:12]}


def post_hash(post: Post) -> str:
    """Recognises a live post whose export was a training row, though exports re-encode and cut."""
    return digest(post.id, post.text[:POST_CHARS], len(post.images))[:12]


def _normal(text: str) -> str:
    return " ".join(normalise(text)[0].casefold().split())
