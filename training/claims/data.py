"""The public sets that the matcher learns from. No file named `test` is read here."""

import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import orjson

from veristream.models.passages import sentences

Row = dict[str, Any]
Share = Literal["encoder", "heads", "validation"]

LISTED = ("checkthat", "claimnorm")  # checked pairs, whose fact-checks are the list for the heads
LOOSE = ("linked", "wherefacts")  # noisier pairs, for the encoder alone
POSTS_A_CLAIM = 2  # of the loose sets


def share(row: Row) -> Share:
    """The heads must learn on claims that neither MiniLM has seen. A claim's posts stay together."""
    draw = zlib.crc32(str(row.get("group", row["id"])).encode()) % 100
    return "encoder" if draw < 55 else "heads" if draw < 85 else "validation"


@dataclass
class Data:
    folder: Path

    def rows(self, name: str) -> list[Row]:
        with (self.folder / f"{name}.jsonl").open("rb") as file:
            return [orjson.loads(line) for line in file]

    def checks(self, names: tuple[str, ...]) -> list[Row]:
        return [row for name in names for row in self.rows(f"claims/{name}/factchecks")]

    def paired(self, wanted: Share) -> list[Row]:
        rows = [row for name in LISTED for row in self.rows(f"claims/{name}/train") if share(row) == wanted]
        if wanted == "validation":
            rows += self.rows("claims/checkthat/dev")
        return [row for row in rows if sentences(row["text"])]

    def loosely_paired(self) -> list[Row]:
        rows, seen = [], Counter[str]()
        for row in (row for name in LOOSE for row in self.rows(f"claims/{name}/train")):
            seen[row["group"]] += 1
            if seen[row["group"]] <= POSTS_A_CLAIM:
                rows.append(row | {"text": f"{row['text']}\n{row.get('image_text', '')}"})
        return [row for row in rows if sentences(row["text"])]

    def ordinary(self, wanted: Share) -> list[Row]:
        return [row for row in self._ordinary if share(row) == wanted and sentences(row["text"])]

    @cached_property
    def _ordinary(self) -> list[Row]:
        return self.rows("wild/ordinary/train")
