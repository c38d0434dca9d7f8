"""The one command, on a few invented rows."""

import json
from itertools import product

import pytest
import safetensors.numpy

from veristream.events import Post
from veristream.models.claims.models import ClaimModels
from veristream.pipeline.claims.index import Claim
from veristream.pipeline.claims.matcher import Matcher
from veristream.pipeline.item import Item
from veristream.training.claims import examples, listwise
from veristream.training.claims.__main__ import train

PEOPLE = ["mayor", "bishop", "postman", "dentist", "judge", "baker", "coach", "pilot", "tailor", "farmer"]
DEEDS = ["stole a tractor", "burned the library", "poisoned the pond", "sold the bridge", "bribed a referee"]
MEALS = ["soup", "rice", "toast", "beans", "pasta", "salad"]


def write_sets(folder):
    """There is no file named `test`, so the command cannot read one."""
    checks, posts = [], []
    for number, (person, deed) in enumerate(product(PEOPLE, DEEDS)):
        key = f"cn-fc{number}"
        checks.append({"id": key, "claim": f"The {person} {deed}.", "lang": "en"})
        posts.append(
            {"id": f"cn-{number}", "text": f"So our {person} {deed} today", "group": key, "matches": [key]}
        )
    tweets = [
        {"id": f"ct-{row['id']}"} | {k: row[k] for k in ("text", "group", "matches")} for row in posts[:3]
    ]
    ordinary = [
        {"id": f"{a}{b}", "text": f"Cooked {a} for the {b}", "label": "real"}
        for a, b in product(MEALS, PEOPLE)
    ]
    pairs = [{"claim": "It rained.", "text": "It did not rain", "stance": "denies", "group": "rain"}]
    sets = dict.fromkeys(["claims/claimnorm/unpaired", "wild/weibo/train", "claims/checkthat/train"], ())
    sets |= {f"claims/{name}": () for name in ("rated/politifact", "rated/brazil", "checkthat/factchecks")}
    sets |= {
        f"claims/{name}/{part}": () for name in ("linked", "wherefacts") for part in ("train", "factchecks")
    }
    sets |= {f"claims/stance/train-{name}": pairs for name in examples.STANCE_PAIRS}
    sets |= {f"{name}/train": ordinary[:4] for names in examples.REAL.values() for name in names}
    # As in real sets, a few posts that count as matching nothing do repeat a claim.
    sets["wild/coaid/train"] = [row | {"label": "real", "id": f"r{row['id']}"} for row in posts[::8]]
    sets |= {"claims/claimnorm/factchecks": checks, "claims/claimnorm/train": posts}
    for name, rows in (sets | {"claims/checkthat/dev": tweets, "wild/ordinary/train": ordinary}).items():
        (file := folder / f"{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps(row | {"lang": "en"}) + "\n" for row in rows))


@pytest.mark.timeout(600)
def test_one_command_trains_a_matcher_that_works(claim_models, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "POSTS_A_FRAME", 1)
    monkeypatch.setattr(examples, "PADDED", {"claimnorm": 5})
    monkeypatch.setattr(listwise, "STEPS", 150)
    write_sets(tmp_path / "data")
    train(tmp_path / "data", tmp_path / "out")
    for name in ("encoder", "ranker"):
        adapter = safetensors.numpy.load_file(tmp_path / "out" / f"{name}.safetensors")
        assert all(value.any() for value in adapter.values())  # LoRA's second halves start at 0
    with Matcher(ClaimModels(tmp_path / "out")) as matcher:
        matcher.checks.put("a", Claim("a", "The nurse flooded the school."))
        matcher.checks.finish()
        texts = [
            "Our nurse flooded the school today",
            "FALSE: the nurse flooded the school",
            "Cooked eggs for a nurse",
        ]
        found = matcher.matches(
            matcher.checks, matcher.read([Item(Post(id="p", text=text)) for text in texts])
        )
    assert [[match.stance for match in one] for one in found] == [["asserts"], ["denies"], []]
