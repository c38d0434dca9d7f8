"""A copy of a bundle with new thresholds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from veristream.errors import InputError
from veristream.models.bundle import CALIBRATED_FROM, Bundle
from veristream.models.classifier import Classifier
from veristream.training.fitting.thresholds import Budgets, from_labels, from_traffic
from veristream.training.loaders import Reader, row_hashes
from veristream.training.progress import say
from veristream.training.train import check_out


def calibrate(
    reader: Reader,
    files: Sequence[Path],
    model: str,
    out: Path,
    target: Budgets | float,
    engine: str = "auto",
) -> Bundle:
    """`target` is the budgets for labelled rows, or the share of unlabelled traffic to review."""
    bundle = Bundle.open(model)
    check_out(out)
    labelled = isinstance(target, Budgets)
    classifier = Classifier.load(model, engine=engine)
    rows = (
        row for row in reader.rows(files, "optional" if labelled else "ignored") if row.label or not labelled
    )
    logits, fake, seen, abstained = [], [], 0, 0
    for row, item, _ in reader.verdicts(rows, classifier):
        if not bundle.trained_on.isdisjoint(row_hashes(item)):
            seen += 1
        elif item.score and item.score.abstained:
            abstained += 1
        elif item.score:
            logits.append(item.score.logit)
            fake.append(row.label == "fake")
    if seen:
        say(f"Leaving out {seen:,} rows that the model was trained on")
    if abstained:
        say(
            f"Leaving out {abstained:,} rows on which the model abstains: `learn` can teach it their language"
        )
    if not isinstance(target, Budgets):
        thresholds = from_traffic(np.array(logits), bundle.manifest.policy, target)
    elif shortage := target.shortage(np.array(fake, bool)):
        raise InputError(
            f"{shortage}. Label more, widen --flag-budget, or use --review-share, which needs no labels"
        )
    else:
        thresholds = from_labels(np.array(logits), np.array(fake), target)
    training = bundle.manifest.training | {CALIBRATED_FROM: bundle.id.model_dump()}
    # The metrics were measured at the old thresholds.
    changes = {"name": out.resolve().name, "policy": thresholds, "training": training, "metrics": {}}
    manifest = bundle.manifest.model_copy(update=changes)
    return Bundle.write(out, manifest, {part: bundle.weights(part) for part in bundle.parts})
