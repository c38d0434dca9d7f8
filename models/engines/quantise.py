"""Turns an encoder into two int8 ONNX graphs.

No scale depends on a batch: each is either fixed, from ranges that training measured, or one token's own.
Weights take 7 bits, since processors without VNNI overflow on 8; all processors then run the same graph.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from veristream.models.batches import Batch, TextLayout
from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.encoder import DualEncoder
from veristream.models.engines.plain import PlainEngine
from veristream.models.engines.prepared import prepare
from veristream.models.hub import TOKENIZER, load_tokenizer
from veristream.models.tensors import Hardware
from veristream.models.text import Windows

WEIGHT_STEPS = 63
SMOOTHING = 0.5  # the share of an input channel's range that moves into the weights (SmoothQuant)
HEADROOM = 1.15  # over the widest input that training saw
GELU_ZERO = 32  # of 255 steps, those below zero: GELU's least value is -0.17
GELU_PEAK = 1.2  # the least range of a token at which those steps reach that value
MEASURED = ("self_attn.q_proj", "self_attn.out_proj", "mlp.fc1", "mlp.fc2")
GROUP = 64  # numbers of a 4-bit table that share a scale
INT4_WORDS = "range.int4_words"  # marks a 4-bit vocabulary. A bundle without it keeps 8, and its scores


def measure_ranges(encoder: DualEncoder, batches: Sequence[Batch]) -> Weights:
    """Return the least, mean and greatest value of each channel that enters a layer's matrices."""
    seen: dict[str, list[Tensor]] = {}

    def watch(name: str) -> Callable[[nn.Module, tuple[Tensor]], None]:
        def record(_: nn.Module, inputs: tuple[Tensor]) -> None:
            x = inputs[0].float().flatten(0, -2)
            seen.setdefault(name, []).append(torch.stack([x.amin(0), x.mean(0), x.amax(0)]))

        return record

    for name, layer in encoder.named_modules():
        if ".layers." in name and name.endswith(MEASURED):
            layer.register_forward_pre_hook(watch(name))
    PlainEngine(encoder, Hardware.choose()).run(batches)
    ranges: Weights = {INT4_WORDS: np.ones(1, np.uint8)}
    for name, parts in seen.items():
        low, mean, high = torch.stack(parts, 1)
        ranges[f"range.{name}"] = torch.stack([low.amin(0), mean.mean(0), high.amax(0)]).half().cpu().numpy()
    return ranges


def rounded_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return a matrix in whole steps, and each row's step."""
    scale = weight.abs().amax(1).clamp(min=1e-8) / WEIGHT_STEPS
    return (weight / scale[:, None]).round(), scale


