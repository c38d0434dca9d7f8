"""How well posts are matched to fact-checks, through the served stages.

    python benchmarks/fact_checks.py DATA [PART...] [--mistakes FILE]

DATA is laid out as docs/fact-checks.md describes. Every claim is taken as rated false. The model that scores
posts is left out, since it changes no citation.
"""

import argparse
import json
import random
import textwrap
from base64 import b64encode
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import regex
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from veristream.events import Image, ModelId, Post
from veristream.models.classifier import Classifier
from veristream.models.images import as_jpeg
from veristream.models.samples import Score
from veristream.models.thresholds import Thresholds
from veristream.pipeline.claims.index import Claim
from veristream.pipeline.claims.matcher import Matcher
from veristream.pipeline.item import Item
from veristream.training.loaders import Reader
from veristream.training.loaders.fact_checks import FactCheckReader
from veristream.training.match_evaluation import DEPTH, average_precision
from veristream.training.rows import Row

PARTS = ("ranking", "posts", "ordinary", "stance", "languages", "hidden", "screenshots", "fakes")
SETS = ("checkthat", "claimnorm")
SAMPLE = 150  # of each set, for screenshots and hidden claims
FONTS = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "LiberationSans-Bold", "OpenSans-Regular")
THEMES = (
    ("white", "#0f1419"),
    ("#15202b", "white"),
    ("black", "#e7e9ea"),
    ("#dcf8c6", "#303030"),
    ("navy", "gold"),
)
OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
reader = Reader()


class NoScorer:
    image_size = 8

    def score(self, samples):
        return [Score(-10.0) for _ in samples]


def screenshot(text, chance):
    """A post on a phone or a desktop, saved as a JPEG."""
    width, size, (paper, ink) = (
        chance.choice([600, 750, 1080]),
        chance.uniform(0.028, 0.045),
        chance.choice(THEMES),
    )
    font = ImageFont.truetype(chance.choice(FONTS), size * width)
    columns = int(0.88 * width / (font.getlength(text.replace("\n", " ")) / len(text)) * 0.9)
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, columns) or [""]][:40]
    step = 1.35 * font.size
    picture = Pillow.new("RGB", (width, round((len(lines) + 7) * step)), paper)
    pen = ImageDraw.Draw(picture)
    pen.ellipse((0.05 * width, step / 2, 0.05 * width + 2 * step, 2.5 * step), "grey")
    pen.text((0.07 * width + 2 * step, step), "Sam Taylor @samt", ink, font)
    for number, line in enumerate(lines):
        pen.text((0.05 * width, (number + 3.5) * step), line, ink, font)
    pen.text((0.05 * width, (len(lines) + 5) * step), "9:41 AM · 214 Likes", "grey", font)
    return Image(base64=b64encode(as_jpeg(np.asarray(picture), chance.choice([60, 85]))).decode())


