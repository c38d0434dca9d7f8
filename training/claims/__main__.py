"""Rebuilds all that the matcher has learned. docs/fact-checks.md describes DATA."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, serialise
from veristream.models.claims.models import ClaimModels
from veristream.pipeline.claims.matcher import Matcher
from veristream.training.claims.data import Data
from veristream.training.claims.encoder import tune
from veristream.training.claims.examples import retrieved, stance_pairs
from veristream.training.claims.heads import fit_heads
from veristream.training.claims.rarity import measure_rarity
from veristream.training.progress import progress


def train(
    data: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    folder: Path,
    keep_encoder: Annotated[bool, typer.Option(help="Keep the encoder that is in the folder.")] = False,
) -> None:
    """Train the claim matcher on the sets in DATA, and write it to FOLDER."""

    def write(part: str, weights: Weights) -> None:
        (folder / f"{part}.safetensors").write_bytes(serialise(weights))

    sets, checkpoint = Data(data), folder / "encoder.checkpoint"
    folder.mkdir(parents=True, exist_ok=True)
    write("letters", measure_rarity(sets))
    if not keep_encoder:
        write("encoder", tune(sets, checkpoint))
        checkpoint.unlink()
    with Matcher(ClaimModels(folder)) as matcher:

        def infer(pairs: list[tuple[str, str]]) -> Floats:
            outputs = matcher.cores.map(lambda pair: matcher.models.inference.outputs(*pair), pairs)
            return np.stack(list(progress(outputs, "Judging pairs", len(pairs))))

        write("heads", fit_heads(retrieved(sets, matcher), list(stance_pairs(sets)), infer))


if __name__ == "__main__":
    typer.run(train)
