"""What moderators have judged, held in a worker's memory, and which of it a new post matches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from threading import RLock
from typing import get_args

from veristream.codes import Reason, over_limit
from veristream.events import Label, Post, Signals, Source
from veristream.models.claims.likeness import CLAIM_CHARS
from veristream.models.passages import sentences
from veristream.models.samples import Picture, Sample
from veristream.pipeline.claims.index import Claim, ClaimIndex
from veristream.pipeline.matching.index import Index
from veristream.pipeline.matching.judgement import Judgement, fully_read
from veristream.pipeline.matching.sketch import RADIUS, Sketches
from veristream.pipeline.matching.tone import CLAIM_WORDS, telling_words
from veristream.pipeline.matching.wording import KEPT_CHARS, Wording

CANDIDATES = 3  # compared closely, for each text or picture
LABELS: tuple[Label, ...] = get_args(Label)
COPY_OF: dict[Label, Reason] = {"fake": Reason.KNOWN_FAKE, "real": Reason.KNOWN_REAL}
KEY_MARK = b"\xff"  # never in UTF-8, so no post's id can hold it


@dataclass(slots=True, eq=False)
class KnownPost:
    """A judgement less its post, which is read again from `stored_at` when it is needed."""

    key: bytes
    post_id: str
    label: Label | None
    rank: tuple[datetime, int]
    content_hash: str
    author_id: str | None
    stored_at: Source | None
    source: Source | None  # of the post
    wording: str | None = None
    tone: str = ""
    files: list[str] | None = None  # of a real post
    pictures: list[list[bytes]] = field(default_factory=list)
    indexed: list[tuple[Index[tuple[KnownPost, bytes]], int]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Match:
    entry: KnownPost
    reason: Reason
    closeness: float


class KnownPosts:
    """One thread may add and remove while another matches. `claims` is kept filled with the fakes' words."""

    def __init__(self, claims: ClaimIndex | None = None) -> None:
        self._claims = claims
        self.entries: dict[bytes, KnownPost] = {}  # by the key of their record
        self._lock = RLock()
        self._records = Counter[tuple[str, Label]]()
        self._by_wording = defaultdict[tuple[str | None, Label], dict[KnownPost, None]](dict)
        self._pictures = {label: Index[tuple[KnownPost, bytes]](RADIUS) for label in LABELS}

    def key(self, post_id: str, content_hash: str) -> bytes:
        """Where the judgement of this version of a post is, or belongs."""
        plain = post_id.encode()
        first, own = self.entries.get(plain), plain + KEY_MARK + content_hash.encode()
        return own if own in self.entries or (first and first.content_hash != content_hash) else plain

    def versions(self, post_id: str) -> list[KnownPost]:
        """The post's judged versions, the last to be judged first. It looks at every entry."""
        with self._lock:
            found = [entry for entry in self.entries.values() if entry.post_id == post_id]
        return sorted(found, key=lambda entry: entry.rank, reverse=True)

    def add(self, judgement: Judgement, stored_at: Source | None = None, key: bytes | None = None) -> None:
        """Let a judgement replace the earlier one of its key."""
        label, author = judgement.label, judgement.author_id
        key = key or self.key(judgement.post_id, judgement.content_hash)
        entry = KnownPost(
            key,
            judgement.post_id,
            label,
            judgement.rank,
            judgement.content_hash,
            author,
            stored_at,
            judgement.source,
        )
        claims: list[str] = []
        if label and (post := judgement.post) and (fingerprint := judgement.fingerprint):
            words, whole = Wording(post), max(len(post.text), len(post.body)) < KEPT_CHARS
            entry.wording = words.key if whole and fingerprint.wording is not None else fingerprint.wording
            entry.tone, entry.pictures = words.tone(label), judgement.sketches()
            claims, entry.files = (_claims(post), None) if label == "fake" else ([], fingerprint.files)
        with self._lock:
            if (earlier := self.entries.get(key)) and earlier.rank > entry.rank:
                return
            self.remove(key)
            self.entries[key] = entry
            if label:
                self._records[author or "", label] += bool(author)
                self._by_wording[entry.wording, label][entry] = None
                parts = [(self._pictures[label], packed) for picture in entry.pictures for packed in picture]
                entry.indexed = [(index, index.add(packed, (entry, packed))) for index, packed in parts]
            if self._claims is not None:
                for number, claim in enumerate(claims):
                    self._claims.put((key, number), Claim(entry.post_id, claim))

    def remove(self, key: bytes) -> None:
        with self._lock:
            entry = self.entries.pop(key, None)
            if entry is None or entry.label is None:
                return
            self._records[entry.author_id or "", entry.label] -= bool(entry.author_id)
            alike = entry.wording, entry.label
            del self._by_wording[alike][entry]
            if not self._by_wording[alike]:
                del self._by_wording[alike]
            for index, number in entry.indexed:
                index.remove(number)
            entry.indexed.clear()
            if self._claims is not None:
                self._claims.remove((key, 0))
                self._claims.remove((key, 1))

    def track_record(self, post: Post) -> Signals:
        """How many of the author's posts moderators labelled each way, if any."""
        author = post.author and post.author.id
        counts: Signals = {
            f"author_{label}_posts": float(self._records[author or "", label]) for label in LABELS
        }
        return counts if any(counts.values()) else {}

    def match(self, sample: Sample, trimmed: Sequence[Picture] = ()) -> Match | None:
        """The judged post that this one copies, else the closest fake whose words or picture it reuses.

        `trimmed` are its pictures without borders, if they were cut from larger ones than the sample has.
        """
        words, sketches = Wording(sample.post), _sketches(sample, trimmed)
        with self._lock:
            if copy := self._own(sample, sketches) or self._copy(sample, words, sketches):
                return copy
            sketches += [Sketches(frame) for picture in sample.pictures for frame in picture.later]
            return max(self._reuses(words, sketches), key=lambda match: match.closeness, default=None)

    def related(self, sample: Sample) -> set[str]:
        """The ids of all the fakes whose text or pictures the sample reuses."""
        with self._lock:
            matches = self._reuses(Wording(sample.post), _sketches(sample, ()), every=True)
            return {match.entry.post_id for match in matches}

    def _own(self, sample: Sample, sketches: list[Sketches]) -> Match | None:
        post = sample.post
        own = self.entries.get(self.key(post.id, post.content_hash))
        if own is None or own.label is None:
            return None
        if own.label == "real" and over_limit(sample.degraded):  # the hash misses an edit past the cut
            return None
        # The picture at an address can be swapped, so pictures are compared where they were read.
        if fully_read(sample) and any(image.url for image in post.images):
            same = own.label == "fake" if own.wording is None else _same_pictures(sample, sketches, own)
            if not same:
                return None
        return Match(own, COPY_OF[own.label], 1.0)

    def _copy(self, sample: Sample, words: Wording, sketches: list[Sketches]) -> Match | None:
        if not fully_read(sample):
            return None
        copies = [copy for label in LABELS if (copy := self._copy_of(label, sample, words, sketches))]
        if not (copies and (sketches or words.telling_words >= CLAIM_WORDS)):
            return None
        return (
            Match(copies[0].entry, Reason.CONFLICTING_LABELS, copies[0].closeness)
            if copies[1:]
            else copies[0]
        )

    def _copy_of(
        self, label: Label, sample: Sample, words: Wording, sketches: list[Sketches]
    ) -> Match | None:
        if not (alike := self._by_wording.get((words.key, label))):
            return None
        candidates: Iterable[KnownPost] = alike
        if sketches and len(alike) > CANDIDATES:  # a common caption, or none
            near = self._pictures[label].near(sketches[0].codes)
            candidates = dict.fromkeys(entry for entry, _ in near if entry in alike)
        wanted = words.tone(label), len(sketches)
        for entry in islice(
            (one for one in candidates if (one.tone, len(one.pictures)) == wanted), CANDIDATES
        ):
            if closeness := _same_pictures(sample, sketches, entry):
                return Match(entry, COPY_OF[label], closeness)
        return None

    def _reuses(self, words: Wording, sketches: list[Sketches], *, every: bool = False) -> Iterator[Match]:
        # The very same words, but in another tone or with other pictures.
        if (same := self._by_wording.get((words.key, "fake"))) and words.telling_words >= CLAIM_WORDS:
            yield Match(next(iter(same)), Reason.TEXT_OF_KNOWN_FAKE, 1.0)
        for sketch in sketches:
            for entry, packed in islice(self._pictures["fake"].near(sketch.codes), CANDIDATES):
                if likeness := sketch.compare([packed]):
                    yield Match(entry, Reason.PICTURE_OF_KNOWN_FAKE, likeness.closeness)
                    if not every:
                        return


