"""What moderators have judged, held in a worker's memory, and what it means for a new post."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from threading import RLock
from typing import get_args

from veristream.codes import Reason, over_limit
from veristream.events import Label, Post, Signals, Source
from veristream.models.samples import Sample
from veristream.pipeline.matching import wording
from veristream.pipeline.matching.index import Index
from veristream.pipeline.matching.judgement import Fingerprint, Judgement, fully_read
from veristream.pipeline.matching.sketch import RADIUS, Sketch
from veristream.pipeline.matching.wording import Wording

CANDIDATES = 3  # compared closely, for each text or picture
LABELS: tuple[Label, ...] = get_args(Label)
COPY_OF: dict[Label, Reason] = {"fake": Reason.KNOWN_FAKE, "real": Reason.KNOWN_REAL}


@dataclass(slots=True, eq=False)
class KnownPost:
    """A judgement less its post, which is read again from `stored_at` when it is needed."""

    post_id: str
    label: Label | None
    rank: tuple[datetime, int]
    content_hash: str
    author_id: str | None
    stored_at: Source | None
    wording: str | None = None
    pictures: list[bytes] = field(default_factory=list)
    indexed: list[tuple[Index[tuple["KnownPost", bytes]], int]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Match:
    entry: KnownPost
    reason: Reason
    closeness: float


class KnownPosts:
    """One thread may add and remove while another matches."""

    def __init__(self) -> None:
        self.entries: dict[str, KnownPost] = {}
        self._lock = RLock()
        self._records = Counter[tuple[str, Label]]()
        self._by_wording = defaultdict[tuple[str | None, int, Label], dict[KnownPost, None]](dict)
        self._pictures = {label: Index[tuple[KnownPost, bytes]](RADIUS) for label in LABELS}
        self._fake_claims = Index[tuple[KnownPost, bytes]](wording.RADIUS)

    def add(self, judgement: Judgement, stored_at: Source | None = None) -> None:
        """Let a judgement replace its post's earlier one."""
        with self._lock:
            earlier = self.entries.get(judgement.post_id)
            if earlier and earlier.rank > judgement.rank:
                return
            self.remove(judgement.post_id)
            label, author = judgement.label, judgement.author_id
            entry = KnownPost(
                judgement.post_id, label, judgement.rank, judgement.content_hash, author, stored_at
            )
            self.entries[entry.post_id] = entry
            if label and author:
                self._records[author, label] += 1
            if label and judgement.fingerprint:
                self._index(entry, label, judgement.fingerprint)

    def _index(self, entry: KnownPost, label: Label, fingerprint: Fingerprint) -> None:
        entry.wording, entry.pictures = fingerprint.wording, fingerprint.pictures
        self._by_wording[entry.wording, len(entry.pictures), label][entry] = None
        parts = [(self._pictures[label], packed) for packed in fingerprint.pictures]
        if label == "fake":
            parts += [(self._fake_claims, packed) for packed in fingerprint.claims]
        entry.indexed = [(index, index.add(packed, (entry, packed))) for index, packed in parts]

    def remove(self, post_id: str) -> None:
        with self._lock:
            entry = self.entries.pop(post_id, None)
            if entry is None or entry.label is None:
                return
            if entry.author_id:
                self._records[entry.author_id, entry.label] -= 1
            key = entry.wording, len(entry.pictures), entry.label
            self._by_wording[key].pop(entry, None)
            if not self._by_wording[key]:
                del self._by_wording[key]
            for index, number in entry.indexed:
                index.remove(number)
            entry.indexed.clear()

    def track_record(self, post: Post) -> Signals:
        """How many of the author's posts moderators labelled each way, if any."""
        author = post.author and post.author.id
        counts: Signals = {
            f"author_{label}_posts": float(self._records[author or "", label]) for label in LABELS
        }
        return counts if any(counts.values()) else {}

    def match(self, sample: Sample) -> Match | None:
        """The judged post that this one copies, else the closest fake whose text or picture it reuses."""
        words, sketches = Wording(sample.post), [Sketch(picture.pixels) for picture in sample.pictures]
        with self._lock:
            return self._match(sample, words, sketches)

    def _match(self, sample: Sample, words: Wording, sketches: list[Sketch]) -> Match | None:
        post, complete = sample.post, fully_read(sample)
        own = self.entries.get(post.id)
        cut = over_limit(sample.degraded)  # the hash misses an edit past the cut
        if own and own.label and own.content_hash == post.content_hash and not (cut and own.label == "real"):
            # The picture at an address can be swapped, so pictures are compared where both were read.
            swappable = complete and own.wording is not None and any(image.url for image in post.images)
            if not swappable or _same_pictures(sketches, own.pictures):
                return Match(own, COPY_OF[own.label], 1.0)

        if complete and (words.key or sketches):
            copies = [copy for label in LABELS if (copy := self._copy(words.key, sketches, label))]
            if len(copies) == 2:
                return Match(copies[0].entry, Reason.CONFLICTING_LABELS, copies[0].closeness)
            if copies:
                return copies[0]
        return max(self._reuses(words, sketches), key=lambda match: match.closeness, default=None)

    def _copy(self, key: str, sketches: list[Sketch], label: Label) -> Match | None:
        alike = self._by_wording.get((key, len(sketches), label), {})
        candidates: Iterable[KnownPost] = alike
        if sketches and len(alike) > CANDIDATES:  # a common caption, or none
            candidates = (
                entry for entry, _ in self._pictures[label].near(sketches[0].codes) if entry in alike
            )
        for entry in islice(candidates, CANDIDATES):
            if closeness := _same_pictures(sketches, entry.pictures):
                return Match(entry, COPY_OF[label], closeness)
        return None

    def _reuses(self, words: Wording, sketches: list[Sketch]) -> Iterator[Match]:
        for claim in words.claims() if self._fake_claims else ():
            for entry, packed in islice(self._fake_claims.near(claim.codes), CANDIDATES):
                if overlap := claim.compare(packed):
                    yield Match(entry, Reason.TEXT_OF_KNOWN_FAKE, overlap)
        for sketch in sketches:
            for entry, packed in islice(self._pictures["fake"].near(sketch.codes), CANDIDATES):
                if likeness := sketch.compare(packed):
                    yield Match(entry, Reason.PICTURE_OF_KNOWN_FAKE, likeness.closeness)
                    return


def _same_pictures(sketches: list[Sketch], known: list[bytes]) -> float | None:
    """The lowest closeness, if each picture pairs with a known one, in any order."""
    left, lowest = list(known), 1.0
    for sketch in sketches:
        pairs = ((packed, sketch.compare(packed)) for packed in left)
        pair = next(((packed, like.closeness) for packed, like in pairs if like and like.same), None)
        if pair is None:
            return None
        left.remove(pair[0])
        lowest = min(lowest, pair[1])
    return lowest
