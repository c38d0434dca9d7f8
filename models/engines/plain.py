"""The towers in plain torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from veristream.models.batches import Batch, Floats
from veristream.models.tensors import Hardware

ITEMS = 16


class PlainEngine:
    batch_size = ITEMS
    mixed_texts: int | None = None
    tokenizer: Path | None = None

    def __init__(self, towers: nn.Module, hardware: Hardware) -> None:
        hardware.place(towers)
        self.name = hardware.name
        self._towers = towers
        self._hardware = hardware

    def run(self, batches: Sequence[Batch]) -> list[Floats]:
        return [np.concatenate([self._run(part) for part in batch.split(ITEMS)]) for batch in batches]

    def _run(self, batch: Batch) -> Floats:
        with torch.inference_mode(), self._hardware.autocast():
            output = self._towers.get_submodule(batch.tower)(*self._hardware.tensors(batch.inputs))
        vectors: Floats = output.cpu().numpy()
        return vectors
