"""Turns the networks into int8 ONNX graphs. Weights take 7 bits, as in `engines/quantise.py`."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from veristream.models.bundle import Weights
from veristream.models.claims.deberta import Entailment
from veristream.models.claims.minilm import Ranker, SentenceEncoder, merged
from veristream.models.claims.tokens import Base, vocabulary
from veristream.models.engines.prepared import prepare
from veristream.models.engines.quantise import Int4Embedding, rounded_rows

op = torch.onnx.ops.symbolic


class CallScaled(nn.Module):
    """One scale for all of a call's tokens, which is fastest. A call never holds two posts."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        rounded, scale = rounded_rows(layer.weight.data)
        self.weight, self.scale = nn.Buffer(rounded.T.to(torch.int8).contiguous()), nn.Buffer(scale)
        self.bias = nn.Buffer(layer.bias.data)

    def forward(self, x: Tensor) -> Tensor:
        return self._product("DynamicQuantizeMatMul", x, self.weight, self.scale, None, self.bias)

    def _product(self, name: str, x: Tensor, *inputs: Tensor | None) -> Tensor:
        shape = (*x.shape[:-1], len(self.scale))
        return op(f"com.microsoft::{name}", (x, *inputs), dtype=torch.float32, shape=shape, version=1)


class TokenScaled(CallScaled):
    """A range for each token. With one for all, a few huge tokens leave DeBERTa's answers to chance."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self.one, self.sums = nn.Buffer(torch.tensor(1.0)), nn.Buffer(self.weight.sum(0) * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        low = x.amin(-1, keepdim=True)
        step = (x.amax(-1, keepdim=True) - low) / 255 + 1e-8
        low = (low / step).round() * step  # so that 0, which most of GELU's outputs are, stays exact
        rounded = op("QuantizeLinear", ((x - low) / step, self.one), dtype=torch.uint8, shape=x.shape)
        product = self._product("MatMulIntegerToFloat", rounded, self.weight, self.one, self.scale)
        return product * step + torch.addmm(self.bias, low, self.sums[None])


def in_torch(role: str, base: Base, adapter: Weights) -> nn.Module:
    if role == "entailment":
        return Entailment(base)
    return merged(SentenceEncoder(base) if role == "encoder" else Ranker(base), adapter)


def export(what: str, adapter: Weights, folder: Path) -> None:
    """Write graph.onnx and vocabulary.model."""
    role, *fields = json.loads(what)
    network = in_torch(role, base := Base(*fields), adapter)
    linear = TokenScaled if role == "entailment" else CallScaled
    for place, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and "layer" in place:
            network.set_submodule(place, linear(layer))
        elif isinstance(layer, nn.Embedding) and "word" in place:
            network.set_submodule(place, Int4Embedding(layer.weight.data))
    torch.onnx.export(
        network.eval(),
        (torch.arange(8)[None], torch.arange(8)[None]),
        folder / "graph.onnx",
        dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}] * 2,
        opset_version=20,
        verbose=False,
    )
    (folder / "vocabulary.model").write_bytes(vocabulary(base))


if __name__ == "__main__":
    prepare(export)
