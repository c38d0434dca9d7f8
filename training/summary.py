"""An evaluation's figures in words, for the terminal and the report."""

from collections.abc import Mapping
from itertools import starmap
from typing import Any

from veristream.terminal import printable, table

Figures = Mapping[str, Any]

IDS_SHOWN = 20
_NAMES = {
    "accuracy": "Accuracy",
    "majority_baseline": "Majority baseline",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "macro_f1": "Macro F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "calibration_error": "Calibration error",
}
_MATCH_NAMES = {
    "map_at_5": "MAP@5",
    "first_right": "First citation is right",
    "cites_any": "Cite any fact-check",
    "held": "Held for one",
    "flagged": "Flagged for one",
}


def headline(figures: Figures) -> str:
    rows, fake = figures["rows"], figures["fake_rows"]
    return (
        f"{rows:,} rows ({fake:,} fake, {rows - fake:,} real) in {figures['groups']:,} groups, "
        f"scored by {' and '.join(figures['models'])}"
    )


def in_short(figures: Figures) -> list[str]:
    """What the decisions did, in sentences, and where the thresholds are."""
    flag, held, thresholds = figures["flag"], figures["review"], figures["thresholds"]
    lines = []
    if figures["fake_rows"]:
        lines.append(f"It held {held['recall']:.1%} of the fakes, and flagged {flag['recall']:.1%}.")
    if figures["fake_rows"] < figures["rows"]:
        lines.append(
            f"It wrongly held {held['false_positive_rate']:.1%} of the real posts, "
            f"and wrongly flagged {flag['false_positive_rate']:.1%}."
        )
    if (precision := held["expected_precision"]) is not None:
        share = figures["prevalence"]
        load = share * held["recall"] + (1 - share) * held["false_positive_rate"]
        lines.append(
            f"Where {share * 100:g}% of posts are false, it would hold {1000 * load:,.0f} in 1,000, "
            f"and {precision:.0%} of those would be false."
        )
    review, flagged = (
        "at no score" if thresholds[name] > 1 else f"from a score of {thresholds[name]:.3f}"
        for name in ("review", "flag")
    )
    return [*lines, f"A post is held for review {review}, and flagged {flagged}."]


def slice_tables(figures: Figures) -> dict[str, list[list[str]]]:
    columns = {
        "Fakes held": "review.recall",
        "Fakes flagged": "flag.recall",
        "Wrongly held": "review.false_positive_rate",
        "Wrongly flagged": "flag.false_positive_rate",
        "Accuracy": "accuracy",
        "ROC AUC": "roc_auc",
    }

    def row(value: str, part: Figures) -> list[str]:
        counts = f"{part['fake_rows']:,}", f"{part['rows'] - part['fake_rows']:,}"
        return [printable(value), *counts, *(_cell(part, key) for key in columns.values())]

    return {
        column: [[printable(column), "Fake", "Real", *columns], *starmap(row, slices.items())]
        for column, slices in figures.get("by", {}).items()
    }


def metric_table(figures: Figures) -> list[list[str]]:
    return [["Metric", "Value", "95% interval"]] + [
        [name, _number(figures[key]), _interval(figures, key)] for key, name in _NAMES.items()
    ]


def decision_table(figures: Figures) -> list[list[str]]:
    levels = {
        "flag": "flag",
        "review": "flag or review",
        "at_threshold": f"score >= {figures['threshold']:.3f}",
    }
    columns = {
        "recall": "Fakes held",
        "false_positive_rate": "Real posts wrongly held",
        "expected_precision": f"Precision at {figures['prevalence'] * 100:g}% fakes",
    }
    return [["Decision", *columns.values()]] + [
        [name, *(_cell(figures, f"{level}.{key}") for key in columns)] for level, name in levels.items()
    ]


def notes(figures: Figures) -> list[str]:
    """What else a reader needs in order to trust the figures."""
    seen = figures["seen_in_training"]
    fate = "kept, which flatters the figures" if figures["seen_kept"] else "left out"
    lines = [
        f"Rows seen in training: {seen:,}" + (f", {fate}." if seen else "."),
        f"Rows unlike anything in training: {figures['unfamiliar']:.1%}.",
        f"Rows on which the model abstained: {figures['abstained']:.1%}.",
    ]
    if figures["flag"]["false_positive_rate"] == 0:
        lines.append("No real post was flagged: the precision to expect of `flag` needs more real rows.")
    if figures["unscored"]:
        lines.append(f"Rows that got no score, left out: {figures['unscored']:,}.")
    if degraded := figures["degraded"]:
        lines.append(f"Degraded: {', '.join(f'{code} {rows:,}' for code, rows in degraded.items())}.")
    if "sent" in figures:
        latency = ", ".join(f"{name} {value:,.0f} ms" for name, value in figures["latency_ms"].items())
        lines.append(
            f"Answered {figures['answered']:,} of {figures['sent']:,} posts in {figures['seconds']:.1f} s: "
            f"{figures['posts_per_second']:,.1f} posts/s. Latency: {latency}."
        )
        lines += _listing("No answer", figures["unanswered"])
        lines += _listing(
            "Dead letters", [f"{one['id']} ({one['reason']})" for one in figures["dead_letters"]]
        )
    return [*lines, *figures.get("warnings", ())]


def match_lines(figures: Figures) -> list[str]:
    rows = [["Posts", "Count", *_MATCH_NAMES.values()]]
    for kind, name in (("listed", "that repeat a listed claim"), ("others", "that do not")):
        if part := figures.get(kind):
            cells = (
                f"{part[key]:.4f} ({_interval(part, key)})" if key in part else "" for key in _MATCH_NAMES
            )
            rows.append([name, f"{part['rows']:,}", *cells])
    lines = table(list(zip(*rows, strict=True))).splitlines()
    if absent := figures["not_on_the_list"]:
        lines.append(f"Rows whose fact-checks are not on the list, left out: {absent:,}.")
    for column, slices in figures.get("by", {}).items():
        for value, part in slices.items():
            lines += ["", f"{column}: {value}", *match_lines(part)]
    return lines


def as_lines(figures: Figures) -> list[str]:
    matching = match_lines(figures["matches"]) if "matches" in figures else []
    if "rows" not in figures:
        return matching
    tables = [decision_table(figures), metric_table(figures), *slice_tables(figures).values()]
    lines = [line for rows in tables for line in ("", *table(rows).splitlines())]
    return [
        headline(figures),
        *in_short(figures),
        *lines,
        "",
        *notes(figures),
        *(matching and ["", *matching]),
    ]


def _listing(title: str, items: list[str]) -> list[str]:
    more = f" and {len(items) - IDS_SHOWN:,} more (--json lists all)" if len(items) > IDS_SHOWN else ""
    return [f"{title}: {', '.join(items[:IDS_SHOWN])}{more}."] if items else []


def _cell(figures: Figures, key: str) -> str:
    """A figure with its interval."""
    level, _, name = key.rpartition(".")
    interval = _interval(figures, key)
    return _number((figures[level] if level else figures)[name]) + (f" ({interval})" if interval else "")


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _interval(figures: Figures, key: str) -> str:
    ends = figures["intervals"][key]
    return f"{ends[0]:.3f}-{ends[1]:.3f}" if ends else ""
