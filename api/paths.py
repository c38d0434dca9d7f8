"""Where downloads and prepared files are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_path(name: str) -> Path:
    """Return a folder in the cache, which is safe to delete."""
    folder = Path(os.environ.get("VERISTREAM_CACHE") or user_cache_path("veristream")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
