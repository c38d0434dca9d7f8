"""From labelled files to a bundle.

train(Reader(), [Path("labels.csv")], Path("my-model"))
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from veristream.errors import InputError, SettingsError
from veristream.models.bundle import (
    FORMAT,
    SHIPPED,
    Bundle,
    EncoderSpec,
    Manifest,
    Weights,
    pack_hashes,
    prefixed,
)
from veristream.models.hashes import post_hash
from veristream.models.hub import DEFAULT_BACKBONE
from veristream.models.thresholds import Thresholds
from veristream.training.examples import Example, hashes, labels, load_examples, require_both_classes
from veristream.training.features import with_ranges
from veristream.training.fitting.recipe import Fitted, Recipe
from veristream.training.fitting.thresholds import Budgets, from_labels
from veristream.training.loaders import Reader, row_hashes
from veristream.training.metrics import measure
from veristream.training.progress import say


@dataclass(frozen=True)
class Encoder:
    """An encoder to build on, and the hashes of the rows whose labels it has seen."""

    spec: EncoderSpec
    adapter: Weights
    seen: frozenset[str] = frozenset()

    @classmethod
    def of(cls, bundle: Bundle) -> Encoder:
        assert bundle.manifest.encoder
        return cls(bundle.manifest.encoder, bundle.weights("encoder"), bundle.hashes("encoder"))


def train(
    reader: Reader,
    files: Sequence[Path],
    out: Path,
    recipe: Recipe | None = None,
    budgets: Budgets | None = None,
    *,
    ordinary: Sequence[Path] = (),
    encoder: Encoder | None = None,
) -> Bundle:
    """`encoder` replaces the one that the recipe names."""
    recipe = recipe or Recipe()
    check_out(out)
    if ordinary and recipe.arch != "fusion":
        raise SettingsError("only fusion learns from --ordinary")
    encoder = encoder or choose_encoder(recipe)
    examples = load_examples(reader, files, image_size(encoder), recipe.reposts)
    harmless = load_examples(reader, ordinary, image_size(encoder), recipe.reposts, "ordinary")
    return train_on(examples, harmless, encoder, out, recipe, budgets or Budgets())


def check_out(out: Path) -> None:
    """Fail before the work, not after it."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"cannot write a bundle to {out}: {error.strerror}") from None


def choose_encoder(recipe: Recipe) -> Encoder | None:
    start = recipe.start
    if start and start.manifest.arch != recipe.arch:
        raise SettingsError(
            f"{recipe.start_from} is a {start.manifest.arch} model, so {recipe.arch} cannot start from it"
        )
    if recipe.backbone and (start or recipe.arch == "efnd"):
        raise SettingsError("--backbone goes with neither --start-from nor efnd")
    if recipe.arch == "efnd":
        return None
    if start or (recipe.arch == "fusion" and not recipe.backbone):
        return Encoder.of(start or Bundle.open(SHIPPED / "default"))
    from veristream.models.encoder import describe
    from veristream.training.fitting.clip_lora import specify

    base = describe(recipe.backbone or DEFAULT_BACKBONE)
    return Encoder(specify(base, recipe.rank) if recipe.arch == "clip-lora" else base, {})


def image_size(encoder: Encoder | None) -> int:
    if encoder:
        return encoder.spec.image_size
    from veristream.models.efnd.network import IMAGE_SIZE

    return IMAGE_SIZE