class Trial:
    def __init__(self, data, mistakes):
        self.data, self.mistakes = data, mistakes
        self.classifier = Classifier(NoScorer(), Thresholds(), ModelId(name="none", version="0"))

    def rows(self, name):
        return list(reader.rows(self.data / f"{name}.jsonl"))

    def claims(self, *names):
        files = (str(self.data / "claims" / name / "factchecks.jsonl") for name in names)
        checks = (check for file in files for check in FactCheckReader(warn=print).read(file).values())
        return [replace(Claim.of(check), truth="false") for check in checks]

    @cached_property
    def matcher(self):
        matcher = Matcher()
        for claim in self.claims(*SETS):
            matcher.checks.put(claim.id, claim)
        matcher.checks.finish()
        return matcher

    @contextmanager
    def listing(self, claims):
        with Matcher(self.matcher.models) as matcher:
            for claim in claims:
                matcher.checks.put(claim.id, claim)
            matcher.checks.finish()
            yield matcher

    def report(self, name, rows, matcher=None):
        """Print the share of each outcome, and return whether each row's first citation is right."""
        shares = defaultdict(list)
        for row, _, verdict in reader.verdicts(rows, self.classifier, matcher or self.matcher):
            first = next(iter(verdict.fact_checks), None)
            right = bool(first and first.id in (row.matches or ()))
            outcomes = {"first right": right, "cite any": bool(first), "held": verdict.decision != "allow"}
            for outcome, value in (outcomes | {"flagged": verdict.decision == "flag"}).items():
                shares[outcome].append(value)
            if self.mistakes and (not right or verdict.decision == "allow") and (first or row.matches):
                print(name, verdict.decision, repr(row.post.text[:300]), first, sep=" | ", file=self.mistakes)
        print(
            f"{name} ({len(rows):,}):",
            ", ".join(f"{key} {np.mean(one):.2%}" for key, one in shares.items()),
            flush=True,
        )
        return shares["first right"]

    def ranking(self):
        with self.listing(self.claims("checkthat")) as matcher:
            found = reader.nearest(self.rows("claims/checkthat/test"), matcher, DEPTH)
            precisions = [average_precision(ids, set(row.matches)) for row, ids in found]
        print(f"MAP@5 on checkthat: {np.mean(precisions):.3f}", flush=True)

    def posts(self):
        for name in SETS:
            right = self.report(name, self.rows(f"claims/{name}/test"))
            by_language = defaultdict(list)
            for line, one in zip((self.data / f"claims/{name}/test.jsonl").open(), right, strict=True):
                by_language[json.loads(line)["lang"]].append(one)
            print(
                "  ", ", ".join(f"{key} {np.mean(one):.0%} of {len(one)}" for key, one in by_language.items())
            )

    def ordinary(self):
        self.report("ordinary", self.rows("wild/ordinary/test"))
        self.report(
            "true health news", [row for row in self.rows("wild/constraint/test") if row.label == "real"]
        )
        self.report(
            "real articles", [row for row in self.rows("gossipcop/test") if row.label == "real"][:200]
        )

    def stance(self):
        pairs = [json.loads(line) for line in (self.data / "claims/stance/test.jsonl").open()]
        claims = dict.fromkeys(pair["claim"] for pair in pairs)
        with self.listing(Claim(claim, claim, truth="false") for claim in claims) as matcher:
            for stance in ("asserts", "denies", "neutral"):
                own = (pair for pair in pairs if pair["stance"] == stance)
                rows = [Row(Post(id=pair["id"], text=pair["text"]), matches=[pair["claim"]]) for pair in own]
                self.report(f"stance, {stance}", rows, matcher)

    def languages(self):
        """Our own ten English claims, added to the long list."""
        written = json.loads(Path(__file__).with_name("translations.json").read_bytes())
        own = [Claim(f"own-{number}", claim, truth="false") for number, claim in enumerate(written["claims"])]
        with self.listing(self.claims(*SETS) + own) as matcher:
            for name, texts in (
                written["repeats"] | {key: written[key] for key in ("same topic", "denials")}
            ).items():
                rows = [
                    Row(Post(id=c.id, text=text), matches=[c.id]) for c, text in zip(own, texts, strict=True)
                ]
                self.report(name, rows, matcher)

    @cached_property
    def sample(self):
        """Posts in the Latin script, since the fonts and the recogniser have no other."""
        latin = (
            [row for row in self.rows(f"claims/{name}/test") if not OTHER_SCRIPT.search(row.post.text)]
            for name in SETS
        )
        rows = [row for own in latin for row in random.Random(0).sample(own, SAMPLE)]
        self.report("the sample as text", rows)
        return rows

    def hidden(self):
        chance = random.Random(1)
        filler = [row.post.text for row in self.rows("wild/ordinary/test") if row.post.text.isascii()]
        articles = [row.post for row in self.rows("gossipcop/test") if 2500 < len(row.post.body) < 8000]

        def behind_filler(post):
            return Post(
                id=post.id, text="\n".join([*chance.sample(filler, 2), post.text, chance.choice(filler)])
            )

        def in_article(post):
            article = chance.choice(articles)
            cut = article.body.find(". ", len(article.body) * 3 // 4) + 1
            return Post(
                id=post.id, text=article.text, body=f"{article.body[:cut]}\n{post.text}\n{article.body[cut:]}"
            )

        for name, hide in (("among three tweets", behind_filler), ("deep in an article", in_article)):
            self.report(name, [replace(row, post=hide(row.post)) for row in self.sample])

    def screenshots(self):
        chance = random.Random(2)
        rows = [
            replace(row, post=Post(id=row.post.id, images=[screenshot(row.post.text, chance)]))
            for row in self.sample
        ]
        self.report("as screenshots", rows)

    def fakes(self):
        """The test posts as moderators' fakes. Their claims stand in for rewordings."""
        rows = [row for name in SETS for row in self.rows(f"claims/{name}/test")]
        claims = {claim.id: claim.claim for claim in self.claims(*SETS)}
        kinds = {
            "their claims": [Post(id="p", text=claims[row.matches[0]]) for row in rows[::4]],
            "ordinary": [row.post for row in self.rows("wild/ordinary/test")[::2]],
        }
        with Matcher() as matcher:
            for row in rows:
                matcher.fakes.put(row.post.id, Claim(row.post.id, row.post.text))
            matcher.fakes.finish()

            for name, posts in kinds.items():
                found = matcher.matches(matcher.fakes, matcher.read([*map(Item, posts)]))
                held = [any(one.stance != "denies" for one in own) for own in found]
                print(f"fakes, {name} ({len(posts):,}): held {np.mean(held):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []])
    parser.add_argument("--mistakes", type=argparse.FileType("w"), help="write each wrong answer here")
    arguments = parser.parse_args()
    trial = Trial(arguments.data, arguments.mistakes)
    for part in arguments.parts or PARTS:
        getattr(trial, part)()


if __name__ == "__main__":
    main()
