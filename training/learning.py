"""Learning from moderators: correct a model on most of their labels, and compare the two on the rest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from veristream.errors import InputError, SettingsError
from veristream.events import digest
from veristream.models.bundle import Bundle
from veristream.models.classifier import Classifier
from veristream.models.pairs import Mask
from veristream.terminal import table
from veristream.training.evaluation import scored
from veristream.training.examples import FEWEST, Example, groups, labels, load_examples
from veristream.training.fitting.recipe import Recipe
from veristream.training.loaders import Reader, row_hashes
from veristream.training.metrics import Scores, paired_bootstrap
from veristream.training.train import Encoder, check_out, train_on

HELD_OUT = 4  # one group in so many
_NAMES = {
    "roc_auc": "ROC AUC",
    "fakes_held": "Fakes held",
    "fakes_flagged": "Fakes flagged",
    "wrongly_held": "Real posts wrongly held",
    "wrongly_flagged": "Real posts wrongly flagged",
}


def learn(
    reader: Reader,
    files: Sequence[Path],
    out: Path,
    model: str = "default",
    engine: str = "auto",
    ordinary: Sequence[Path] = (),
) -> dict[str, Any]:
    """Write the corrected model to `out`, and return the comparison as JSON values."""
    start = Bundle.open(model)
    if start.manifest.arch != "fusion":
        raise SettingsError(f"{model} is a {start.manifest.arch} model: use train --start-from for it")
    if out.resolve() == start.folder.resolve():
        raise SettingsError(
            f"{out} is the model to improve on: choose a new folder, in case the result is worse"
        )
    check_out(out)
    encoder = Encoder.of(start)
    examples = load_examples(reader, files, encoder.spec.image_size, Recipe.reposts)
    held = _held_out(examples, start.trained_on)
    fake = labels(examples)
    if np.bincount(fake[held], minlength=2).min() < FEWEST:
        raise InputError(
            f"too few labels: of {fake.sum():,} fake and {(~fake).sum():,} real ones, fewer than {FEWEST} "
            f"of a class can be held out for the comparison. Bring about {10 * FEWEST} new ones of each"
        )
    everyday = load_examples(reader, ordinary, encoder.spec.image_size, Recipe.reposts, "ordinary")
    recipe = Recipe(
        start_from=model, split="group", engine=engine, network_start=start.manifest.network_start
    )
    train_on(list(compress(examples, ~held)), everyday, encoder, out, recipe, None)
    tested = list(compress(examples, held))
    return {"trained_rows": int((~held).sum())} | _compare(tested, model, str(out), engine)


def as_lines(result: dict[str, Any]) -> list[str]:
    rows = [
        [name, one["before"], one["after"], f"{one['mean']:+.3f} ({one['low']:+.3f} to {one['high']:+.3f})"]
        for key, name in _NAMES.items()
        for one in [result["figures"][key]]
    ]
    words = {
        "better": "The new model is better: it ranks fakes above real posts more often.",
        "worse": "The new model is worse. Keep the one that you have.",
        "unclear": "These labels cannot tell the two models apart. Label more before you switch.",
    }
    return [
        f"Learned from {result['trained_rows']:,} rows, and compared on {result['held_out_rows']:,} others.",
        "",
        table([["", "Before", "After", "Change (95% interval)"], *rows]),
        "",
        words[result["outcome"]],
    ]


def _held_out(examples: list[Example], seen: frozenset[str]) -> Mask:
    """Groups that the start has not seen. Their content decides, so they stay held out as labels grow."""
    if not examples:
        return np.zeros(0, bool)
    members, group = defaultdict[int, set[str]](set), groups(examples).tolist()
    for number, one in zip(group, examples, strict=True):
        members[number] |= row_hashes(one.sample)
    held = {
        number
        for number, own in members.items()
        if seen.isdisjoint(own) and int(digest(min(own)), 16) % HELD_OUT == 0
    }
    return np.isin(group, list(held))


def _compare(examples: list[Example], old: str, new: str, engine: str) -> dict[str, Any]:
    fake, group = labels(examples), groups(examples)

    def answers(model: str) -> dict[str, tuple[Mask, Any, str]]:
        """For each figure: the positive rows, the model's answers, and the metric."""
        pairs = scored(((one, one.sample) for one in examples), Classifier.load(model, engine=engine))
        verdicts = [verdict for _, verdict in pairs]
        held, flagged = (
            [one.decision != "allow" for one in verdicts],
            [one.decision == "flag" for one in verdicts],
        )
        each: list[tuple[Mask, Any, str]] = [(fake, [one.score for one in verdicts], "roc_auc")]
        each += [(rows, called, "recall") for rows in (fake, ~fake) for called in (held, flagged)]
        return dict(zip(_NAMES, each, strict=True))

    figures, before = {}, answers(old)
    for name, (rows, after, metric) in answers(new).items():
        sides = {"before": before[name][1], "after": after}
        figures[name] = {
            side: Scores(rows, values, 0.5).figures(np.ones(len(rows)))[metric]
            for side, values in sides.items()
        } | asdict(paired_bootstrap(rows, after, sides["before"], group, metric=metric))
    ranking = figures["roc_auc"]
    outcome = "better" if ranking["low"] > 0 else "worse" if ranking["high"] < 0 else "unclear"
    return {"held_out_rows": len(examples), "outcome": outcome, "figures": figures}
