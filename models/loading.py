"""From a bundle to a warm scorer."""

from concurrent.futures import ThreadPoolExecutor
from typing import cast

from pydantic import ValidationError

from veristream.errors import BundleError, SettingsError
from veristream.events import Post
from veristream.models.bundle import Bundle
from veristream.models.clip_lora import LinearHead
from veristream.models.embeddings import Embeddings
from veristream.models.engines.choice import ENGINES, open_engine
from veristream.models.fusion.bars import Bars
from veristream.models.fusion.correction import Corrected
from veristream.models.fusion.coverage import Coverage, languages
from veristream.models.fusion.head import FusionHead
from veristream.models.fusion.scorer import FusionScorer
from veristream.models.heads import HeadScorer
from veristream.models.meanings import open_meanings
from veristream.models.samples import Sample, Scorer


def load_scorer(model: str, engine: str, *, warm: bool) -> tuple[Bundle, Scorer, int]:
    """Return the bundle, its scorer, and the batch size that keeps the engine busy."""
    if engine not in ENGINES:
        raise SettingsError(f"unknown engine {engine!r}: choose from {', '.join(ENGINES)}")
    bundle = Bundle.open(model)
    try:
        scorer, batch_size = _scorer(bundle, engine, warm)
        scorer.score([Sample(Post(id="warm-up", text="This is only to warm up", body="warm up " * 50))])
    except KeyError as error:
        raise BundleError(f"the bundle {model} lacks {error}") from None
    except ValidationError as error:
        raise BundleError(f"the bundle {model} has damaged {error.title.lower()} in its manifest") from None
    return bundle, scorer, batch_size


def open_base(bundle: Bundle, engine: str) -> tuple[Scorer, Embeddings]:
    """A bundle with a dual encoder, without any correction."""
    with ThreadPoolExecutor(1) as aside:
        if "meaning" in bundle.parts:
            aside.submit(languages)  # most of a second, spent outside the interpreter's lock
        return _base(bundle, engine)


def _base(bundle: Bundle, engine: str) -> tuple[Scorer, Embeddings]:
    manifest, weights, familiar = bundle.manifest, bundle.weights("head"), bundle.weights("familiar")
    assert manifest.encoder
    adapter, settings, start = bundle.weights("encoder"), manifest.head, manifest.network_start
    embeddings = Embeddings(manifest.encoder, adapter, open_engine(manifest.encoder, adapter, engine))
    if manifest.arch != "fusion":
        return HeadScorer(embeddings, LinearHead(weights), familiar, start), embeddings
    head = FusionHead(weights, cast(list[str], settings.get("kinds")))
    if "coverage" not in settings:  # trained in format 1
        return HeadScorer(embeddings, head, familiar, start), embeddings
    coverage, bars = Coverage.model_validate(settings["coverage"]), Bars.model_validate(settings["bars"])
    meanings = open_meanings(settings, bundle.weights("meaning"), engine)
    return FusionScorer(embeddings, meanings, head, familiar, coverage, bars, start), embeddings


def _scorer(bundle: Bundle, engine: str, warm: bool) -> tuple[Scorer, int]:
    manifest = bundle.manifest
    if manifest.encoder is None:
        from veristream.models.efnd.scorer import EfndScorer

        efnd = EfndScorer(manifest, bundle.weights("head"), bundle.weights("familiar"), engine)
        return efnd, efnd.engine.batch_size
    scorer, embeddings = open_base(bundle, engine)
    if warm:
        _ = embeddings.widths  # loads and runs both towers
    if "correction" in bundle.parts:
        coverage = Coverage.model_validate(manifest.head["correction"])
        shared = isinstance(scorer, FusionScorer) and scorer.meanings
        meanings = shared or open_meanings(manifest.head, bundle.weights("meaning"), engine)
        scorer = Corrected(scorer, embeddings, meanings, bundle.weights("correction"), coverage)
    return scorer, embeddings.engine.batch_size
