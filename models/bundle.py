"""A bundle: a folder with a JSON manifest and safetensors weights. Opening one runs no code."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue, ValidationError

from veristream.errors import BundleError
from veristream.events import ModelId, digest
from veristream.models.thresholds import Thresholds

FORMAT = 2  # the newest. Only fusion has changed, so the other architectures still write 1
SHIPPED = Path(__file__).parent / "shipped"
MANIFEST = "manifest.json"
CALIBRATED_FROM = "calibrated_from"
HASH_BYTES = 6
NETWORK_START = datetime(2006, 3, 21, tzinfo=UTC)  # Twitter's first day

Arch = Literal["clip-lora", "efnd", "fusion"]
Weights = dict[str, NDArray[Any]]


class Lora(BaseModel, frozen=True):
    rank: int
    alpha: float
    targets: str  # a regular expression for the names of the adapted layers


class EncoderSpec(BaseModel, frozen=True):
    """A dual encoder and its preprocessing."""

    base: str  # a name on huggingface.co, or a folder
    revision: str | None = None
    family: Literal["siglip", "clip", "align"]
    image_size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    pad_id: int
    projected: bool = True  # embeddings in the shared space; else the towers' pooled outputs
    compact: bool = (
        False  # smaller images, merged text tokens, and a wording score after the text's embedding
    )
    lora: Lora | None = None


class Manifest(BaseModel):
    format_version: int = 1
    name: str
    arch: Arch
    encoder: EncoderSpec | None = None
    head: dict[str, JsonValue] = {}  # the architecture's own settings
    network_start: datetime = NETWORK_START
    policy: Thresholds = Thresholds()
    training: dict[str, JsonValue] = {}
    metrics: dict[str, JsonValue] = {}
    files: dict[str, str] = {}  # the SHA-256 of each weights file


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path) -> Bundle:
        """Open a shipped model by name, or a folder. No weights are read yet."""
        shipped = sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))
        folder = SHIPPED / model if model in shipped else Path(model).expanduser()
        try:
            fields = orjson.loads((folder / MANIFEST).read_bytes())
            if isinstance(fields, dict) and fields.get("format_version", 1) not in (1, FORMAT):
                raise BundleError(
                    f"the bundle {model} needs a newer veristream: this one reads formats up to {FORMAT}"
                )
            return cls(folder, Manifest.model_validate(fields))
        except OSError:
            raise BundleError(
                f"no model bundle at {model}: give a folder with {MANIFEST}, or one of: {', '.join(shipped)}"
            ) from None
        except (orjson.JSONDecodeError, ValidationError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BundleError(f"{folder / MANIFEST} is damaged: {cause}") from None

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, parts: Mapping[str, Weights]) -> Bundle:
        """Write the weights and then the manifest, each moved into place whole."""
        folder.mkdir(parents=True, exist_ok=True)
        files = {f"{part}.safetensors": serialise(weights) for part, weights in parts.items()}
        manifest = manifest.model_copy(
            update={"files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}}
        )
        files[MANIFEST] = manifest.model_dump_json(indent=2).encode() + b"\n"
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            for name, data in files.items():
                (Path(staging) / name).write_bytes(data)
            for name in files:
                shutil.move(Path(staging) / name, folder / name)
        return cls(folder, manifest)

    @property
    def id(self) -> ModelId:
        """The version follows from the weights, the preprocessing and any thresholds that were refitted."""
        parts = {"encoder", "head", "files", "network_start"}
        if CALIBRATED_FROM in self.manifest.training:
            parts.add("policy")
        identity = self.manifest.model_dump(mode="json", include=parts)
        return ModelId(name=self.manifest.name, version=digest(identity)[:12])

    @property
    def parts(self) -> list[str]:
        return [name.removesuffix(".safetensors") for name in self.manifest.files]

    @cached_property
    def trained_on(self) -> frozenset[str]:
        """The hashes of every row whose label the model has seen."""
        return self.hashes("head") | self.hashes("encoder") | self.hashes("posts")

    def hashes(self, learner: Literal["head", "encoder", "posts"]) -> frozenset[str]:
        """Of the rows that the head or the encoder learned from, or of the posts that the rows were."""
        packed = self.weights("rows").get(learner, np.empty(0))
        return frozenset(packed.tobytes().hex(" ", HASH_BYTES).split())

    def weights(self, part: str) -> Weights:
        """Read one weights file, which must be the one that the manifest names."""
        path = self.folder / f"{part}.safetensors"
        try:
            data = path.read_bytes()
        except OSError as error:
            raise BundleError(f"cannot read {path}: {error.strerror}") from None
        if hashlib.sha256(data).hexdigest() != self.manifest.files.get(path.name):
            raise BundleError(f"{path} is damaged: its checksum is not the manifest's")
        return safetensors.numpy.load(data)


def pack_hashes(hashes: Iterable[str]) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex("".join(sorted(hashes))), np.uint8).reshape(-1, HASH_BYTES)


def fingerprint(spec: EncoderSpec, weights: Weights) -> str:
    """Name an encoder by all that decides its outputs, for caches."""
    local = sorted(Path(spec.base).glob("*.safetensors"))
    stamps = [(path.stat().st_size, path.stat().st_mtime) for path in local]
    return digest(spec.model_dump(), stamps, hashlib.sha256(serialise(weights)).hexdigest())


def without_ranges(weights: Weights) -> Weights:
    """An encoder's weights, less those that only the int8 engine reads."""
    return {name: value for name, value in weights.items() if not name.startswith("range.")}


def under(prefix: str, weights: Weights) -> Weights:
    """Return the weights whose names begin with `prefix.`, without it."""
    return {
        name[len(prefix) + 1 :]: value for name, value in weights.items() if name.startswith(f"{prefix}.")
    }


def prefixed(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}.{name}": value for name, value in weights.items()}


def serialise(weights: Weights) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in weights.items()})
