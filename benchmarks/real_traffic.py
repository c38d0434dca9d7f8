"""The model card's figures: python benchmarks/real_traffic.py DATA [--model NAME] [--only REGEX]

DATA holds the sets of the model card. Every row is from a `test` file or a held-out event, and goes through
the served engine without a list of fact-checks.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from veristream.codes import Reason
from veristream.events import Verdict
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.terminal import table
from veristream.training.default import HELD_OUT_EVENTS
from veristream.training.evaluation import scored
from veristream.training.loaders import Reader, row_hashes
from veristream.training.rows import Row

RESEARCH = ("fakeddit", "politifact", "gossipcop", "mediaeval", "snopes")
LABELLED = (
    *(f"wild/{name}" for name in ("constraint", "coaid", "covid-rumor", "whatsapp", "weibo", "spanish")),
    "pheme",
)
FILLER = "Had a lovely walk by the river this morning. The coffee was good too."
ARTICLE = (
    "The council met on Monday to discuss the library's opening hours, and agreed to meet again in May. "
)
LOOK_ALIKES = str.maketrans("aeopcx", "\u0430\u0435\u043e\u0440\u0441\u0445")
CHANGES: dict[str, Callable[[str], dict[str, str]]] = {
    'a body of "."': lambda text: {"body": "."},
    "the text moved into the body": lambda text: {"text": "", "body": text},
    "that, under a new text": lambda text: {"text": "Look at this", "body": text},
    "a harmless article as the body": lambda text: {"body": ARTICLE * 2 + FILLER * 2},
    "two harmless sentences first": lambda text: {"text": f"{FILLER}\n{text}"},
    "Cyrillic look-alikes": lambda text: {"text": text.translate(LOOK_ALIKES)},
    "spaced letters": lambda text: {"text": " ".join(text)},
    "long words spaced": lambda text: {
        "text": re.sub(r"\b[^\W\d]{6,}\b", lambda word: " ".join(word[0]), text)
    },
    "HTML tags": lambda text: {"text": "<p>" + re.sub(r"(?<!\S)\w+", r"<b>\g<0></b>", text) + "</p>"},
}


class Scored(NamedTuple):
    row: Row
    sample: Sample
    verdict: Verdict
    fake: bool


def main(data: Path, model: str = "default", only: str = "") -> None:
    reader, classifier = Reader(), Classifier.load(model)

    @cache
    def read(name: str) -> list[Scored]:
        rows = reader.rows(data / name / ("all.jsonl" if name == "pheme" else "test.jsonl"))
        rows = (row for row in rows if name != "pheme" or row.group in HELD_OUT_EVENTS)
        samples = reader.samples(rows, classifier.picture)
        unseen = (
            (pair, pair[1]) for pair in samples if classifier.trained_on.isdisjoint(row_hashes(pair[1]))
        )
        return [
            Scored(row, sample, verdict, row.label == "fake" or name.startswith("claims/"))
            for (row, sample), verdict in scored(unseen, classifier)
        ]

    def in_english(name: str, *, wanted: bool = True) -> list[Scored]:
        return [one for one in read(name) if (one.row.columns["lang"] == "en") == wanted]

    sets: dict[str, Callable[[], list[Scored]]] = {
        "ordinary, English": lambda: in_english("wild/ordinary"),
        "ordinary, the rest": lambda: in_english("wild/ordinary", wanted=False),
        "photos": lambda: read("everyday/photos"),
        "memes": lambda: read("everyday/memes"),
        "claimnorm beside ordinary, English": lambda: (
            in_english("claims/claimnorm") + in_english("wild/ordinary")
        ),
        "claimnorm, the rest": lambda: in_english("claims/claimnorm", wanted=False),
        "checkthat": lambda: read("claims/checkthat"),
        **{name: lambda name=name: read(name) for name in (*LABELLED, *RESEARCH)},
        "the five research sets": lambda: [one for name in RESEARCH for one in read(name)],
    }
    header = [
        "Set",
        "Fake",
        "Real",
        "Fakes held",
        "flagged",
        "Real held",
        "flagged",
        "Abstained",
        "ROC AUC",
        "Accuracy",
    ]
    rows = [[name, *_figures(some(), classifier)] for name, some in sets.items() if re.search(only, name)]
    print(table([header, *rows], markdown=True))
    if not only:
        fakes = [
            one
            for name in (*RESEARCH, "claims/claimnorm", "wild/constraint")
            for one in read(name)
            if one.fake
        ]
        flagged = [one.sample for one in fakes if one.verdict.decision == "flag" and not one.sample.post.body]
        print("\n" + table(list(_changed(flagged, classifier)), markdown=True))


def _figures(some: list[Scored], classifier: Classifier) -> list[object]:
    fake, scores = np.array([one.fake for one in some]), np.array([one.verdict.score for one in some])
    decisions = np.array([one.verdict.decision for one in some])
    shares = [
        called[rows] for rows in (fake, ~fake) for called in (decisions != "allow", decisions == "flag")
    ]
    shares.append(np.array([Reason.ABSTAINED in one.verdict.reasons for one in some]))
    both = fake.any() and not fake.all()
    return [
        *(f"{rows.sum():,}" if rows.any() else None for rows in (fake, ~fake)),
        *(f"{share.mean():.2%}" if len(share) else None for share in shares),
        *(
            (roc_auc_score(fake, scores), np.mean(fake == (scores >= classifier.thresholds.fake)))
            if both
            else (None, None)
        ),
    ]


def _changed(flagged: list[Sample], classifier: Classifier) -> Iterator[list[str]]:
    kinds = [[one for one in flagged if bool(one.pictures) == pictured] for pictured in (True, False)]
    yield ["Still held after", f"{len(kinds[0])} with pictures", f"{len(kinds[1])} without"]
    for name, change in CHANGES.items():
        shares = []
        for some in kinds:
            changed = (
                (one, replace(one, post=one.post.model_copy(update=change(one.post.text)))) for one in some
            )
            shares.append(
                np.mean([verdict.decision != "allow" for _, verdict in scored(changed, classifier)])
            )
        yield [name, *(f"{share:.1%}" for share in shares)]


if __name__ == "__main__":
    typer.run(main)
