"""Base models, from huggingface.co or a folder."""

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


@contextmanager
def reaching(base: str) -> Iterator[None]:
    """Turn the many errors of a download or a load into one line."""
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise BundleError(f"cannot load the base model {base}: {cause}") from error


def base_file(base: str, revision: str | None, name: str) -> Path:
    """Return one of a base model's files. A pinned revision that is already here needs no network."""
    if Path(base).is_dir():
        return Path(base) / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(base, name, revision=revision))


def load_tokenizer(spec: EncoderSpec) -> Tokenizer:
    with reaching(spec.base):
        return Tokenizer.from_file(str(base_file(spec.base, spec.revision, "tokenizer.json")))
