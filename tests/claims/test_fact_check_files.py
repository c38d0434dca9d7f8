import gzip
import json

import pytest
from feeds import MAYOR, WATER, feed, google, review, serving
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream import limits
from veristream.errors import InputError, ServiceError, SettingsError
from veristream.sources.fact_checks import read_fact_check, records_in
from veristream.sources.ratings import Ratings
from veristream.training.loaders.fact_checks import FactCheckReader, summary

OURS = {
    "claim": WATER,
    "rating": "False",
    "url": "https://checks.test/water",
    "publisher": "Town Checks",
    "date": "2026-11-21",
}
ROW = f"{WATER},False,https://checks.test/water,Town Checks"


@pytest.fixture
def read(tmp_path):
    def read(content, name="list.json", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return list(FactCheckReader(warn=read.warnings.append, **options).read(str(tmp_path / name)).values())

    read.warnings = []
    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonld", review()),
        ("a.jsonld", [{"@type": "WebPage", "title": "Home"}, review()]),
        ("a.jsonld", {"@graph": [review(**{"@type": ["Review", "ClaimReview"]})]}),
        ("a.jsonld", review([{"@value": WATER.replace("'", "&#39;")}], author=[{"name": "Town Checks"}])),
        ("a.json", feed(review())),
        ("a.json", google()),
        ("a.json", [OURS]),
        ("a.json", json.dumps(feed(review())).encode("utf-16")),
        ("a.json", json.dumps(feed(review())).encode("utf-8-sig")),
        ("a.json.gz", gzip.compress(json.dumps(feed(review())).encode(), mtime=0)),
        ("a.jsonl", f"\n{json.dumps(OURS | {'rating': False})}\r\n\r\n"),
        ("a.jsonl", json.dumps(review())),
        ("a.csv", f"claim,rating,url,publisher,date\n{ROW},2026-11-21\n"),
        ("a.csv", f"Our checks\n\nClaim,Verdict,Link,Publisher,Date\r\n,,,,\r\n{ROW},21/11/2026\r\n"),
        ("a.txt", f"CLAIM,RATING,URL,PUBLISHER,DATE\n{ROW},21 Nov 2026".replace(",", ";")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_every_shape_gives_the_same_fact_check(read, name, content):
    [check] = read(content, name)
    assert check.model_dump(exclude_none=True) == OURS | {"id": read([OURS])[0].id, "truth": "false"}
    assert read.warnings == []


@pytest.mark.parametrize(
    ("truth", "ratings"),
    [
        (
            "false",
            ["FALSO.", "Pants on Fire!", "pants-fire", "YANLIŞ", "錯誤", "Fałsz", "2 [fabricated content]"],
        ),
        (
            "false",
            [
                "False. The bridge is open",
                "FALSO: as imagens são antigas",
                "This claim is 'false'.",
                "Not true",
            ],
        ),
        (
            "misleading",
            ["Half True", "Engañoso", "não_é_bem_assim", "Misleading/Partly false", "Verdadeiro, mas..."],
        ),
        ("misleading", ["Правда и манипуляция"]),
        ("true", ["TRUE", "mostly_true", "Correct Attribution", "Doğru"]),
        ("unrated", ["Unproven"]),
        (
            None,
            [
                "",
                "1",
                "Blue",
                "Not false",
                "False?",
                "True or false",
                "True. But the photo is old",
                "Hardly true",
            ],
        ),
    ],
)
def test_ratings_are_read_and_never_guessed(truth, ratings):
    assert [Ratings().read(rating) for rating in ratings] == [truth] * len(ratings)


def test_unknown_ratings_are_counted_and_can_be_mapped(read):
    reviews = [review(rating="Five Noses"), review(MAYOR, "Mostly False")]
    assert "could not be read: 1, such as 'Five Noses'" in summary(read(reviews))
    mapped = read(reviews, ratings=["five noses=FALSE", "mostly false=misleading"])
    assert [check.truth for check in mapped] == ["false", "misleading"]
    assert "could not" not in summary(mapped)
    with pytest.raises(SettingsError, match="WORDS=TRUTH"):
        Ratings(["Five Noses=bad"])


def test_a_bad_entry_costs_only_itself(read):
    lines = [
        "{",
        json.dumps({"rating": "False"}),
        json.dumps(OURS | {"id": []}),
        json.dumps({"title": MAYOR, "id": 7}),
    ]
    [check] = read("\n".join(lines), "a.jsonl")
    assert (check.id, check.title) == ("7", MAYOR)
    assert [warning.split(", ")[1][:7] for warning in read.warnings] == ["entry 1", "entry 2", "entry 3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(feed(review(), review(MAYOR)))[:-60], "not JSON"),
        ("[" * 5000 + "]" * 5000, "holds no fact-check"),
        ("text,label\nhello,fake\n", "no column named claim or title"),
        ("{}", "holds no fact-check"),
    ],
    ids=["cut", "deep", "posts", "empty"],
)
def test_a_wrong_file_is_refused_whole(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_only_a_web_link_is_kept(read):
    assert read(review(url="javascript:alert(1)"))[0].url is None


def test_pages_are_followed():
    def answer(path):
        return google(MAYOR) if "pageToken=two" in path and "key=k" in path else google(nextPageToken="two")

    with serving(answer) as url:
        assert [one.claim for one in FactCheckReader(warn=print).read(f"{url}?key=k").values()] == [
            WATER,
            MAYOR,
        ]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (503, "503"),
        ((f"claim\n{WATER}".encode(), 900), "ended early"),
        ((b"<html>", 0), "no column"),
        ([OURS] * 99, "limit"),
    ],
    ids=["status", "cut", "page", "large"],
)
def test_a_failed_download_names_its_cause_and_no_key(monkeypatch, reply, cause):
    monkeypatch.setattr(limits, "FEED_BYTES", 1000)
    with serving(lambda _: reply) as url, pytest.raises((ServiceError, InputError), match=cause) as failure:
        FactCheckReader(warn=print).read(f"{url}?key=secret")
    assert url in str(failure.value) and "secret" not in str(failure.value)


NAMES = st.sampled_from(
    [*review(), *OURS, "claimReview", "text", "name", "alternateName", "id", "truth", "@value"]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=6)
    )
)
def test_whatever_is_read_is_read_the_same_from_the_topic(document):
    for record in records_in(document):
        try:
            check = read_fact_check(record, Ratings())
        except ValueError:
            continue
        assert read_fact_check(json.loads(check.model_dump_json()), Ratings()) == check
