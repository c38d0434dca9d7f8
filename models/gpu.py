"""Whether there is a GPU that torch can use, and if not, why."""

import ctypes
import logging
import os
from functools import cache

log = logging.getLogger(__name__)

NO_DRIVER = "NVIDIA's driver is not installed, or not on the library path"


@cache
def gpu_problem() -> str | None:
    """Return why no GPU can be used, or None if one can.

    It runs one kernel, because torch calls a card available even when it has no code for that card.
    """
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return NO_DRIVER  # known without torch, which takes seconds and 400 MB to import
    try:
        import torch

        torch.ones(1, device="cuda").sum().item()
    except (ImportError, RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return str(error).strip().splitlines()[0]
    return None


@cache
def has_gpu() -> bool:
    """Warns once if there is a driver but no usable card, since the CPU is a hundred times slower."""
    problem = gpu_problem()
    if problem not in (None, NO_DRIVER):
        log.warning("Running on the CPU, because the GPU cannot be used: %s", problem)
    return problem is None
