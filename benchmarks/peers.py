"""The peers: the stock SigLIP 2 encoders in transformers, OpenVINO int8 and ONNX Runtime int8.

    python benchmarks/peers.py NAME INPUTS.npz OUTPUTS.npz

They are given decoded pixels and tokens, and each is timed in the fastest of its configurations. A first run
converts the graphs, which counts in its memory.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "CI": "true"}  # CI silences OpenVINO's and NNCF's telemetry

import numpy as np
import psutil

from veristream.models.cores import usable_cores
from veristream.models.hub import DEFAULT_BACKBONE
from veristream.paths import cache_path

TOWERS = ("image", "text")
CORES = usable_cores()
TRIAL, TIMED = 16, 96  # items


def stock(tower):
    """transformers' own module, and not ours, which has shortcuts."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(DEFAULT_BACKBONE, dtype=torch.float32).requires_grad_(False)

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model.vision_model if tower == "image" else model.text_model

        def forward(self, items):
            inputs = items.permute(0, 3, 1, 2) / 127.5 - 1 if tower == "image" else items
            return self.model(inputs).pooler_output.float()

    return Pooled().eval()


def exported(tower, example):
    path = cache_path("peers") / f"{tower}.onnx"
    if not path.exists():
        import torch

        shapes = [{0: torch.export.Dim.DYNAMIC}]
        module = stock(tower)
        torch.onnx.export(module, (torch.tensor(example[:2]),), path, dynamic_shapes=shapes, opset_version=20)
    return path


def in_batches(run, size, threads=1):
    def encode(items):
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(run, np.split(items, range(size, len(items), size)))))

    return encode


def transformers(tower, _):
    import torch

    from veristream.models.tensors import Hardware

    hardware = Hardware.choose("int8")  # the CPU, in bf16 where that is native
    module = stock(tower).to(hardware.dtype)

    def run(items):
        with torch.inference_mode(), hardware.autocast():
            return module(torch.tensor(items)).numpy()

    yield in_batches(run, 16)


def openvino(tower, items):
    import openvino as ov

    path = cache_path("peers") / f"{tower}-int8.xml"
    if not path.exists():
        import nncf

        model = ov.convert_model(exported(tower, items))
        rows = nncf.Dataset(np.split(items[:24], 24))
        kind = nncf.ModelType.TRANSFORMER
        ov.save_model(nncf.quantize(model, rows, model_type=kind, subset_size=24), path)
    for streams, sizes in (1, (16,)), (CORES, (1, 4)):
        compiled = ov.Core().compile_model(path, "CPU", {"NUM_STREAMS": streams})

        def encode(items, size, compiled=compiled, streams=streams):
            queue, outputs = ov.AsyncInferQueue(compiled, streams), {}
            queue.set_callback(
                lambda request, at: outputs.update({at: request.get_output_tensor().data.copy()})
            )
            for at in range(0, len(items), size):
                queue.start_async(items[at : at + size], at)
            queue.wait_all()
            return np.concatenate([outputs[at] for at in sorted(outputs)])

        for size in sizes:
            yield lambda items, size=size, encode=encode: encode(items, size)


def dynamic_int8(name, export):
    """The path of a graph. `export` gives that of the full-precision one."""
    path = cache_path("peers") / f"{name}-int8.onnx"
    if not path.exists():
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        model = onnx.load(export())
        del model.graph.value_info[:]
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True)
    return path


def open_session(path, threads):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(path, options)


def onnxruntime(tower, items):
    path = dynamic_int8(tower, lambda: exported(tower, items))
    for inner, size in (CORES, 16), (1, 1):
        session = open_session(path, inner)
        port = session.get_inputs()[0].name
        yield in_batches(
            lambda items, s=session, port=port: s.run(None, {port: items})[0], size, CORES // inner
        )


PEERS = {"transformers": transformers, "OpenVINO int8": openvino, "ONNX Runtime int8": onnxruntime}


def seconds_each(encode, items):
    began = time.perf_counter()
    encode(items)
    return (time.perf_counter() - began) / len(items)


def main(name, inputs, outputs):
    arrays, figures, chosen = np.load(inputs), {"lone_ms": 0}, {}
    for tower in TOWERS:
        items, best = arrays[tower], None
        for encode in PEERS[name](tower, items):
            encode(items[:TRIAL])
            trial = seconds_each(encode, items[:TRIAL])
            best = (trial, encode) if best is None or trial < best[0] else best
        chosen[tower] = encode = best[1]
        figures[f"{tower}_seconds"] = seconds_each(encode, items[:TIMED])
        figures["lone_ms"] += 1000 * float(np.median([seconds_each(encode, items[:1]) for _ in range(5)]))
    figures["resident_mb"] = psutil.Process().memory_info().rss / 2**20
    np.savez(outputs, **{t: chosen[t](arrays[f"test_{t}"]) for t in TOWERS if f"test_{t}" in arrays})
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
