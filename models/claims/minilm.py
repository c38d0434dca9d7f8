"""The sentence encoder in torch, for training and export."""

from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import AutoModel

from veristream.models.bundle import Weights
from veristream.models.claims.tokens import ENCODER, Base
from veristream.models.hub import quiet_loading, reaching
from veristream.models.tensors import restore

RANK = 16


class SentenceEncoder(nn.Module):
    """MiniLM with LoRA. A text's vector is the sum of its tokens' outputs."""

    def __init__(self, base: Base = ENCODER) -> None:
        super().__init__()
        quiet_loading()
        with reaching(base.name):
            self.model: Any = AutoModel.from_pretrained(
                base.name,
                revision=base.revision,
                add_pooling_layer=False,
                hidden_dropout_prob=0,
                attention_probs_dropout_prob=0,
            )
        lora = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=["query", "key", "value", "dense"])
        inject_adapter_in_model(lora, self.model)

    @classmethod
    def merged(cls, adapter: Weights, base: Base) -> "SentenceEncoder":
        encoder = cls(base)
        restore(encoder, adapter)
        for name, layer in list(encoder.named_modules()):
            if isinstance(layer, LoraLayer):
                layer.merge()
                encoder.set_submodule(name, layer.get_base_layer())
        return encoder.eval()

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """[rows, tokens] -> [rows, tokens, 384]. See `packed`."""
        sentence = (positions == 0).long().cumsum(1)
        apart = (sentence[:, None, :, None] != sentence[:, None, None, :]) * -1e4
        x: Tensor = self.model.embeddings(ids, torch.zeros_like(ids), positions)
        for layer in self.model.encoder.layer:
            x = layer(x, apart)
        return x
