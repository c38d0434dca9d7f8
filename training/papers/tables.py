"""The runs' results as Markdown tables, beside the figures that the papers give."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from veristream.terminal import table
from veristream.training.metrics import measure, paired_bootstrap
from veristream.training.papers.runs import ABLATIONS, PROBES, RANKS, Result, Runs

MODELS = ("default", "fusion", "fusion-full", "clip-lora-r16", "efnd", *(f"probe-{one}" for one in PROBES))
CLAIMED = {
    "probe-text/fakeddit": "accuracy .761",
    "probe-image/fakeddit": "accuracy .745",
    "probe-both/fakeddit": "accuracy .814",
    "clip-lora-r16/fakeddit": "accuracy .83, F1 .860",
    "hybrid/fakeddit": "no gain over the probe",
    "transfer-text/snopes": "accuracy .714",
    "transfer-image/snopes": "accuracy .438",
    "transfer-both/snopes": "accuracy .536",
    "efnd-folds/politifact": "accuracy .990, F1 .989",
    "efnd-folds/gossipcop": "accuracy .988, F1 .975",
    "efnd/politifact": "top-1 .751",
    "efnd-image/politifact": "top-1 .594",
    "efnd-text/politifact": "top-1 .467",
    "efnd-credibility-text/politifact": "top-1 .598",
    "efnd-similarity-text/politifact": "top-1 .663",
    "efnd-credibility-image/politifact": "top-1 .749",
}
CLIP_LORA = (
    *(f"{kind}-{one}/fakeddit" for kind in ("probe", "align") for one in PROBES),
    "hybrid/fakeddit",
    "clip-lora-r16/fakeddit",
    *(f"short-lora-r{rank}/fakeddit" for rank in RANKS),
    *(f"transfer-{one}/snopes" for one in PROBES),
)
EFND = (
    "efnd-folds/politifact",
    "efnd-folds/gossipcop",
    "efnd/politifact",
    *(f"efnd-{a}/politifact" for a in ABLATIONS),
)


def tables(runs: Runs) -> str:
    """A run that has not finished is left out."""
    parts = {
        "Accuracy on test (Snopes: ROC AUC)": _overview(runs),
        "Ours less each paper's model, with 95% intervals by group": _differences(runs),
        "The CLIP-LoRA paper": _beside(runs, CLIP_LORA),
        "The EFND paper": _beside(runs, EFND),
    }
    return "\n\n".join(f"### {title}\n\n{text}" for title, text in parts.items())


def _metric(name: str) -> str:
    return "roc_auc" if name == "snopes" else "accuracy"  # three in four of its rows are fake


def _figures(result: Result, resamples: int = 0) -> dict[str, Any]:
    return measure(
        result.fake,
        result.scores,
        result.policy,
        result.groups,
        resamples=resamples,
    )


def _overview(runs: Runs) -> str:
    rows = []
    for model in MODELS:
        results = [runs.result(f"{model}/{name}") for name in runs.sets]
        cells: list[Any] = [
            one and _figures(one)[_metric(name)] for name, one in zip(runs.sets, results, strict=True)
        ]
        accuracies = [
            cell for name, cell in zip(runs.sets, cells, strict=True) if _metric(name) == "accuracy"
        ]
        rows.append([model, *cells, None if None in accuracies or not accuracies else np.mean(accuracies)])
    return _table(["Model", *runs.sets, "Mean accuracy"], rows)


def _differences(runs: Runs) -> str:
    def cell(own: str, model: str, name: str) -> str | None:
        ours, theirs = runs.result(f"{own}/{name}"), runs.result(f"{model}/{name}")
        if not (ours and theirs):
            return None
        thresholds = ours.policy.fake, theirs.policy.fake
        gap = paired_bootstrap(
            ours.fake, ours.scores, theirs.scores, ours.groups, thresholds=thresholds, metric=_metric(name)
        )
        return f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"

    pairs = product(("default", "fusion-full"), ("clip-lora-r16", "efnd"))
    rows = [[" less ".join(pair), *(cell(*pair, name) for name in runs.sets)] for pair in pairs]
    return _table(["Models", *runs.sets], rows)


def _beside(runs: Runs, names: Iterable[str]) -> str:
    rows = []
    for name in names:
        if result := runs.result(name):
            figures = _figures(result, 1000)
            interval = " to ".join(f"{end:.3f}" for end in figures["intervals"]["accuracy"] or ())
            rows.append(
                [name, figures["accuracy"], interval, figures["f1"], figures["roc_auc"], CLAIMED.get(name)]
            )
    return _table(["Run", "Accuracy", "95% interval", "F1", "ROC AUC", "The paper"], rows)


def _table(header: list[str], rows: list[list[Any]]) -> str:
    return table([header, *rows], markdown=True)
