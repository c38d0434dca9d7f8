"""Base models, from huggingface.co or a folder."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenizers import Tokenizer

from veristream.errors import BundleError
from veristream.models.bundle import EncoderSpec

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"


@contextmanager
def reaching(base: str) -> Iterator[None]:
    """Turn the many errors of a download or a load into one line."""
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise BundleError(f"cannot load the base model {base}: {cause}") from error


def quiet_loading() -> None:
    """Switch off transformers' progress bars, but keep those of downloads."""
    from huggingface_hub.utils.tqdm import enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    enable_progress_bars()


def base_file(base: str, revision: str | None, name: str) -> Path:
    """Return one of a base model's files. A pinned revision that is already here needs no network."""
    if Path(base).is_dir():
        return Path(base) / name
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(base, name, revision=revision))
    return (
        path if _intact(path) else Path(hf_hub_download(base, name, revision=revision, force_download=True))
    )


def _intact(path: Path) -> bool:
    """The hub's cache keeps a large file under its SHA-256."""
    if len(expected := path.resolve().name) != 64:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == expected


def check_weights(spec: EncoderSpec) -> None:
    """Download the base model's weights again if the cached ones are damaged."""
    from huggingface_hub import try_to_load_from_cache

    if not Path(spec.base).is_dir() and isinstance(
        try_to_load_from_cache(spec.base, WEIGHTS, revision=spec.revision), str
    ):
        base_file(spec.base, spec.revision, WEIGHTS)


def load_tokenizer(spec: EncoderSpec, copy: Path | None = None) -> Tokenizer:
    with reaching(spec.base):
        return Tokenizer.from_file(str(copy or base_file(spec.base, spec.revision, TOKENIZER)))
