"""The CPU engine: int8 graphs on ONNX Runtime, prepared once and cached."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from veristream.models.batches import Batch, Floats
from veristream.models.bundle import EncoderSpec, Weights, fingerprint
from veristream.models.cores import usable_cores
from veristream.models.engines.prepared import open_graph, prepared
from veristream.models.hub import TOKENIZER

RECIPE = 3  # raise it when the graphs change
ITEMS = {
    "image": 4,
    "text": 6,
}  # at most, for one thread: enough rows for the kernels, few enough for its cache


class Int8Engine:
    """Each core runs whole items on shared weights, which scales better than cores sharing one product."""

    name = f"int8-{RECIPE}"
    mixed_texts: int | None = None

    def __init__(self, spec: EncoderSpec, weights: Weights) -> None:
        key, module = f"{fingerprint(spec, weights)}-{RECIPE}", "veristream.models.engines.quantise"
        folder = prepared(key, spec.base, module, spec.model_dump_json(), weights)
        self.tokenizer: Path | None = folder / TOKENIZER
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(self._cores, "int8")
        self._session = cache(lambda tower: open_graph(folder / f"{tower}.onnx"))  # at its first use
        self.batch_size = 32 * self._cores  # so that texts of one width meet

    def run(self, batches: Sequence[Batch]) -> list[Floats]:
        share = -(-sum(batch.size for batch in batches) // (2 * self._cores))
        running = [
            [
                self._threads.submit(_run, self._session(batch.tower), part)
                for part in batch.split(min(share, ITEMS[batch.tower]))
            ]
            for batch in batches
        ]
        return [np.concatenate([part.result() for part in parts]) for parts in running]


def _run(session: Any, batch: Batch) -> Floats:
    feeds = {port.name: array for port, array in zip(session.get_inputs(), batch.inputs, strict=True)}
    vectors: Floats = session.run(None, feeds)[0]
    return vectors
