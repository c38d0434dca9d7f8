"""The real networks with random weights, and made-up posts, for a machine that cannot download them."""

import io

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertModel,
    SiglipConfig,
    SiglipModel,
    XLMRobertaConfig,
    XLMRobertaForSequenceClassification,
)

from veristream.models.bundle import Bundle
from veristream.models.claims.minilm import Ranker
from veristream.models.claims.models import shipped_encoder
from veristream.models.claims.networks import Blueprint
from veristream.models.claims.tokens import ENCODER, ENTAILMENT, RANKER
from veristream.models.fusion.coverage import BANDS, languages
from veristream.models.meanings import SETTING
from veristream.models.tensors import stored

WORDS = [f"w{number}" for number in range(5000)]
MINILM = {"vocab_size": 250_037, "hidden_size": 384, "intermediate_size": 1536}


def sentence_networks(folder):
    """The matcher's three, by role."""
    encoder, ranker, entailment = (
        base._replace(name=str(folder / name), revision="random")
        for name, base in (("encoder", ENCODER), ("ranker", RANKER), ("entailment", ENTAILMENT))
    )
    BertModel(BertConfig(**MINILM), add_pooling_layer=False).save_pretrained(encoder.name)
    config = XLMRobertaConfig(**MINILM, num_labels=1, initializer_range=0.05)
    XLMRobertaForSequenceClassification(config).save_pretrained(ranker.name)
    (folder / "entailment").mkdir()
    save_file(dict(_deberta()), folder / "entailment" / "model.safetensors")
    pieces = [(one, -1.0) for one in ("<s>", "<pad>", "</s>", "<unk>", *(f"\u2581{word}" for word in WORDS))]
    for base in (encoder, ranker, entailment):
        Tokenizer(models.Unigram(pieces, 3)).save(f"{base.name}/tokenizer.json")
    found = [
        Blueprint("encoder", encoder, shipped_encoder()),
        Blueprint("ranker", ranker, stored(Ranker(ranker))),
        Blueprint("entailment", entailment, {}),
    ]
    return {one.role: one for one in found}


def _deberta():
    """By hand, since transformers' own class does not import on every torch."""
    linears = {"pooler.dense": (768, 768), "classifier": (3, 768)}
    norms = ["deberta.embeddings", "deberta.encoder"]
    for layer in (f"deberta.encoder.layer.{number}" for number in range(12)):
        square = ("self.query_proj", "self.key_proj", "self.value_proj", "output.dense")
        linears |= {f"{layer}.attention.{part}": (768, 768) for part in square}
        linears |= {f"{layer}.intermediate.dense": (3072, 768), f"{layer}.output.dense": (768, 3072)}
        norms += [f"{layer}.attention.output", f"{layer}.output"]
    yield "deberta.embeddings.word_embeddings.weight", torch.randn(251_000, 768)
    yield "deberta.encoder.rel_embeddings.weight", torch.randn(512, 768)
    for name, shape in linears.items():
        yield from ((f"{name}.weight", 0.02 * torch.randn(shape)), (f"{name}.bias", torch.zeros(shape[0])))
    for name in norms:
        yield from (
            (f"{name}.LayerNorm.weight", torch.ones(768)),
            (f"{name}.LayerNorm.bias", torch.zeros(768)),
        )


def default_bundle(folder, encoder):
    """The default bundle on base models of the same shape."""
    SiglipModel(SiglipConfig()).save_pretrained(folder / "base")
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "base" / "tokenizer.json"))
    default = Bundle.open("default")
    spec = default.manifest.encoder.model_copy(update={"base": str(folder / "base"), "revision": None})
    # The made-up words are of no language, and a post that the model abstains on would cost nothing.
    cells = [f"{language} {band}" for language in (*languages().labels, "und") for band in BANDS]
    head = default.manifest.head | {"coverage": {"cells": cells}, SETTING: encoder.base._asdict()}
    manifest = default.manifest.model_copy(update={"encoder": spec, "head": head})
    return Bundle.write(folder / "model", manifest, {part: default.weights(part) for part in default.parts})


def texts(count, seed):
    """Of about 20 tokens each."""
    random = np.random.default_rng(seed)
    lengths = random.integers(10, 30, count)
    return [" ".join(WORDS[number] for number in random.integers(len(WORDS), size=size)) for size in lengths]


def made_up(count, seed):
    """Distinct 800-pixel JPEGs of 85 kB, each with a distinct text."""
    random, pictures = np.random.default_rng(seed), []
    for _ in range(16):
        out = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8)).resize((800, 600)).save(out, "JPEG")
        pictures.append(out.getvalue())
    return [(pictures[n % 16] + f"{seed} {n}".encode(), text) for n, text in enumerate(texts(count, seed))]
