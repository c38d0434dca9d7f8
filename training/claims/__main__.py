"""Rebuilds all that the matcher has learned. docs/fact-checks.md describes DATA."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from more_itertools import flatten, sliced

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, serialise
from veristream.models.claims.models import ClaimModels, Pair
from veristream.models.claims.networks import Network
from veristream.pipeline.claims.matcher import Matcher
from veristream.training.claims.data import Data
from veristream.training.claims.encoder import tune
from veristream.training.claims.examples import STEP, retrieved, stance_pairs
from veristream.training.claims.gate import fit_gate
from veristream.training.claims.heads import fit_heads
from veristream.training.claims.ranker import tune_ranker
from veristream.training.claims.rarity import measure_rarity
from veristream.training.progress import progress


def train(
    data: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    folder: Path,
    keep_encoder: Annotated[bool, typer.Option(help="Keep the encoder that is in the folder.")] = False,
    keep_ranker: Annotated[bool, typer.Option(help="Keep the ranker that is in the folder.")] = False,
) -> None:
    """Train the claim matcher on the sets in DATA, and write it to FOLDER."""

    def write(part: str, weights: Weights) -> None:
        (folder / f"{part}.safetensors").write_bytes(serialise(weights))
        (folder / f"{part}.checkpoint").unlink(missing_ok=True)

    sets = Data(data)
    folder.mkdir(parents=True, exist_ok=True)
    write("letters", measure_rarity(sets))
    if not keep_encoder:
        write("encoder", tune(sets, folder / "encoder.checkpoint"))
    with Matcher(models := ClaimModels(folder)) as matcher:
        gate = fit_gate(examples := retrieved(sets, matcher, for_ranker=not keep_ranker))
    if not keep_ranker:
        write("ranker", tune_ranker(examples, gate.orders, folder / "ranker.checkpoint"))
    rank, infer = partial(_run, "Ranking", models.ranker), partial(_run, "Judging", models.inference)
    write("heads", fit_heads(examples, gate, list(stance_pairs(sets)), rank, infer))


def _run(doing: str, network: Network[Pair], pairs: list[Pair]) -> Floats:
    answers = flatten(map(network.run, sliced(pairs, STEP)))
    return np.stack(list(progress(answers, f"{doing} pairs", len(pairs))))


if __name__ == "__main__":
    typer.run(train)
