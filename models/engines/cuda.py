"""The GPU engine: half precision and captured graphs.

A graph serves only after it has matched plain torch on real inputs. If it differs or fails, that shape runs
in plain torch from then on. Running out of memory halves the batches for a while.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from veristream.models.batches import Batch, Floats
from veristream.models.tensors import Hardware

log = logging.getLogger(__name__)

SIZES = (1, 4, 16, 32, 64, 128)  # a batch is padded to the next of these
TOLERANCE = 0.03  # of an embedding's length: above half precision's noise, far below any real fault
RECOVERY_SECONDS = 60  # after running out of memory, until full batches are tried again

Forward = Callable[..., Tensor]
Capture = Callable[[Forward, list[Tensor]], Forward]

_queueing = threading.Lock()  # a graph's inputs are reused, and a process can capture only one at a time


class Graphs:
    """Captures functions as CUDA graphs. They share their memory, as only one runs at a time."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, forward: Forward, example: list[Tensor]) -> Forward:
        # Not the example's values: a graph that ignored its inputs would then pass the check.
        inputs = [torch.ones_like(tensor) for tensor in example]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            output = forward(*inputs)

        def replay(*tensors: Tensor) -> Tensor:
            for target, tensor in zip(inputs, tensors, strict=True):
                target.copy_(tensor)
            graph.replay()
            return output.clone()

        return replay


class CudaEngine:
    batch_size = 256
    mixed_texts: int | None = 64
    tokenizer: Path | None = None

    def __init__(
        self, towers: nn.Module, hardware: Hardware, capture: Callable[[], Capture] = Graphs
    ) -> None:
        hardware.place(towers)
        self.name = hardware.name
        self.uncaptured = 0  # shapes that fell back to plain torch
        self._towers = towers
        self._hardware = hardware
        self._on_gpu = hardware.device.type == "cuda"
        self._new_capture = capture
        self._capture: Capture | None = None
        self._graphs: dict[tuple[object, ...], Forward] = {}
        self._largest = SIZES[-1]
        self._shrunk_at = 0.0

    def run(self, batches: Sequence[Batch]) -> list[Floats]:
        if time.monotonic() > self._shrunk_at + RECOVERY_SECONDS:
            self._largest = SIZES[-1]
        while True:
            try:
                return self._run(batches)
            except torch.OutOfMemoryError:
                if self._largest == 1:
                    raise
            self._largest, self._shrunk_at = self._largest // 2, time.monotonic()
            log.warning("The GPU is out of memory: batches now hold at most %d items", self._largest)
            with _queueing:
                self._graphs.clear()
                self._capture = None
                torch.cuda.empty_cache()

    def _run(self, batches: Sequence[Batch]) -> list[Floats]:
        """Queue every part and its copy back to the host, and then wait for the card once."""
        with _queueing, torch.inference_mode(), self._hardware.autocast():
            outputs = [
                torch.cat([self._start(part) for part in batch.split(self._largest)]).to(
                    "cpu", non_blocking=True
                )
                for batch in batches
            ]
            # It sleeps, where the usual wait would spin on a core.
            if done := self._on_gpu and torch.cuda.Event(blocking=True):
                done.record()
        if done:
            done.synchronize()
        return [output.numpy() for output in outputs]

    def _start(self, batch: Batch) -> Tensor:
        size = min(next(size for size in SIZES if size >= batch.size), self._largest)
        rows = np.minimum(np.arange(size), batch.size - 1)
        inputs = [self._upload(torch.from_numpy(array[rows])) for array in batch.inputs]
        key = (batch.tower, *(tensor.shape for tensor in inputs))
        if key not in self._graphs:
            self._graphs[key] = self._proven(self._towers.get_submodule(batch.tower), inputs)
        return self._graphs[key](*inputs)[: batch.size]

    def _upload(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory().to(self._hardware.device, non_blocking=True) if self._on_gpu else tensor

    def _proven(self, tower: Forward, inputs: list[Tensor]) -> Forward:
        expected = tower(*inputs)
        try:
            self._capture = self._capture or self._new_capture()
            graph = self._capture(tower, inputs)
            errors = (graph(*inputs) - expected).flatten(1).norm(dim=1)
            if (errors <= TOLERANCE * expected.flatten(1).norm(dim=1)).all():
                return graph
            log.warning("A captured graph differs from plain torch, which serves instead")
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            log.warning("A graph could not be captured, and plain torch serves instead: %s", error)
        self.uncaptured += 1
        return tower
