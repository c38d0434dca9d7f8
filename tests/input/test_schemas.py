"""`python tests/input/test_schemas.py` rewrites docs/schemas."""

import json
from pathlib import Path

import pytest

from veristream import events
from veristream.pipeline.matching.judgement import Judgement

FOLDER = Path(__file__).parents[2] / "docs" / "schemas"
READ = {
    "post": events.Post,
    "author": events.Author,
    "feedback": events.Feedback,
    "fact-check": events.FactCheck,
}
WRITTEN = {
    "verdict": events.Verdict,
    "flagged-post": events.FlaggedPost,
    "dead-letter": events.DeadLetter,
    "judgement": Judgement,
}


def schema(name):
    made = (READ | WRITTEN)[name].model_json_schema(mode="validation" if name in READ else "serialization")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | made


@pytest.mark.parametrize("name", READ | WRITTEN)
def test_the_published_schema_is_current(name):
    assert json.loads((FOLDER / f"{name}.json").read_text()) == schema(name), __doc__


def test_the_schema_of_a_post_says_what_the_contract_does():
    post = schema("post")
    assert post["properties"]["id"]["type"] == ["string", "integer"]
    assert {"required": ["images"]} in post["anyOf"]


if __name__ == "__main__":
    for name in READ | WRITTEN:
        (FOLDER / f"{name}.json").write_text(json.dumps(schema(name), indent=2) + "\n")
