"""A copy of a bundle with a new policy."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from veristream.errors import InputError
from veristream.models.bundle import Bundle
from veristream.models.classifier import Classifier
from veristream.training.calibration import Budgets, from_labels, from_traffic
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
    rest = reader.samples(reader.rows(files, "optional" if labelled else "ignored"), classifier.picture)
    logits, fake, seen = [], [], 0
    while batch := list(islice(rest, classifier.batch_size)):
        batch = [(row, sample) for row, sample in batch if row.label or not labelled]
        fresh = [(row, sample) for row, sample in batch if bundle.trained_on.isdisjoint(row_hashes(sample))]
        seen += len(batch) - len(fresh)
        if fresh:
            logits += [score.logit for score in classifier.scorer.score([sample for _, sample in fresh])]
            fake += [row.label == "fake" for row, _ in fresh]
    if seen:
        say(f"Leaving out {seen:,} rows that the model was trained on")
    if not isinstance(target, Budgets):
        policy = from_traffic(np.array(logits), bundle.manifest.policy, target)
    elif shortage := target.shortage(np.array(fake, bool)):
        raise InputError(
            f"{shortage}. Label more, widen --flag-budget, or use --review-share, which needs no labels"
        )
    else:
        policy = from_labels(np.array(logits), np.array(fake), target)
    manifest = bundle.manifest.model_copy(
        update={"policy": policy, "metrics": {}}
    )  # they were the old policy's
    return Bundle.write(out, manifest, {part: bundle.weights(part) for part in bundle.parts})
