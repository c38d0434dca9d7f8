"""What ten generations of `learn` gain and keep: python benchmarks/learning.py DATA MODEL OUT

MODEL was trained without Constraint, whose training rows stand for moderators' labels.
"""

import tempfile
import time
from pathlib import Path

import typer
from more_itertools import sliced

from veristream.training.learning import as_lines, learn
from veristream.training.loaders import Reader

GENERATIONS, LABELS = 10, 200


def main(data: Path, model: str, out: Path) -> None:
    """Writes OUT/1 to OUT/10, for benchmarks/real_traffic.py to measure."""
    lines = (data / "wild/constraint/train.jsonl").read_bytes().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        for generation, batch in enumerate(sliced(lines[: GENERATIONS * LABELS], LABELS), 1):
            (file := Path(folder) / "labels.jsonl").write_bytes(b"".join(batch))
            began = time.perf_counter()
            result = learn(Reader(), [file], out / str(generation), model)
            model = str(out / str(generation))
            size = sum(part.stat().st_size for part in Path(model).iterdir())
            print(f"Generation {generation}: {size / 1e6:.2f} MB, in {time.perf_counter() - began:.0f} s")
            print("\n".join(as_lines(result)), flush=True)


if __name__ == "__main__":
    typer.run(main)
