"""The posts that the ranker and the heads learn from, and what retrieval finds for each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Literal, get_args

import numpy as np
import orjson
import xxhash
from more_itertools import sliced

from veristream.events import Post, Stance
from veristream.models.claims.heads import STANCES
from veristream.models.claims.likeness import MEANING
from veristream.models.passages import sentences
from veristream.pipeline.claims.index import Claim
from veristream.pipeline.claims.matcher import Candidate, Matcher
from veristream.pipeline.item import Item
from veristream.training.claims.data import LISTED, Data, Row, Share, share
from veristream.training.claims.stance import StancePair
from veristream.training.progress import progress

Kind = Literal["checkthat", "claimnorm", "framed", "halved", "ordinary", "true news", "article", "padded"]

FOLDS = 5
STEP = 256  # posts
DUPLICATE = 0.85  # a wrong claim with this cosine to a post is usually the right one, checked again
REAL: dict[Kind, dict[str, int]] = {  # how many real rows of each set. The news is on the claims' own topics
    "true news": {"wild/constraint": 3000, "wild/coaid": 600, "wild/whatsapp": 300},
    "article": {"gossipcop": 700, "politifact": 200, "wild/spanish": 200},
}
POSTS_A_FRAME = 7
HALVED = 500
PADDED = {"checkthat": 650, "claimnorm": 500, "ordinary": 3000}
CHROME = ("Jo Rivers @jo", "11:02 PM · 3 Mar 2021", "1.2K Retweets 5,400 Likes", "Like Comment Share")
FRAMED_CHARS = 160  # of a claim
STANCE_PAIRS = {"emergent": 200, "arabic": 100}  # at most, of each stance. The other two sets are too noisy
STANCE_CHARS = 300


@dataclass
class ClaimExample:
    post: Post
    kind: Kind
    group: str
    matches: list[str] = field(default_factory=list)
    stance: Stance | None = None
    share: Share = "heads"  # the ranker learns from the encoder's, and the heads from the other two
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def fold(self) -> int:
        return fold_of(self.group)


def fold_of(group: str) -> int:
    """By another hash than that of `share`, whose remainders are no longer even."""
    return xxhash.xxh32_intdigest(group.encode()) % FOLDS


def duplicate(example: ClaimExample, candidate: Candidate) -> bool:
    """Taken as wrong, these would teach a model to refuse a claim in another language."""
    wrong = bool(example.matches) and candidate.claim.id not in example.matches
    return wrong and candidate.features[MEANING.start] > DUPLICATE


def retrieved(data: Data, matcher: Matcher, *, for_ranker: bool) -> list[ClaimExample]:
    """Load the list into the matcher, and return the examples with their candidates."""
    checks = data.checks(LISTED)
    for row in checks:
        matcher.checks.put(row["id"], Claim(row["id"], row.get("claim", ""), row.get("title", "")))
    examples = [
        one
        for one in _examples(data, {row["id"]: row for row in checks})
        if for_ranker or one.share != "encoder"
    ]
    examples += _padded(examples, [row["text"] for row in data.ordinary("encoder")])
    matcher.checks.finish()
    for some in progress([*sliced(examples, STEP)], "Retrieving", -(-len(examples) // STEP)):
        posts = matcher.read([Item(one.post) for one in some])
        for example, found in zip(some, matcher.candidates(matcher.checks, posts), strict=True):
            example.candidates = found
    return examples


def stance_pairs(data: Data) -> Iterator[StancePair]:
    """Their `neutral` is left out: it is any report of a claim, and reports spread it."""
    for name, most in STANCE_PAIRS.items():
        rows = _drawn(data.rows(f"claims/stance/train-{name}"))
        for stance in STANCES[:2]:
            for row in [row for row in rows if row["stance"] == stance][:most]:
                passage, claim = (" ".join(sentences(row[key][:STANCE_CHARS])) for key in ("text", "claim"))
                yield StancePair(passage, claim, stance, name, fold_of(row["group"]))


def _examples(data: Data, checks: dict[str, Row]) -> Iterator[ClaimExample]:
    def post(row: Row) -> Post:
        return Post(id=row["id"], text=row.get("text", ""), body=row.get("body", ""))

    paired = set()
    for part in get_args(Share):
        for row in data.paired(part):
            if row["id"].startswith("cn-"):
                yield ClaimExample(post(row), "claimnorm", row["group"], row["matches"], "asserts", part)
            else:  # some of these debunk
                yield ClaimExample(post(row), "checkthat", row["group"], row["matches"], share=part)
            if part != "encoder":
                paired.add(row["matches"][0])
        for row in data.ordinary(part):
            yield ClaimExample(post(row), "ordinary", row["id"], share=part)
    for kind, sets in REAL.items():
        for name, most in sets.items():
            for row in _drawn([row for row in data.rows(f"{name}/train") if row["label"] == "real"])[:most]:
                group = row.get("group") or row["id"]
                part = "heads" if kind == "article" else share({"id": group})
                yield ClaimExample(post(row), kind, group, share=part)
    claims = [checks[key] for key in sorted(paired)]
    yield from _framed(claims)
    yield from _halved(claims)


def _padded(examples: list[ClaimExample], tweets: list[str]) -> list[ClaimExample]:
    """Copies among strangers' tweets, or among what a screenshot shows, so that neither hides a claim."""
    random, copies = np.random.default_rng(0), []
    for kind, most in PADDED.items():
        for one in _drawn([one for one in examples if one.kind == kind and one.share != "encoder"])[:most]:
            filler = CHROME if random.random() < 0.4 else tweets
            lines = [filler[number] for number in random.integers(len(filler), size=2)]
            lines.insert(random.integers(3), one.post.text)
            copies.append(
                ClaimExample(Post(id=one.post.id, text="\n".join(lines)), "padded", one.group, one.matches)
            )
    return copies


def _framed(checks: list[Row]) -> Iterator[ClaimExample]:
    """Real posts that deny a claim are few, so claims are wrapped in words that we wrote."""
    frames = orjson.loads(files(__package__).joinpath("frames.json").read_bytes())
    random = np.random.default_rng(0)
    for language in sorted(frames.keys() - {"about"}):
        claims = [row for row in checks if row["lang"] == language and len(row["claim"]) <= FRAMED_CHARS]
        for stance in STANCES if claims else ():
            for frame in frames[language][stance]:
                text, quoted = (frame, "") if isinstance(frame, str) else frame
                for row in (claims[number] for number in random.integers(len(claims), size=POSTS_A_FRAME)):
                    bare = row["claim"].rstrip(". ")
                    filled = text.replace("{} ", f"{bare}. ").replace("{}", bare)
                    post = Post(id=row["id"], text=filled, quoted=quoted.format(row["claim"]))
                    yield ClaimExample(post, "framed", text, [row["id"]], stance)


def _halved(checks: list[Row]) -> Iterator[ClaimExample]:
    """The first half of a claim shares its words and lacks its point, as a true post on its topic may."""
    long = [row for row in checks if len(row["claim"].split()) >= 10 and len(row["claim"]) <= FRAMED_CHARS]
    for row in _drawn(long)[:HALVED]:
        words = row["claim"].split()
        yield ClaimExample(Post(id=row["id"], text=" ".join(words[: len(words) // 2])), "halved", row["id"])


def _drawn[T](rows: list[T]) -> list[T]:
    return [rows[number] for number in np.random.default_rng(0).permutation(len(rows))]
