"""Torch's side of bundles and hardware."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from veristream.errors import BundleError, SettingsError
from veristream.models.bundle import Weights
from veristream.models.gpu import gpu_problem, has_gpu


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, engine: str = "auto") -> Hardware:
        """CUDA if there is any, and half precision where it is native: emulated bf16 is 7 times slower."""
        if engine == "reference":
            return cls(torch.device("cpu"), torch.float32)
        if engine == "cuda" and (problem := gpu_problem()):
            raise SettingsError(f"the cuda engine was asked for, but no GPU can be used: {problem}")
        if engine != "int8" and has_gpu():
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda"), torch.bfloat16 if native else torch.float16)
        native = torch.cpu._is_avx512_bf16_supported()
        return cls(torch.device("cpu"), torch.bfloat16 if native else torch.float32)

    @property
    def name(self) -> str:
        return f"{self.device.type}-{str(self.dtype).removeprefix('torch.')}"

    def place(self, network: nn.Module) -> None:
        """Move a network here. Frozen matrices are cast once; sums and norms stay in full precision."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
                layer.to(self.dtype)
        network.to(self.device)

    def autocast(self) -> AbstractContextManager[Any]:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, half, cache_enabled=False)

    def tensors(self, arrays: Iterable[NDArray[Any]]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]


def learned(network: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def stored(network: nn.Module) -> Weights:
    """Return what a network has learned, in half precision."""
    return {name: parameter.detach().half().cpu().numpy() for name, parameter in learned(network).items()}


def restore(network: nn.Module, weights: Weights) -> None:
    """A missing weight is an error: left at its first value, it would change scores in silence."""
    with torch.no_grad():
        for name, parameter in learned(network).items():
            if name not in weights or weights[name].shape != tuple(parameter.shape):
                raise BundleError(f"the bundle's weight {name} is missing or has the wrong shape")
            parameter.copy_(torch.tensor(weights[name]))
