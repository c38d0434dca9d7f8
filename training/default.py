"""Rebuilds the shipped model: python -m veristream.training.default DATA FOLDER

DATA holds the sets of the model card, each as SET/train.jsonl in our file format.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from more_itertools import split_into

from veristream.events import Post
from veristream.models.classifier import PictureFormat
from veristream.models.fusion.coverage import BANDS
from veristream.models.samples import Sample
from veristream.training.examples import Example, load_examples
from veristream.training.fitting.recipe import Recipe
from veristream.training.fitting.thresholds import Budget, Budgets
from veristream.training.loaders import Reader
from veristream.training.loaders.fact_checks import FactCheckReader
from veristream.training.loaders.reader import Labels
from veristream.training.progress import say
from veristream.training.train import check_out, choose_encoder, image_size, train_on

EVERYDAY = "everyday post"
# A verdict names a kind, and never a dataset.
KINDS = {
    "health post": ["wild/constraint"],
    "health headline": ["wild/coaid"],
    "breaking news": ["pheme"],
    "forwarded message": ["wild/whatsapp"],
    "Chinese post": ["wild/weibo"],
    "captioned picture": ["fakeddit"],
    "news picture": ["mediaeval"],
    "claim about a picture": ["snopes"],
    "political article": ["politifact"],
    "celebrity article": ["gossipcop"],
    "Spanish article": ["wild/spanish"],
}
FACT_CHECKED = [
    "claimnorm/train",
    "claimnorm/unpaired",
    "checkthat/train",
    "checkthat/dev",
]
HELD_OUT_EVENTS = {"ottawashooting", "germanwings-crash"}
# Other posts never keep a budget exactly: tweets about politics are held over twice as often as the mix.
TRAFFIC, NEWS, MESSAGES = Budget(0.0004, 0.0025), Budget(0.005, 0.02), Budget(0.015, 0.06)
PHOTOS, LENT = Budget(0.002, 0.007), Budget(0.003, 0.012)
PROSE = Budget(0.01, 0.05)  # those articles quote speeches and rumours
OWN_BUDGETS = {
    EVERYDAY: TRAFFIC,
    "health post": NEWS,
    "health headline": NEWS,
    "breaking news": NEWS,
    "forwarded message": MESSAGES,
    "Chinese post": MESSAGES,
}
BUDGETS = Budgets(0.03, 0.08)  # for the other kinds, whose real posts were odd enough to be checked
JOINED = 4500  # English tweets that are joined into longer posts
PASSAGES = {"political article": 1800, "celebrity article": 900, "Spanish article": 700}
HEADLINES = 600  # at most, of each of those
NEWS_COPIES = 2  # of each true news tweet, among the everyday posts
LENT_MEMES, LENT_PHOTOS = 0.012, 0.12  # the shares of posts that are lent such a picture


class Sets:
    """The training rows. A source that is `left_out` is not read, to measure the model on it."""

    def __init__(self, data: Path, size: int, left_out: Sequence[str] = ()) -> None:
        self._data, self._size, self._left_out = data, size, left_out
        self._reader, self._random = Reader(), random.Random(0)

    def rows(self) -> tuple[list[Example], list[Example]]:
        """Return the labelled rows, and the ordinary ones."""
        labelled = [
            one
            for kind, sources in KINDS.items()
            for source in sources
            for one in self._read(source, kind)
            if one.group not in HELD_OUT_EVENTS
        ]
        tweets, photos, memes = (
            self._read(name, EVERYDAY) for name in ("wild/ordinary", "everyday/photos", "everyday/memes")
        )
        english = {
            row.post.id
            for row in self._reader.rows(self._file("wild/ordinary"))
            if row.columns["lang"] == "en"
        }
        self._random.shuffle(tweets)
        tweets.sort(key=lambda one: one.sample.post.id not in english)
        posts = [
            *tweets[JOINED:],
            *self._joined(tweets[:JOINED]),
            *self._fact_checked(),
            *self._passages(labelled),
        ]
        self._lend(posts, photos, memes)
        posts += [replace(one, budget=PHOTOS) for one in photos]
        news = [one for one in labelled if one.source == "breaking news" and not one.fake]
        posts += [_made(one.sample.post.text, one, NEWS) for one in news * NEWS_COPIES]
        return labelled + [one for one in posts if one.fake], [one for one in posts if not one.fake]

    def _file(self, source: str) -> Path:
        return next(
            path for name in ("train", "all") if (path := self._data / source / f"{name}.jsonl").exists()
        )

    def _read(self, source: str, kind: str) -> list[Example]:
        if source in self._left_out:
            return []
        given: Labels = "ordinary" if kind == EVERYDAY else "required"
        rows = load_examples(self._reader, [self._file(source)], self._size, Recipe.reposts, given)
        return [replace(one, source=kind, budget=OWN_BUDGETS.get(kind)) for one in rows]

    def _fact_checked(self) -> Iterator[Example]:
        """The posts, and never the claims. A post whose claim was rated true is left out."""
        for name in FACT_CHECKED:
            path = self._data / "claims" / f"{name}.jsonl"
            if f"claims/{path.parent.name}" in self._left_out:
                continue
            true = {
                one.id
                for one in FactCheckReader(warn=say).read(str(path.with_name("factchecks.jsonl"))).values()
                if one.truth == "true"
            }
            for row, sample in self._reader.samples(self._reader.rows(path), PictureFormat(self._size)):
                if true.isdisjoint(row.matches or ()):
                    yield Example(sample, True, row.group, EVERYDAY)

    def _lend(self, posts: list[Example], photos: list[Example], memes: list[Example]) -> None:
        """The photos' own texts are all short plain English, and the memes have none."""
        for one in posts:
            plain = one.sample.post.text.isascii() and len(one.sample.post.text) <= BANDS["short"]
            for pictures, share in (memes, LENT_MEMES), (photos, 0 if plain else LENT_PHOTOS):
                if pictures and self._random.random() < share:
                    one.sample.pictures = self._random.choice(pictures).sample.pictures
                    one.budget = PROSE if one.budget == PROSE else LENT

    def _joined(self, tweets: list[Example]) -> Iterator[Example]:
        """The ordinary posts are all short, and length must not become evidence."""
        sizes = (self._random.choice([2, 2, 3, 3, 4, 6, 9]) for _ in tweets)
        for some in filter(None, split_into(tweets, sizes)):
            yield _made("\n".join(one.sample.post.text for one in some), some[0], TRAFFIC)

    def _passages(self, labelled: list[Example]) -> Iterator[Example]:
        """Headlines and passages of true articles as posts, since sober prose must not become evidence."""
        for kind, count in PASSAGES.items():
            articles = [one for one in labelled if one.source == kind and not one.fake]
            for one in articles[:HEADLINES]:
                yield _made(one.sample.post.text, one, PROSE)
            for one in self._random.choices(articles, k=count) if articles else ():
                sentences = one.sample.post.body.split(". ")
                rest = ". ".join(sentences[self._random.randrange(len(sentences)) :])
                if passage := rest[: self._random.randint(120, 800)].rpartition(" ")[0]:
                    yield _made(passage, one, PROSE)


def _made(text: str, origin: Example, budget: Budget) -> Example:
    return Example(Sample(Post(id=origin.sample.post.id, text=text)), False, origin.group, EVERYDAY, budget)


def main(
    data: Path,
    folder: Path,
    without: Annotated[
        list[str] | None, typer.Option(help="A source to leave out, as wild/constraint.")
    ] = None,
) -> None:
    check_out(folder)
    encoder = choose_encoder(recipe := Recipe(merge=False))
    labelled, ordinary = Sets(data, image_size(encoder), without or ()).rows()
    say(f"Wrote version {train_on(labelled, ordinary, encoder, folder, recipe, BUDGETS).id.version}")


if __name__ == "__main__":
    typer.run(main)
