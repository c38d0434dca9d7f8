"""Fewer tokens for an image tower's later layers, by merging those that are alike (Bolya et al., 2023)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

TOKEN_MERGES = "token_merges"  # among an encoder's weights


def schedule(layers: int, tokens: int) -> list[int]:
    """A seventh of the tokens before each layer of the later half, but for the last.

    That saves a fifth of the work. Saving a third costs up to 0.8 points of ROC AUC on validation.
    """
    counts = [0] * layers
    for layer in range(layers // 2, layers - 1):
        counts[layer] = min(-(-tokens // 7), tokens // 2)
        tokens -= counts[layer]
    return counts


class _Output(NamedTuple):
    last_hidden_state: Tensor


class MergingEncoder(nn.Module):
    """Stands in for SigLIP's encoder. `counts` says how many tokens are merged away before each layer."""

    def __init__(self, layers: nn.ModuleList, counts: Sequence[int]) -> None:
        super().__init__()
        self.layers, self._counts = layers, counts

    def forward(self, inputs_embeds: Tensor, **_: Any) -> _Output:
        x, bias = inputs_embeds, None
        # [batch, tokens, patches]: 1 where a token stands for a patch
        members = torch.eye(x.shape[1], device=x.device).expand(x.shape[0], -1, -1)
        for layer, count in zip(self.layers, self._counts, strict=True):
            if count:
                with torch.autocast(x.device.type, enabled=False):
                    x, members = _merged(x.float(), members, count)
                bias = members.sum(-1).log()[:, None, None]  # a token weighs as much as its patches
            x = layer(x, bias)
        return _Output(members.transpose(1, 2) @ x)


def _merged(x: Tensor, members: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each even token finds its nearest odd one, and the `count` closest join theirs."""
    plain = functional.layer_norm(x, x.shape[-1:])
    likeness, partner = (plain[:, ::2] @ plain[:, 1::2].transpose(1, 2)).max(-1)
    rank, odd = likeness.argsort(-1, descending=True).argsort(-1), x.shape[1] // 2
    slots = torch.arange(x.shape[1] - count, device=x.device)[:, None]
    evens = (torch.where(rank < count, partner, odd + rank - count)[:, None] == slots).float()
    odds = (torch.arange(odd, device=x.device) == slots).float()

    def summed(rows: Tensor) -> Tensor:
        return evens @ rows[:, ::2] + odds @ rows[:, 1::2]

    joined = summed(members)
    return summed(x * members.sum(-1, keepdim=True)) / joined.sum(-1, keepdim=True), joined
