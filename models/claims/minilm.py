"""The two MiniLMs in torch, with LoRA. Both map packed rows, [rows, tokens], to an output for each token."""

from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForSequenceClassification

from veristream.models.bundle import Weights
from veristream.models.claims.tokens import ENCODER, RANKER, Base
from veristream.models.hub import quiet_loading, reaching
from veristream.models.tensors import restore

RANK = 16
FIRST_POSITION = 2  # of the ranker, as in every RoBERTa


def apart(positions: Tensor) -> Tensor:
    """[rows, 1, tokens, tokens]: what to add to attention, so that no sentence sees another in its row."""
    sentence = (positions == 0).long().cumsum(1)
    return (sentence[:, None, :, None] != sentence[:, None, None, :]) * -1e4


def _with_lora(kind: Any, base: Base, **options: Any) -> Any:
    quiet_loading()
    with reaching(base.name):
        model = kind.from_pretrained(
            base.name,
            revision=base.revision,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            **options,
        )
    lora = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=["query", "key", "value", "dense"])
    return inject_adapter_in_model(lora, model)


def merged(network: nn.Module, adapter: Weights) -> nn.Module:
    """For serving: the adapter is added into the base weights."""
    restore(network, adapter)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    return network.requires_grad_(False).eval()


class SentenceEncoder(nn.Module):
    """A text's vector is the sum of its tokens' outputs."""

    def __init__(self, base: Base = ENCODER) -> None:
        super().__init__()
        self.model = _with_lora(AutoModel, base, add_pooling_layer=False)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        return _states(self.model, ids, positions, 0)


class Ranker(nn.Module):
    """Reads a passage with a claim. Its output at their first token is the log-odds that they match."""

    def __init__(self, base: Base = RANKER) -> None:
        super().__init__()
        self.model = _with_lora(AutoModelForSequenceClassification, base)
        self.model.classifier.out_proj.requires_grad_(True)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        head, x = self.model.classifier, _states(self.model.roberta, ids, positions, FIRST_POSITION)
        logits: Tensor = head.out_proj(head.dense(x).tanh()).float() * (positions == 0)[..., None]
        return logits


def _states(model: Any, ids: Tensor, positions: Tensor, first: int) -> Tensor:
    mask = apart(positions)
    x: Tensor = model.embeddings(ids, torch.zeros_like(ids), positions + first)
    for layer in model.encoder.layer:
        x = layer(x, mask)
    return x
