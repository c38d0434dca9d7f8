"""Graphs for ONNX Runtime, made once in a process of their own, so that a worker never loads torch."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import safetensors.numpy
import xxhash
from filelock import FileLock

from veristream.errors import BundleError
from veristream.models.bundle import Weights, serialise
from veristream.paths import cache_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import onnxruntime

CHECKSUMS = "checksums"


def open_graph(path: Path) -> onnxruntime.InferenceSession:
    """A session that computes on its caller's thread, and that threads may share."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every shape seen
    options.log_severity_level = 3
    slower = ["SkipLayerNormFusion"]  # MiniLM takes an eighth longer with it
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=slower)


def prepared(key: str, what: str, module: str, argument: str, weights: Weights) -> Path:
    """Return the folder that `module` fills through `prepare`.

    Workers that start together prepare once. A folder that was damaged since is prepared again.
    """
    folder = cache_path("engines") / key
    if _intact(folder):
        return folder
    if not find_spec("torch"):
        raise BundleError(
            f"{folder.parent.parent} has no intact copy of {what}, and torch is not installed to make one. "
            "Run `veristream prepare FOLDER` where it is, and set VERISTREAM_CACHE to that folder"
        )
    with FileLock(folder.with_suffix(".lock")):
        if not _intact(folder):
            for abandoned in (folder, *folder.parent.glob(f"{folder.name}.partial*")):
                shutil.rmtree(abandoned, ignore_errors=True)
            staging = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial", dir=folder.parent))
            print(f"Preparing {what} for this CPU, once: a download and about a minute", file=sys.stderr)
            command = [sys.executable, "-P", "-m", module, argument, str(staging), str(os.getpid())]
            done = subprocess.run(command, input=serialise(weights), stdout=subprocess.PIPE)
            if done.returncode:
                cause = done.stdout.decode().strip() or f"its process ended with status {done.returncode}"
                raise BundleError(f"cannot prepare the int8 engine: {cause}")
            (staging / CHECKSUMS).write_text(_checksums(staging))
            staging.chmod(0o755)  # an image may be built by one user and run by another
            staging.rename(folder)
    return folder


def prepare(export: Callable[[str, Weights, Path], None]) -> None:
    """The main function of the process that `prepared` starts. It ends with its parent."""
    argument, folder, parent = sys.argv[1:]

    def end_with_parent() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        export(argument, safetensors.numpy.load(sys.stdin.buffer.read()), Path(folder))
    except BundleError as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)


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

    return "".join(map(line, sorted(folder.glob("*.*"))))
