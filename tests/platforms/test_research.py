"""Parquet, platforms' files, and `veristream.classify`."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from drawn import encoded
from shapes import skeet, toot, uri
from typer.testing import CliRunner

import veristream
from veristream.cli.main import app
from veristream.errors import InputError, SettingsError
from veristream.events import Post, Verdict
from veristream.models.classifier import Classifier
from veristream.training import in_memory
from veristream.training.loaders import Reader

FRAME = pd.DataFrame(
    {
        "ID": [2**60 + 1, 2, 3],
        "Title": ["fake, one", "plain\nlines", None],
        "label": ["fake", "real", "real"],
        "created_at": pd.to_datetime(["2027-01-02 09:00:00.000000001", None, None], utc=True),
        "author.followers": [12, np.nan, 3],
        "image": [None, None, "a.png"],
    }
)


@pytest.fixture(autouse=True)
def model(monkeypatch, classifier, tmp_path):
    monkeypatch.setattr(Classifier, "load", lambda *_, **__: classifier)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(encoded())
    yield
    in_memory._classifier.cache_clear()


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def rows(path):
    return [(row.post, row.label, row.degraded) for row in Reader().rows(path)]


def outcomes(verdicts):
    return [one and (one.post_id, one.decision) for one in verdicts]


def test_parquet_gives_the_rows_of_the_same_table_as_csv(tmp_path):
    FRAME.to_csv("a.csv")
    FRAME.to_parquet("named.otherwise")
    assert rows(tmp_path / "named.otherwise") == rows(tmp_path / "a.csv")
    assert [post.id for post, *_ in rows(tmp_path / "a.csv")] == [str(2**60 + 1), "2", "3"]


def test_parquet_with_nested_values_and_pictures(tmp_path):
    row = {"text": "é".encode(), "image": {"bytes": encoded(), "path": "gone.png"}, "author": {"id": 4}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "a.parquet")
    [(post, _, degraded)] = rows(tmp_path)
    assert (post.id, post.text, post.author.id, degraded) == ("a-1", "é", "4", [])
    assert json.loads(run("classify a.parquet").stdout)["signals"]["pictures"] == 1


def test_damaged_parquet_is_named(tmp_path):
    (tmp_path / "a.parquet").write_bytes(FRAME.to_parquet()[:-20])
    with pytest.raises(InputError, match="as Parquet"):
        rows(tmp_path / "a.parquet")


def test_verdicts_and_predictions_are_written_as_parquet(tmp_path):
    FRAME.to_parquet("a.parquet")
    run("classify a.parquet --out v.parquet")
    run("classify a.parquet --out v.jsonl")
    table = pyarrow.parquet.read_table("v.parquet").to_pylist()
    stored = [Verdict(**row | {"signals": json.loads(row["signals"])}) for row in table]
    printed = map(Verdict.model_validate_json, (tmp_path / "v.jsonl").read_text().splitlines())
    varying = {"scored_at": True, "signals": {"batch"}}
    assert [one.model_dump(exclude=varying) for one in stored] == [
        one.model_dump(exclude=varying) for one in printed
    ]
    run("evaluate a.parquet --predictions p.parquet")
    assert pd.read_parquet("p.parquet").predicted.tolist() == ["fake", "real", "real"]
    with pytest.raises(SettingsError, match="also an input"):
        run("classify a.parquet --out a.parquet")


def test_a_file_of_a_platforms_events(tmp_path):
    events = [skeet("1", "fake"), skeet("2", "", kind="like"), skeet("1", "", operation="delete")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, events)))
    pd.DataFrame(events).to_parquet("a.parquet")
    for command in ("a.jsonl --platform bluesky", "a.parquet --set platform=bluesky"):
        result = run(f"classify {command}")
        verdicts = map(Verdict.model_validate_json, result.stdout.splitlines())
        assert outcomes(verdicts) == [(uri("1"), "flag"), (uri("1"), "allow")]
        assert result.exit_code == 0 and "Events without a post: 1" in result.stderr
    assert "use --platform bluesky" in run("classify a.jsonl").stderr


def test_a_labelled_post_is_an_example_even_if_it_was_deleted(tmp_path):
    (tmp_path / "a.csv").write_text("text,label,deleted\nfake,fake,true\nplain,real,false")
    assert json.loads(run("evaluate a.csv --json").stdout)["accuracy"] == 1


def test_classify_takes_strings_dicts_and_posts_and_keeps_their_places(caplog):
    posts = [
        "fake",
        "",
        {"id": 7, "images": [encoded()]},
        np.nan,
        Post(id="p", text="dubious"),
        {"images": "no.png"},
    ]
    found = veristream.classify(iter(posts))
    assert outcomes(found) == [("post-1", "flag"), None, ("7", "allow"), None, ("p", "review"), None]
    assert [f"line {number}: skipped" in caplog.text for number in (1, 2, 4, 6)] == [False, True, True, True]
    assert outcomes(veristream.classify("fake")) == [("post-1", "flag")]
    assert veristream.classify([]) == []
    assert outcomes(veristream.classify([toot("9", "fake")], platform="mastodon")) == [("9", "flag")]


def test_classify_takes_a_data_frame_or_its_column():
    expected = [(str(2**60 + 1), "flag"), ("2", "allow"), ("3", "allow")]
    assert (
        outcomes(veristream.classify(FRAME))
        == outcomes(veristream.classify(FRAME.convert_dtypes()))
        == expected
    )
    assert outcomes(veristream.classify(FRAME.Title)) == [("post-1", "flag"), ("post-2", "allow"), None]
    renamed = FRAME.rename(columns={"Title": "tweet"}).drop(columns="image")
    assert outcomes(veristream.classify(renamed, fields={"text": "tweet"})) == [*expected[:2], None]
    with pytest.raises(InputError, match="no text column"):
        veristream.classify(renamed)


def test_classify_matches_fact_checks(tmp_path, claim_models):
    claim = "The harbour bridge in Eldermouth was sold to a foreign bank"
    (tmp_path / "checks.csv").write_text(f"claim,rating\n{claim},False")
    [verdict] = veristream.classify([claim], fact_checks=tmp_path / "checks.csv")
    assert verdict.reasons == ["asserts_false_claim"]