def train_on(
    examples: list[Example],
    ordinary: list[Example],
    encoder: Encoder | None,
    out: Path,
    recipe: Recipe,
    budgets: Budgets | None,
) -> Bundle:
    """Only a correction can do without budgets."""
    if labels(ordinary).any():
        raise InputError("ordinary posts must be labelled real, or not at all")
    seen, start = encoder.seen if encoder else frozenset(), recipe.start
    fresh = [one for one in examples if seen.isdisjoint(row_hashes(one.sample))]
    if len(fresh) < len(examples):
        say(f"Leaving out {len(examples) - len(fresh):,} rows whose labels the encoder has already learned")
    require_both_classes(fresh)
    before = start.hashes("head") if start else frozenset()
    if budgets and (again := len(before & hashes(fresh))):
        say(f"{recipe.start_from} was trained on {again:,} of these rows, so validation will look too good")

    fitted = _fit(fresh, ordinary, encoder, recipe, budgets)
    fake = labels(fitted.validation)
    if budgets and (shortage := budgets.shortage(fake)):
        say(f"Validation has {shortage}. Expect rough thresholds, or no flags: `calibrate` refits them.")
    thresholds = fitted.thresholds or from_labels(
        fitted.logits, fake, budgets or Budgets(), float(labels(fresh).mean())
    )
    counts = Counter((one.source, one.fake) for one in fresh + ordinary)
    rows: dict[str, JsonValue] = {
        name: {"fake": counts[name, True], "real": counts[name, False]} for name, _ in counts
    }
    manifest = Manifest(
        format_version=FORMAT if recipe.arch == "fusion" else 1,
        name=out.resolve().name,
        arch=recipe.arch,
        encoder=fitted.encoder,
        head=fitted.head,
        network_start=recipe.network_start,
        policy=thresholds,
        training={"rows": rows, "seed": recipe.seed, "split": recipe.split, **fitted.notes}
        | ({"started_from": start.id.model_dump()} if start else {}),
        metrics={"validation": _validation(fitted, thresholds)},
    )
    learned = {"head": pack_hashes(before | hashes(fresh + ordinary)), "encoder": pack_hashes(seen)}
    posts = {post_hash(one.sample.post) for one in fresh + ordinary}
    learned["posts"] = pack_hashes(posts | (start.hashes("posts") if start else frozenset()))
    if start and recipe.arch != "fusion":
        fitted.parts["familiar"] |= prefixed("start", start.weights("familiar"))
    return Bundle.write(out, manifest, fitted.parts | {"rows": learned})


def _fit(
    examples: list[Example],
    ordinary: list[Example],
    encoder: Encoder | None,
    recipe: Recipe,
    budgets: Budgets | None,
) -> Fitted:
    if encoder is None:
        from veristream.training.fitting import efnd

        return efnd.fit(examples, recipe)
    if recipe.arch == "clip-lora":
        from veristream.training.fitting import clip_lora

        return clip_lora.fit(examples, encoder.spec, recipe)
    from veristream.training.fitting import correction, fusion

    if start := recipe.start:
        return correction.fit(examples, ordinary, start, recipe, budgets)
    adapter = encoder.adapter or with_ranges(encoder.spec, {}, [one.sample for one in examples])
    return fusion.fit(examples, ordinary, encoder.spec, adapter, recipe, budgets or Budgets())


def _validation(fitted: Fitted, thresholds: Thresholds) -> dict[str, JsonValue]:
    """The main figures over all the validation rows, and for each file."""
    fake, scores = (
        labels(fitted.validation),
        np.array([thresholds.probability(logit) for logit in fitted.logits]),
    )
    sources = np.array([one.source for one in fitted.validation])
    subsets = {"all": np.ones(len(fake), bool)}
    if len(set(sources)) > 1:
        subsets |= {str(source): sources == source for source in dict.fromkeys(sources)}
    results: dict[str, JsonValue] = {}
    for name, rows in subsets.items():
        figures = measure(fake[rows], scores[rows], thresholds, resamples=0)
        figures |= {
            "flag_recall": figures["flag"]["recall"],
            "flag_false_positives": figures["flag"]["false_positive_rate"],
        }
        keys = ("rows", "accuracy", "roc_auc", "calibration_error", "flag_recall", "flag_false_positives")
        results[name] = {key: figures[key] and round(figures[key], 4) for key in keys}
    return results
