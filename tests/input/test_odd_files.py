"""A file is read whole, or refused with its cause."""

import bz2
import gzip
import json
import lzma
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from veristream.cli.main import app
from veristream.errors import InputError, SettingsError
from veristream.fields import parse_fields
from veristream.settings import Settings
from veristream.sources import values
from veristream.sources.parser import Parser
from veristream.training.loaders import Reader

POST = b'{"id": 1, "text": "hello"}\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, *fields):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Reader(fields=parse_fields(fields)).rows(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (
            "1.json\tfalse\tTaxes doubled\t0\n2.json\ttrue\tClinics grew\t3\n3.json\tfalse\tJobs fell\t0\n",
            ["text=3"],
        ),
        ("1.json\tfalse\tTaxes doubled\t3\n2.json\ttrue\tClinics grew\t0\n", ["text=3"]),
        ("1\tTaxes doubled\tspeech\n2\tClinics grew\ttext\n3\tJobs fell\tradio\n", []),
    ],
)
def test_a_row_of_data_is_never_taken_for_the_header(read, content, fields):
    with pytest.raises(InputError, match="does not begin with a header"):
        read("a.tsv", content, *fields)


def test_columns_that_pandas_numbered_are_a_header(read):
    assert [row.post.text for row in read("a.csv", ",0,1\n0,x,hello\n1,y,again\n", "text=1")] == [
        "hello",
        "again",
    ]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (bz2.compress(POST), "bzip2"),
        (lzma.compress(POST), "xz"),
        (b"\x28\xb5\x2f\xfd" + bytes(20), "zstd"),
        (b'window.YTD.tweets.part0 = [\n  {"tweet": {"id": "1"}}\n]', "JSON inside a script"),
        (b'var posts = [{"id": 1}];', "JSON inside a script"),
        (b"<!DOCTYPE html><table>", "HTML"),
        (b"\x80\x04\x95\x10\x00\x00pickle", "binary"),
    ],
)
def test_a_file_that_is_no_table_is_named(read, content, named):
    with pytest.raises(InputError, match=named):
        read("a.data", content)


def test_gzip_is_known_by_its_content(read):
    assert read("a.jsonl", gzip.compress(POST))[0].post.text == "hello"


def test_the_first_path_that_is_present_counts(read):
    lines = [{"id": 1, "full": "RT cut…", "original": {"full": "whole"}}, {"id": 2, "full": "own"}]
    pairs = "text=original.full", "text=full"
    rows = read("a.jsonl", "\n".join(map(json.dumps, lines)), *pairs)
    assert [row.post.text for row in rows] == ["whole", "own"]
    assert [row.post.text for row in read("a.csv", "full,original.full\ncut,whole\nown,\n", *pairs)] == [
        "whole",
        "own",
    ]
    assert Settings(fields=",".join(pairs)).fields == {"text": ["original.full", "full"]}


@pytest.mark.parametrize(
    ("media", "path", "urls", "degraded"),
    [
        ('[{"url": "https://a.test/1"}]', "after.media.url", ["https://a.test/1"], []),
        ('["https://a.test/1"]', "after.media", ["https://a.test/1"], []),
        ('[{"url": "https://a.te', "after.media.url", [], ["image_invalid"]),
    ],
)
def test_a_path_goes_on_into_a_string_of_json(media, path, urls, degraded):
    [(post, faults)] = Parser({"images": path}).posts(
        json.dumps({"id": 1, "text": "x", "after": {"media": media}}).encode()
    )
    assert ([image.url for image in post.images], list(faults)) == (urls, degraded)


@pytest.mark.parametrize(
    "written", ["2021-04-18 14:03:11 EDT", "2021-04-18 20:03:11 CEST", "Sun Apr 18 18: 03: 11 +0000 2021"]
)
def test_zone_names_and_spaced_clocks_are_read(written):
    assert values.time(written) == datetime(2021, 4, 18, 18, 3, 11, tzinfo=UTC)


def test_a_zone_with_two_meanings_is_named():
    [(_, faults)] = Parser().posts(b'{"id": 1, "text": "x", "created_at": "2021-04-18 14:03 IST"}')
    assert "'2021-04-18 14:03 IST' is in the zone IST, which" in faults["created_at_invalid"]


@pytest.mark.parametrize(
    ("others", "month"),
    [(["22/11/2026"], 3), (["11/22/2026"], 4), (["22/11/2026"] * 2, 3), (["05/06/2026"], None)],
)
def test_a_later_date_settles_the_order_of_day_and_month(read, others, month):
    first, *rest = read(
        "a.csv", "text,created_at\n" + "".join(f"x,{one}\n" for one in ["04/03/2026 09:15", *others])
    )
    assert (first.post.created_at and first.post.created_at.month, len(rest)) == (month, len(others))
    assert first.degraded == ([] if month else ["created_at_invalid"])


@pytest.mark.parametrize(
    "command",
    ["evaluate a.csv --predictions p.xlsx", "evaluate a.csv --report r.pdf", "export labels.csv"],
)
def test_an_output_is_never_written_under_another_formats_name(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = CliRunner().invoke(app, command.split()).exception
    assert isinstance(error, SettingsError) and "end its name with" in str(error)
    assert not list(tmp_path.iterdir())