def _claims(post: Post) -> list[str]:
    """The start of a fake, and the middle of its article: either end may be what all a site's pages say."""
    middle = max(0, (len(post.body) - CLAIM_CHARS) // 2) if post.text else 0
    body = post.body[middle:].partition(" ")[2] if middle else post.body
    heads = (part[: 4 * CLAIM_CHARS] for part in (post.text, body))
    return [head for head in heads if telling_words(" ".join(sentences(head))) >= CLAIM_WORDS]


def _sketches(sample: Sample, trimmed: Sequence[Picture]) -> list[Sketches]:
    return [
        Sketches(picture.pixels, trimmed[number].pixels if trimmed else None)
        for number, picture in enumerate(sample.pictures)
    ]


def _same_pictures(sample: Sample, sketches: list[Sketches], known: KnownPost) -> float | None:
    """The lowest closeness, if each picture pairs with a known one, in any order."""
    left, lowest = list(known.pictures), 1.0
    for picture, sketch in zip(sample.pictures, sketches, strict=True):
        other_file = known.files is not None and picture.key not in known.files
        if other_file and sketch.each[-1].is_document:
            return None  # a real screenshot with one word changed is a common fake
        if picture.later and picture.key not in (known.files or ()):
            return None  # only the first frame was sketched
        pairs = ((packed, sketch.compare(packed)) for packed in left)
        pair = next(((packed, like.closeness) for packed, like in pairs if like and like.same), None)
        if pair is None:
            return None
        left.remove(pair[0])
        lowest = min(lowest, pair[1])
    return lowest
