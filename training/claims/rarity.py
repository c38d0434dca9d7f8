"""How rare each run of letters is."""

from collections import defaultdict

import numpy as np

from veristream.models.bundle import Weights
from veristream.models.claims.letters import COLUMNS, STEPS, Grams, grams
from veristream.models.passages import sentences
from veristream.training.claims.data import Data

UNPAIRED = ("claims/claimnorm/unpaired", "wild/weibo/train", "wild/constraint/train")
CLAIMS = ("linked/factchecks", "rated/politifact", "rated/brazil")  # none is on the list that is tested
SPARE_TEXTS = 500  # so that one text of a small language does not make its letters common
FLOOR = 2e-4
CHARS = 200


def measure_rarity(data: Data) -> Weights:
    """A run's share of texts is its greatest in any language, or a small language's grammar would be rare."""
    rows = data.paired("encoder") + data.loosely_paired() + data.ordinary("encoder")
    rows += [row for name in (*UNPAIRED, *(f"claims/{name}" for name in CLAIMS)) for row in data.rows(name)]
    by_language = defaultdict[str, list[Grams]](list)
    for row in rows:
        text = row.get("text") or row.get("claim") or row["title"]
        by_language[row.get("lang", "")].append(grams(" ".join(sentences(text))[:CHARS]))
    share = np.zeros(COLUMNS)
    for texts in by_language.values():
        others = np.bincount(np.concatenate(texts), minlength=COLUMNS) - 1
        share = np.maximum(share, others / (len(texts) + SPARE_TEXTS))
    return {"rarity": np.round(-STEPS * np.log(share + FLOOR)).astype(np.uint8)}
