"""From a bundle to a warm scorer."""

from typing import cast

from veristream.errors import BundleError, SettingsError
from veristream.events import Post
from veristream.models.bundle import Bundle
from veristream.models.clip_lora import LinearHead
from veristream.models.embeddings import Embeddings
from veristream.models.engines.choice import ENGINES, open_engine
from veristream.models.fusion import FusionHead
from veristream.models.heads import Head, HeadScorer
from veristream.models.samples import Sample, Scorer


def load_scorer(model: str, engine: str) -> tuple[Bundle, Scorer, int]:
    """Return the bundle, its warm scorer, and the batch size that keeps the engine busy."""
    if engine not in ENGINES:
        raise SettingsError(f"unknown engine {engine!r}: choose from {', '.join(ENGINES)}")
    bundle = Bundle.open(model)
    try:
        scorer, batch_size = _scorer(bundle, engine)
        scorer.score([Sample(Post(id="warm-up", text="warm up", body="warm up"))])
    except KeyError as error:
        raise BundleError(f"the bundle {model} lacks {error}") from None
    return bundle, scorer, batch_size


def _scorer(bundle: Bundle, engine: str) -> tuple[Scorer, int]:
    manifest, weights, familiar = bundle.manifest, bundle.weights("head"), bundle.weights("familiar")
    if manifest.encoder is None:
        from veristream.models.efnd.scorer import EfndScorer

        efnd = EfndScorer(manifest, weights, familiar, engine)
        return efnd, efnd.engine.batch_size
    kinds = cast(list[str], manifest.head.get("kinds"))
    head: Head = FusionHead(weights, kinds) if manifest.arch == "fusion" else LinearHead(weights)
    adapter = bundle.weights("encoder")
    embeddings = Embeddings(manifest.encoder, adapter, open_engine(manifest.encoder, adapter, engine))
    return HeadScorer(embeddings, head, familiar, manifest.network_start), embeddings.engine.batch_size
