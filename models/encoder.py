"""A CLIP, SigLIP or ALIGN checkpoint as two towers, with LoRA through peft."""

from pathlib import Path
from typing import Any, cast

import orjson
import torch
from torch import Tensor, nn
from torch.nn import functional

from veristream.errors import BundleError
from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.hub import base_file, check_weights, quiet_loading, reaching
from veristream.models.tensors import restore
from veristream.models.token_merging import TOKEN_MERGES, MergingEncoder

QUERY_AND_VALUE = r".*\.(q_proj|v_proj|query|value)"


def describe(base: str) -> EncoderSpec:
    """Read a checkpoint's own preprocessing, and pin its revision."""
    from transformers import AutoConfig, AutoTokenizer

    local = Path(base).is_dir()
    with reaching(base):
        config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        if config.model_type not in ("siglip", "clip", "align"):
            raise ValueError(f"it is a {config.model_type} model, not CLIP, fixed-size SigLIP or ALIGN")
        path = base_file(base, None, "preprocessor_config.json")
        images = orjson.loads(path.read_bytes())
        return EncoderSpec(
            base=str(Path(base).resolve()) if local else base,
            revision=None if local else path.parent.name,
            family=config.model_type,
            image_size=config.vision_config.image_size,
            mean=images["image_mean"],
            std=images["image_std"],
            pad_id=AutoTokenizer.from_pretrained(base, trust_remote_code=False).pad_token_id,
        )


class ProbeAttention(nn.Module):
    """SigLIP's pooling attention without its two large products.

    Its one query is a constant, so the keys' matrix folds into it. The values' matrix is linear, so it is
    applied after the tokens are averaged.
    """

    def __init__(self, attention: nn.MultiheadAttention, probe: Tensor) -> None:
        super().__init__()
        heads, width = attention.num_heads, attention.head_dim
        query, key, value = attention.in_proj_weight.data.reshape(3, heads, width, -1)
        query_bias, _, value_bias = attention.in_proj_bias.data.reshape(3, heads, width)
        asked = (query @ probe.flatten() + query_bias) / width**0.5
        self.scores = nn.Buffer(torch.einsum("hw,hwd->dh", asked, key), persistent=False)
        self.value = nn.Buffer(value.transpose(1, 2).contiguous(), persistent=False)
        self.value_bias = nn.Buffer(value_bias.flatten(), persistent=False)
        self.out_proj = attention.out_proj

    def forward(self, _probe: Tensor, states: Tensor, _same: Tensor) -> tuple[Tensor]:
        means = (states @ self.scores).softmax(1).transpose(1, 2) @ states  # [batch, heads, hidden]
        values = (means.transpose(0, 1) @ self.value).transpose(0, 1).flatten(1) + self.value_bias
        return (self.out_proj(values)[:, None],)


class ImageTower(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, model: Any) -> None:
        super().__init__()
        self.model = model.vision_model
        self.projection = (
            model.visual_projection if spec.family == "clip" and spec.projected else nn.Identity()
        )
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)
        if spec.family == "siglip":
            head = self.model.head
            head.attention = ProbeAttention(head.attention, head.probe.data)
        if spec.compact:
            self._shrink(spec.image_size)

    def forward(self, pixels: Tensor) -> Tensor:  # [batch, size, size, 3] bytes
        scaled = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        embedding: Tensor = self.projection(self.model(pixel_values=scaled).pooler_output)
        return embedding.float()

    def _shrink(self, size: int) -> None:
        """Fit the grid of positions to a smaller image."""
        embeddings = self.model.embeddings
        old, new = embeddings.image_size // embeddings.patch_size, size // embeddings.patch_size
        grid = embeddings.position_embedding.weight.T.reshape(1, -1, old, old)
        grid = functional.interpolate(grid, (new, new), mode="bicubic", antialias=True)
        embeddings.position_embedding = nn.Embedding.from_pretrained(
            grid.reshape(-1, new * new).T.contiguous()
        )
        embeddings.position_ids = torch.arange(new * new)[None]


class TextTower(nn.Module):
    def __init__(self, spec: EncoderSpec, model: Any) -> None:
        super().__init__()
        self.model = model.text_model
        self.projection = model.text_projection if spec.family != "siglip" and spec.projected else None
        self._spec = spec

    def forward(self, ids: Tensor) -> Tensor:  # [batch, tokens]
        align = self._spec.family == "align"
        output = self.model(
            input_ids=ids, attention_mask=(ids != self._spec.pad_id).long() if align else None
        )
        pooled: Tensor = output.pooler_output
        if self.projection is not None:
            pooled = self.projection(output.last_hidden_state[:, 0] if align else pooled)
        return pooled.float()


class CompactTextTower(nn.Module):
    """SigLIP's text tower on fewer than half of its 64 positions.

    The padding cannot simply be dropped: the first layer copies the words into it, and the other layers
    work on those copies. But after that layer many positions are alike, in a pattern that depends on the
    text's length. They are averaged into slots, and attention weighs each slot by how many it stands for.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.text_model
        self.wording = nn.Linear(self.model.head.in_features, 1)  # the log-odds of fake, from the words alone

    def forward(self, ids: Tensor, members: Tensor) -> Tensor:  # [batch, 64], [batch, slots, 64]
        first, *middle, last = self.model.encoder.layers
        sizes = members.sum(-1, keepdim=True)
        x = (members / sizes.clamp(min=1)) @ first(self.model.embeddings(ids), None)
        bias = sizes.log().transpose(1, 2)[:, None].to(x.dtype)  # [batch, 1, 1, slots]; hides empty ones
        x = x.float()
        for layer in middle:
            x = layer(x, bias)
        x = (x + last.self_attn(last.layer_norm1(x), bias)[0])[:, -1]  # only the last slot is pooled
        x = self.model.final_layer_norm(x + last.mlp(last.layer_norm2(x)))
        return torch.cat([self.model.head(x).float(), self.wording(x).float()], -1)


class DualEncoder(nn.Module):
    """The base model is frozen. What a bundle stores are the parameters that require gradients."""

    def __init__(self, spec: EncoderSpec) -> None:
        from transformers import AutoModel

        super().__init__()
        quiet_loading()
        with reaching(spec.base):
            check_weights(spec)
            model, report = AutoModel.from_pretrained(
                spec.base,
                revision=spec.revision,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if report["missing_keys"]:
            raise BundleError(f"the base model {spec.base} lacks the weight {min(report['missing_keys'])}")
        model.requires_grad_(False)
        self.image = ImageTower(spec, model)
        self.text = CompactTextTower(model) if spec.compact else TextTower(spec, model)
        if spec.lora:
            from peft import LoraConfig, LoraModel

            config = LoraConfig(
                r=spec.lora.rank, lora_alpha=cast(int, spec.lora.alpha), target_modules=spec.lora.targets
            )
            self._merge = LoraModel(self, config, "default").merge_and_unload
        if isinstance(self.text, CompactTextTower):
            self.text.wording.requires_grad_(True)
            self.image.model.embeddings.position_embedding.requires_grad_(True)
        self.eval()

    @classmethod
    def merged(cls, spec: EncoderSpec, weights: Weights) -> DualEncoder:
        """Load for serving: the adapter is added into the base weights, and costs nothing."""
        encoder = cls(spec)
        restore(encoder, weights)
        if spec.lora:
            encoder._merge()
        if TOKEN_MERGES in weights:
            tower = encoder.image.model
            tower.encoder = MergingEncoder(tower.encoder.layers, weights[TOKEN_MERGES].tolist())
        return encoder.requires_grad_(False)
