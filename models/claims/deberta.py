"""DeBERTa (He et al., 2021) for pairs of texts, with weights trained on natural language inference.

transformers' own class needs `torch.jit.script`, which torch has dropped. This one also computes the
positions' keys and queries once, where that one does it for every pair.
"""

import math

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import gelu

from veristream.models.claims.minilm import apart
from veristream.models.claims.tokens import PAIR_TOKENS, Base
from veristream.models.hub import WEIGHTS, base_file, reaching

LAYERS, HEADS, HEAD_WIDTH = 12, 12, 64
EXACT, BUCKETS, FARTHEST = 128, 256, 511  # distances past EXACT share buckets, on a log scale
SCALE = (3 * HEAD_WIDTH) ** -0.5


class Checkpoint:
    def __init__(self, base: Base) -> None:
        with reaching(base.name):
            self._tensors = load_file(base_file(base.name, base.revision, WEIGHTS))

    def tensor(self, name: str) -> Tensor:
        return self._tensors.pop(name).float()

    def linear(self, name: str) -> nn.Linear:
        layer = nn.Linear(1, 1, device="meta")
        self._fill(layer, name)
        return layer

    def norm(self, name: str) -> nn.LayerNorm:
        layer = nn.LayerNorm(HEADS * HEAD_WIDTH, 1e-7)
        self._fill(layer, f"{name}.LayerNorm")
        return layer

    def _fill(self, layer: nn.Module, name: str) -> None:
        for part in ("weight", "bias"):
            setattr(layer, part, nn.Parameter(self.tensor(f"{name}.{part}"), requires_grad=False))


def by_head(x: Tensor, tokens: int) -> Tensor:
    """[rows * tokens, width] -> [rows, heads, tokens, head width]"""
    return x.reshape(-1, tokens, HEADS, HEAD_WIDTH).transpose(1, 2)


class Layer(nn.Module):
    def __init__(self, saved: Checkpoint, name: str, distances: Tensor) -> None:
        super().__init__()
        self.query, self.key, self.value = (
            saved.linear(f"{name}.attention.self.{part}_proj") for part in ("query", "key", "value")
        )
        self.mix = saved.linear(f"{name}.attention.output.dense")
        self.mix_norm = saved.norm(f"{name}.attention.output")
        self.widen = saved.linear(f"{name}.intermediate.dense")
        self.narrow = saved.linear(f"{name}.output.dense")
        self.norm = saved.norm(f"{name}.output")
        # A row for each distance: picking columns would take a seventh of the network's time.
        self.distance_keys = nn.Buffer(by_head(self.key(distances), len(distances)).contiguous())
        self.distance_queries = nn.Buffer(by_head(self.query(distances), len(distances)).contiguous())

    def forward(self, x: Tensor, near: Tensor, distance: Tensor, mask: Tensor) -> Tensor:
        """Equation 4: content to content, content to position, and position to content."""
        q, k, v = (by_head(part(x), mask.shape[3]) for part in (self.query, self.key, self.value))
        scores = q @ k.mT + (q @ self.distance_keys.index_select(2, near).mT).gather(3, distance)
        scores = scores + (k @ self.distance_queries.index_select(2, near).mT).gather(3, distance.mT).mT
        attended = ((scores * SCALE + mask).softmax(3) @ v).transpose(1, 2).reshape(x.shape)
        x = self.mix_norm(x + self.mix(attended))
        output: Tensor = self.norm(x + self.narrow(gelu(self.widen(x))))
        return output


class Entailment(nn.Module):
    def __init__(self, base: Base) -> None:
        super().__init__()
        saved = Checkpoint(base)
        self.words: nn.Module = nn.Embedding.from_pretrained(
            saved.tensor("deberta.embeddings.word_embeddings.weight")
        )
        self.norm = saved.norm("deberta.embeddings")
        buckets = saved.norm("deberta.encoder")(saved.tensor("deberta.encoder.rel_embeddings.weight"))
        distances = buckets[[BUCKETS + _bucket(number) for number in range(1 - PAIR_TOKENS, PAIR_TOKENS)]]
        self.layers = nn.ModuleList(
            Layer(saved, f"deberta.encoder.layer.{number}", distances) for number in range(LAYERS)
        )
        self.pool, self.classify = saved.linear("pooler.dense"), saved.linear("classifier")

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """At a pair's first token: the logits of entailed, neutral and contradicted, and their 768 inputs."""
        (rows, tokens), mask = ids.shape, apart(positions)
        places = torch.arange(tokens, device=ids.device)
        near = torch.arange(2 * tokens - 1, device=ids.device) + (PAIR_TOKENS - tokens)  # those that occur
        distance = (places[:, None] - places + (tokens - 1)).expand(rows, HEADS, -1, -1)
        x = self.norm(self.words(ids)).flatten(0, 1)
        for layer in self.layers:
            x = layer(x, near, distance, mask)
        pooled = gelu(self.pool(x))
        outputs = torch.cat([self.classify(pooled), pooled], 1).float().reshape(rows, tokens, -1)
        return outputs * (positions == 0)[..., None]


def _bucket(distance: int) -> int:
    if abs(distance) <= EXACT:
        return distance
    far = math.log(abs(distance) / EXACT) / math.log(FARTHEST / EXACT) * (EXACT - 1)
    return int(math.copysign(math.ceil(far) + EXACT, distance))
