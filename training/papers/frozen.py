"""The CLIP-LoRA paper's experiments on frozen encoders: linear probes, and the hybrid of its algorithm 2."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn import functional

from veristream.events import digest
from veristream.models.batches import Floats
from veristream.models.bundle import NETWORK_START
from veristream.models.embeddings import Embeddings
from veristream.models.encoder import describe
from veristream.models.engines.choice import open_engine
from veristream.models.hub import reaching
from veristream.models.pairs import Mask, Reading
from veristream.models.samples import Sample
from veristream.models.tensors import Hardware
from veristream.training.features import FeatureStore, pairs_of, stored_embeddings
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.progress import progress

RESNET, DISTILBERT = "microsoft/resnet-50", "distilbert/distilbert-base-uncased"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@cache
def frozen(backbone: str) -> Embeddings:
    spec = describe(backbone)
    # SigLIP has no projection, so one cache of features serves the probes, distilling and full-size fusion.
    spec = spec.model_copy(update={"projected": spec.family == "siglip"})
    return stored_embeddings(spec, {}, open_engine(spec, {}, "plain"))


def pooled(backbone: str, samples: Sequence[Sample]) -> dict[str, Floats]:
    """Each sample's first picture and first window, as each probe reads them."""
    embeddings = frozen(backbone)
    pairs = pairs_of(
        embeddings, [Reading.of(one, embeddings.windows, None, body=False) for one in samples], NETWORK_START
    )
    image, text = pairs.image[pairs.starts[:-1]], pairs.text[pairs.starts[:-1]]
    return {"text": text, "image": image, "both": np.hstack([image, text])}


def probe(x: Floats, fake: Mask, held: Mask, test: Floats) -> Floats:
    """Algorithm 1 with the encoder frozen. The held-out rows choose the penalty."""

    def fit(c: float, rows: Mask) -> Any:
        return make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / c, tol=1e-3)).fit(
            x[rows], fake[rows]
        )

    best = min(
        (3e-4, 1e-3, 3e-3, 1e-2),
        key=lambda c: log_loss(fake[held], fit(c, ~held).predict_proba(x[held]), labels=[0, 1]),
    )
    scores: Floats = fit(best, np.ones_like(held)).predict_proba(test)[:, 1]
    return scores


class Hybrid(nn.Module):
    """Algorithm 2: the dual encoder to 768 numbers, ResNet and DistilBERT to 384 each, then one layer."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Linear(*sizes) for sizes in zip(widths, (768, 384, 384), strict=True)
        )
        self.output = nn.Linear(1536, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        joined = torch.cat([branch(x) for branch, x in zip(self.branches, features, strict=True)], 1)
        logits: Tensor = self.output(joined)[:, 0].float()
        return logits


def hybrid(features: Sequence[Floats], fake: Mask, held: Mask) -> Floats:
    """`features` has the training rows, then the test rows, whose scores are returned."""
    hardware = Hardware.choose("reference")
    torch.manual_seed(0)
    network = Hybrid([x.shape[1] for x in features])
    tensors = hardware.tensors(StandardScaler().fit(x[: len(fake)]).transform(x) for x in features)
    targets = torch.tensor(fake).float()

    def loss(rows: list[int]) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network([x[rows] for x in tensors]), targets[rows])

    Loop(
        network,
        hardware,
        batches=lambda random: shuffled(np.flatnonzero(~held).tolist(), 8, random),
        loss=loss,
        validate=lambda: loss(np.flatnonzero(held).tolist()).item(),
        epochs=50,
        learning_rate=2e-5,
    ).run()
    scores: Floats = network([x[len(fake) :] for x in tensors]).sigmoid().detach().numpy()
    return scores


def side_features(samples: Sequence[Sample]) -> list[Floats]:
    """ResNet-50's pooled last maps and DistilBERT's first token. A missing picture is black."""
    from transformers import AutoModel, AutoTokenizer

    hardware = Hardware.choose()
    with reaching(RESNET):
        resnet = AutoModel.from_pretrained(RESNET, use_safetensors=True).to(hardware.device)
    with reaching(DISTILBERT):
        bert = AutoModel.from_pretrained(DISTILBERT, use_safetensors=True).to(hardware.device)
        tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)

    def see(some: list[Sample]) -> Any:
        pixels: Any = np.stack(
            [one.pictures[0].pixels if one.pictures else np.zeros((224, 224, 3)) for one in some]
        )
        [scaled] = hardware.tensors([((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32)])
        return resnet(scaled.permute(0, 3, 1, 2)).pooler_output.flatten(1)

    def read(some: list[Sample]) -> Any:
        tokens = tokenizer(
            [one.post.text for one in some], padding=True, truncation=True, return_tensors="pt"
        )
        return bert(**tokens.to(hardware.device)).last_hidden_state[:, 0]

    def encode(name: str, run: Callable[[list[Sample]], Any]) -> Floats:
        store = FeatureStore(digest(name, hardware.name))
        keys = [digest(one.post.text, [picture.key for picture in one.pictures]) for one in samples]
        steps = list(
            chunked(
                [(key, one) for key, one in zip(keys, samples, strict=True) if store.get(key) is None], 16
            )
        )
        for step in progress(steps, name, len(steps)):
            with torch.inference_mode(), hardware.autocast():
                vectors = run([one for _, one in step]).float().cpu().numpy()
            store.update({key: vector for (key, _), vector in zip(step, vectors, strict=True)})
        return np.array([store.get(key) for key in keys])

    return [encode(RESNET, see), encode(DISTILBERT, read)]
