"""Which engine serves."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from veristream.errors import SettingsError
from veristream.models.bundle import EncoderSpec, Weights, without_ranges
from veristream.models.embeddings import Engine
from veristream.models.gpu import has_gpu

if TYPE_CHECKING:
    from torch import nn

ENGINES = ("auto", "int8", "cuda", "plain", "reference")


def quantises(name: str) -> bool:
    return name == "int8" or (name == "auto" and not has_gpu())


def open_engine(spec: EncoderSpec, weights: Weights, name: str = "auto") -> Engine:
    """`auto` is cuda on a GPU, else int8 where the bundle has its ranges, else plain torch."""
    quantisable = len(without_ranges(weights)) < len(weights)
    if name == "int8" and not quantisable:
        raise SettingsError("the int8 engine serves CLIP and SigLIP bundles only")
    if quantisable and quantises(name):
        from veristream.models.engines.int8 import Int8Engine

        return Int8Engine(spec, weights)
    if not find_spec("torch"):
        raise SettingsError("torch is not installed, and only the int8 engine serves without it")
    from veristream.models.encoder import DualEncoder

    return torch_engine(DualEncoder.merged(spec, weights), name)


def torch_engine(towers: nn.Module, name: str) -> Engine:
    from veristream.models.engines.cuda import CudaEngine
    from veristream.models.engines.plain import PlainEngine
    from veristream.models.tensors import Hardware

    hardware = Hardware.choose(name)
    captured = hardware.device.type == "cuda" and name != "plain"
    return CudaEngine(towers, hardware) if captured else PlainEngine(towers, hardware)
