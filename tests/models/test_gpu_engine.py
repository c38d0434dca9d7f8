"""All but CUDA's own calls, with stand-ins for a graph and a card. `benchmarks/gpu.py` covers the rest."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from veristream.errors import SettingsError
from veristream.models import gpu
from veristream.models.batches import Batch
from veristream.models.engines import cuda
from veristream.models.engines.cuda import CudaEngine
from veristream.models.tensors import Hardware


class Tower(torch.nn.Module):
    def __init__(self, room=1000):
        super().__init__()
        self.room, self.sizes = room, set()

    def forward(self, x):
        if len(x) > self.room:
            raise torch.OutOfMemoryError
        self.sizes.add(len(x))
        return 2 * x + 1


def faithful(forward, _):
    return forward


def stale(forward, example):
    return lambda *_: forward(*map(torch.ones_like, example))


def failing(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [faithful, stale, failing])
@pytest.mark.parametrize("room", [1000, 20])
def test_the_gpu_engine_pads_shrinks_and_distrusts_graphs(capture, room):
    tower = Tower(room)
    engine = CudaEngine(torch.nn.ModuleDict({"text": tower}), Hardware.choose("reference"), lambda: capture)
    inputs = [np.random.default_rng(size).normal(size=(size, 3)).astype("f") for size in (3, 150, 1, 3)]
    for x, y in zip(inputs, engine.run([Batch("text", (x,)) for x in inputs]), strict=True):
        assert y == pytest.approx(2 * x + 1)
    assert tower.sizes <= set(cuda.SIZES)
    assert bool(engine.uncaptured) == (capture is not faithful)


def test_threads_take_turns_at_a_graphs_inputs():
    """The model and the matcher share the sentence encoder."""

    def reusing(forward, example):
        held = example[0].clone()

        def replay(x):
            held.copy_(x)
            time.sleep(0.002)
            return forward(held)

        return replay

    engine = CudaEngine(torch.nn.ModuleDict({"text": Tower()}), Hardware.choose("reference"), lambda: reusing)
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda n: engine.run([Batch("text", (np.full((1, 1), n, "f"),))]), range(40))
    assert [output.item() for [output] in found] == [2 * n + 1 for n in range(40)]


def test_full_batches_return_when_memory_does(monkeypatch):
    tower, batch = Tower(room=20), Batch("text", (np.ones((128, 3), "f"),))
    engine = CudaEngine(torch.nn.ModuleDict({"text": tower}), Hardware.choose("reference"), lambda: faithful)
    engine.run([batch])
    tower.room = 1000
    engine.run([batch])
    assert max(tower.sizes) == 16
    monkeypatch.setattr(cuda, "RECOVERY_SECONDS", 0)
    engine.run([batch])
    assert max(tower.sizes) == 128


@pytest.mark.parametrize("cause", ["The NVIDIA driver on your system is too old", "no kernel image"])
def test_a_card_that_torch_cannot_use_is_named(monkeypatch, caplog, request, cause):
    def refuse(*_, **__):
        raise RuntimeError(f"{cause}\nand more")

    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda _: None)
    monkeypatch.setattr(torch, "ones", refuse)
    for cached in (gpu.gpu_problem, gpu.has_gpu):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    assert Hardware.choose("auto").device.type == "cpu"
    assert caplog.messages == [f"Running on the CPU, because the GPU cannot be used: {cause}"]
    with pytest.raises(SettingsError, match=cause):
        Hardware.choose("cuda")
