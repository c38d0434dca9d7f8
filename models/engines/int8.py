"""The CPU engine: int8 graphs on ONNX Runtime, prepared once and cached."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from veristream.errors import BundleError
from veristream.models.batches import Batch, Floats
from veristream.models.bundle import EncoderSpec, Weights, fingerprint, serialise
from veristream.models.cores import usable_cores
from veristream.paths import cache_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import onnxruntime

CHECKSUMS = "checksums"
RECIPE = 1  # raise it when quantise.py changes what it writes
ITEMS = {
    "image": 4,
    "text": 6,
}  # at most, for one thread: enough rows for the kernels, few enough for its cache


class Int8Engine:
    """Each core runs whole items on shared weights, which scales better than cores sharing one product."""

    name = f"int8-{RECIPE}"
    mixed_texts: int | None = None

    def __init__(self, spec: EncoderSpec, weights: Weights) -> None:
        folder = _prepared(spec, weights)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every shape seen
        options.log_severity_level = 3
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(self._cores, "int8")
        self._sessions = {
            tower: onnxruntime.InferenceSession(folder / f"{tower}.onnx", options, ["CPUExecutionProvider"])
            for tower in ITEMS
        }
        self.batch_size = 32 * self._cores  # so that texts of one width meet

    def run(self, batches: Sequence[Batch]) -> list[Floats]:
        share = -(-sum(batch.size for batch in batches) // (2 * self._cores))
        running = [
            [self._threads.submit(self._run, part) for part in batch.split(min(share, ITEMS[batch.tower]))]
            for batch in batches
        ]
        return [np.concatenate([part.result() for part in parts]) for parts in running]

    def _run(self, batch: Batch) -> Floats:
        session = self._sessions[batch.tower]
        feeds = {port.name: array for port, array in zip(session.get_inputs(), batch.inputs, strict=True)}
        vectors: Floats = session.run(None, feeds)[0]
        return vectors


def _prepared(spec: EncoderSpec, weights: Weights) -> Path:
    """Workers that start together prepare once. A folder that was damaged since is prepared again."""
    folder = cache_path("engines") / f"{fingerprint(spec, weights)}-{RECIPE}"
    if _intact(folder):
        return folder
    with FileLock(folder.with_suffix(".lock")):
        if not _intact(folder):
            for abandoned in (folder, *folder.parent.glob(f"{folder.name}.partial*")):
                shutil.rmtree(abandoned, ignore_errors=True)
            staging = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial", dir=folder.parent))
            print(f"Preparing {spec.base} for this CPU, once: a download and about a minute", file=sys.stderr)
            module = "veristream.models.engines.quantise"
            command = [
                sys.executable,
                "-P",
                "-m",
                module,
                spec.model_dump_json(),
                str(staging),
                str(os.getpid()),
            ]
            done = subprocess.run(command, input=serialise(weights), stdout=subprocess.PIPE)
            if done.returncode:
                cause = done.stdout.decode().strip() or f"its process ended with status {done.returncode}"
                raise BundleError(f"cannot prepare the int8 engine: {cause}")
            (staging / CHECKSUMS).write_text(_checksums(staging))
            staging.chmod(0o755)  # an image may be built by one user and run by another
            staging.rename(folder)
    return folder


def _intact(folder: Path) -> bool:
    """ONNX Runtime checks nothing, and damaged weights would change decisions in silence."""
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder).encode()
    except OSError:
        return False


def _checksums(folder: Path) -> str:
    def line(path: Path) -> str:
        with path.open("rb") as file:
            return f"{hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()} {path.name}\n"

    return "".join(map(line, sorted(folder.glob("*.onnx*"))))
