"""Training `clip-lora`: LoRA on the queries and values of both towers, under one linear layer."""

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor, nn
from torch.nn import functional

from veristream.models.batches import TextLayout, image_batch
from veristream.models.bundle import EncoderSpec, Lora
from veristream.models.clip_lora import LinearHead
from veristream.models.embeddings import Embeddings
from veristream.models.encoder import QUERY_AND_VALUE, DualEncoder
from veristream.models.engines.choice import open_engine
from veristream.models.engines.plain import PlainEngine
from veristream.models.pairs import Reading
from veristream.models.tensors import Hardware, restore, stored
from veristream.training.examples import Example, hold_out
from veristream.training.features import pairs_of, stored_embeddings, with_ranges
from veristream.training.fitting.familiarity import fit_familiar
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.fitting.recipe import Fitted, Recipe

EPOCHS = 2
BATCH = 8  # the paper's
LEARNING_RATE = 3e-4
HEAD_GAIN = 3.0  # the linear layer starts from nothing, so it learns this much faster
HIDDEN = 0.08  # how often each of the picture and the text is left out, so that either alone can be scored
FAMILIAR_ROWS = 300

Step = list[tuple[Reading, bool]]


def specify(base: EncoderSpec, rank: int) -> EncoderSpec:
    lora = Lora(rank=rank, alpha=2 * rank, targets=QUERY_AND_VALUE)
    return base.model_copy(update={"projected": False, "lora": lora})


class ClipLora(nn.Module):
    """The paper's algorithm 1. Each step sees one picture and one window of a post."""

    def __init__(self, spec: EncoderSpec, hardware: Hardware) -> None:
        super().__init__()
        self.encoder = DualEncoder(spec)
        embeddings = Embeddings(spec, {}, PlainEngine(self.encoder, hardware))
        self.windows, self.widths = embeddings.windows, embeddings.widths
        self.fc = nn.Linear(sum(self.widths), 1)
        nn.init.zeros_(self.fc.weight)
        self._layout: TextLayout = embeddings.layout
        self._hardware = hardware

    def forward(self, readings: list[Reading]) -> Tensor:
        pictures, texts = {}, {}
        for row, reading in enumerate(readings):
            shown, windows = reading.sample.pictures, reading.windows
            draw, pick = torch.rand(2).tolist() if self.training else (0.5, 0.0)
            if shown and not (windows and draw < HIDDEN):
                pictures[row] = shown[int(pick * len(shown))]
            if windows and not (shown and draw > 1 - HIDDEN):
                texts[row] = self.windows.tokens(windows[int(pick * len(windows))])
        image, text = (self.fc.weight.new_zeros(len(readings), width) for width in self.widths)
        if pictures:
            pixels = self._hardware.tensors(image_batch(list(pictures.values())).inputs)
            image[list(pictures)] = self.encoder.image(*pixels)
        rows, tokens = list(texts), list(texts.values())
        for group in self._layout.groups(tokens):
            ids = self._hardware.tensors(self._layout.batch([tokens[index] for index in group]).inputs)
            text[[rows[index] for index in group]] = self.encoder.text(*ids)
        logits: Tensor = HEAD_GAIN * self.fc(torch.cat([image, text], 1))[:, 0].float()
        return logits


def fit(examples: list[Example], spec: EncoderSpec, recipe: Recipe) -> Fitted:
    hardware = Hardware.choose()
    torch.manual_seed(recipe.seed)
    network = ClipLora(spec, hardware)
    if start := recipe.start:
        restore(network.encoder, start.weights("encoder"))
        restore(network.fc, {name: value / HEAD_GAIN for name, value in start.weights("head").items()})
    taught, held = hold_out(examples, recipe.split, recipe.seed)
    lessons, checks = (
        [(Reading.of(one.sample, network.windows, None, body=False), one.fake) for one in some]
        for some in (taught, held)
    )

    def loss(step: Step) -> Tensor:
        logits = network([reading for reading, _ in step])
        return functional.binary_cross_entropy_with_logits(
            logits, logits.new_tensor([fake for _, fake in step])
        )

    losses = Loop(
        network,
        hardware,
        batches=lambda random: shuffled(lessons, BATCH, random),
        loss=loss,
        validate=lambda: sum(loss(step).item() * len(step) for step in chunked(checks, BATCH)) / len(checks),
        epochs=recipe.epochs or EPOCHS,
        learning_rate=LEARNING_RATE,
        seed=recipe.seed,
        checkpoint=recipe.checkpoint(examples),
    ).run()

    head = {name: HEAD_GAIN * value.astype(np.float32) for name, value in stored(network.fc).items()}
    adapter = with_ranges(spec, stored(network.encoder), [one.sample for one in taught])
    embeddings = stored_embeddings(spec, adapter, open_engine(spec, adapter, recipe.engine))
    known = lessons[:: -(-len(lessons) // FAMILIAR_ROWS)]
    pairs = pairs_of(embeddings, [reading for reading, _ in checks + known], recipe.network_start)
    logits = pairs.pool(LinearHead(head).judge(pairs).logits)[0][: len(held)]
    familiar = fit_familiar(
        pairs, np.arange(len(pairs.readings)) < len(held), embeddings.meaning(pairs.text), recipe.seed
    )
    parts = {"encoder": adapter, "head": head, "familiar": familiar}
    return Fitted(
        spec, {}, parts, held, logits, {"validation_loss": list(losses), "engine": embeddings.engine.name}
    )