class Int8Linear(nn.Module):
    """With `step`, inputs are rounded to that fixed step. Without it, a token is scaled by its own peak."""

    weight: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, mean: Tensor, step: float | None) -> None:
        super().__init__()
        rounded, scale = rounded_rows(weight)
        self.register_buffer("weight", rounded.T.to(torch.int8).contiguous())
        self.register_buffer("scale", scale)
        self.register_buffer(
            "bias", bias + (weight - rounded * scale[:, None]) @ mean
        )  # the mean error, undone
        self.fixed = step is not None
        self.step = nn.Buffer(torch.tensor(step or 1 / (255 - GELU_ZERO)))
        self.zero = nn.Buffer(torch.tensor(128 if self.fixed else GELU_ZERO, dtype=torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        if self.fixed:
            return self._product(x, self.bias)
        peak = x.amax(-1, keepdim=True).clamp(min=GELU_PEAK)
        return self._product(x * peak.reciprocal(), None) * peak + self.bias

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        op = torch.onnx.ops.symbolic
        rounded = op("QuantizeLinear", (x, self.step, self.zero), dtype=torch.uint8, shape=x.shape)
        return op(
            "com.microsoft::MatMulIntegerToFloat",
            (rounded, self.weight, self.step, self.scale, self.zero, None, bias),
            dtype=torch.float32,
            shape=(*x.shape[:-1], len(self.scale)),
            version=1,
        )


class Int8Embedding(nn.Module):
    """SigLIP 2's vocabulary is twice the size of both towers."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        scale = torch.maximum(table.amax(1), -table.amin(1)).clamp(min=1e-8)[:, None] / 127
        self.scale = nn.Buffer(scale)
        self.table = nn.Buffer((table / scale).round_().to(torch.int8))

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.table).float() * nn.functional.embedding(ids, self.scale)


class Int4Embedding(nn.Module):
    """Two numbers in a byte, which adds less error than the int8 layers do.

    The rows of `exact` are kept whole. SigLIP needs that for its padding, whose error would fill every text.
    """

    def __init__(self, table: Tensor, exact: Iterable[int] = ()) -> None:
        super().__init__()
        self.exact = sorted(exact)
        self.rows = nn.Buffer(table[self.exact])
        self.group = math.gcd(GROUP, table.shape[1])
        groups = table.reshape(len(table), -1, self.group)
        low, high = groups.aminmax(dim=-1)
        scale = (torch.where(high > -low, high, low) / -8).half()  # the peak gets the one step without a twin
        steps = (groups / scale[..., None]).nan_to_num_().round_().clamp_(-8, 7).add_(8).to(torch.uint8)
        first, second = steps.flatten(1).chunk(2, 1)
        self.scale, self.table = nn.Buffer(scale), nn.Buffer(first * 16 + second)

    def forward(self, ids: Tensor) -> Tensor:
        both = nn.functional.embedding(ids, self.table).float()
        first = (both / 16).floor()
        steps = torch.cat([first, both - 16 * first], -1).unflatten(-1, (-1, self.group)) - 8
        found: Tensor = (steps * nn.functional.embedding(ids, self.scale).float()[..., None]).flatten(-2)
        for token, row in zip(self.exact, self.rows, strict=True):
            found = torch.where(ids[..., None] == token, row, found)
        return found


def _smooth(source: Any, readers: list[Any], measured: Tensor) -> tuple[Tensor, float]:
    """Centre and even out the channels that `source` feeds to `readers`, leaving the product as it was.

    Return the new channels' means and the step that covers them.
    """
    low, mean, high = measured
    centre, reach = (high + low) / 2, ((high - low) / 2).clamp(min=1e-3)
    columns = torch.cat([reader.weight for reader in readers]).abs().amax(0).clamp(min=1e-4)
    factor = reach**SMOOTHING / columns ** (1 - SMOOTHING)
    source.weight /= factor if source.weight.ndim == 1 else factor[:, None]
    source.bias.sub_(centre).div_(factor)
    for reader in readers:
        reader.bias += reader.weight @ centre
        reader.weight *= factor
    return (mean - centre) / factor, HEADROOM * float((reach / factor).max()) / 127


def _quantise(layer: Any, ranges: dict[str, Tensor]) -> None:
    attention, mlp = layer.self_attn, layer.mlp
    feeds = [
        (attention.v_proj, ["self_attn.out_proj"]),  # attention averages values, so a shift passes through
        (layer.layer_norm1, ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        (layer.layer_norm2, ["mlp.fc1"]),
    ]
    for source, names in feeds:
        readers = [layer.get_submodule(name) for name in names]
        mean, step = _smooth(source, readers, ranges[names[0]])
        for name, reader in zip(names, readers, strict=True):
            layer.set_submodule(name, Int8Linear(reader.weight.data, reader.bias.data, mean, step))
    # A few tokens here are hundreds of times larger than the rest, so no fixed step serves.
    mlp.fc2 = Int8Linear(mlp.fc2.weight.data, mlp.fc2.bias.data, ranges["mlp.fc2"][1], None)


def export(spec: EncoderSpec, weights: Weights, folder: Path) -> None:
    """Write image.onnx, text.onnx and the tokenizer."""
    encoder = DualEncoder.merged(spec, weights)
    for name, layer in list(encoder.named_modules()):
        if hasattr(layer, "self_attn"):
            _quantise(
                layer, {part: torch.tensor(weights[f"range.{name}.{part}"]).float() for part in MEASURED}
            )
    tokens = encoder.text.model.embeddings
    table = tokens.token_embedding.weight.data
    tokenizer = load_tokenizer(spec)
    tokenizer.save(str(folder / TOKENIZER), pretty=False)
    marks = {spec.pad_id, *Windows(tokenizer).tokens("")}
    tokens.token_embedding = Int4Embedding(table, marks) if INT4_WORDS in weights else Int8Embedding(table)

    free = torch.export.Dim.DYNAMIC
    pixels = np.zeros((2, spec.image_size, spec.image_size, 3), np.uint8)
    text = TextLayout(spec, weights).batch([(1, 2, 3)] * 2)
    ids = {0: free} if spec.family == "siglip" else {0: free, 1: free}
    for batch, shapes in (Batch("image", (pixels,)), [{0: free}]), (text, [ids, {0: free, 1: free}]):
        torch.onnx.export(
            encoder.get_submodule(batch.tower).eval(),
            tuple(torch.from_numpy(array) for array in batch.inputs),
            folder / f"{batch.tower}.onnx",
            dynamic_shapes=shapes[: len(batch.inputs)],
            opset_version=20,
            verbose=False,
        )


if __name__ == "__main__":
    prepare(lambda spec, weights, folder: export(EncoderSpec.model_validate_json(spec), weights, folder))
