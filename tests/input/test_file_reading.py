import base64
import csv
import gzip
import io
import json
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from drawn import encoded, noise, picture, scene, serving
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from veristream import limits
from veristream.errors import InputError
from veristream.events import Author, Image, Post
from veristream.examples import POSTS
from veristream.models.images import from_base64
from veristream.models.samples import Sample
from veristream.training.loaders import Reader, row_hashes

TEXT = 'Café "news"; one, two\nthree'
CLEAN = [["id", "text", "author.followers", "label"], ["1", TEXT, "1200", "fake"], ["2", "None", "", "real"]]
EXPECTED = [
    (Post(id="1", text=TEXT, author=Author(followers=1200)), "fake"),
    (Post(id="2", text="None"), "real"),
]
RECORDS = [post.model_dump(mode="json") | {"label": label} for post, label in EXPECTED]
FUZZ = settings(derandomize=True, deadline=None, max_examples=150)


def table(rows=CLEAN, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def lines(records=RECORDS):
    return "".join(json.dumps(record) + "\n" for record in records)


class Folder:
    def __init__(self, path):
        self.path, self.warnings = path, []

    def write(self, name, content):
        (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def read(self, path, labels="optional", **options):
        self.reader = Reader(warn=self.warnings.append, cache=self.path / "cache", **options)
        return list(self.reader.rows(path, labels))

    def rows(self, name, content, labels="optional", **options):
        return self.read(self.write(name, content), labels, **options)

    def samples(self, rows):
        return [sample for _, sample in self.reader.samples(rows, picture)]

    def bad_lines(self):
        return [int(one.split(", line ")[1].split(":")[0]) for one in self.warnings if ": skipped: " in one]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


SAVED = {
    "plain.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "semicolons.csv": "sep=;\r\n" + table(delimiter=";"),
    "unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "old-mac.CSV": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "titled.csv": "Text\nPosts, exported on Monday\n,,,\n" + table() + ",,,\n\n",
    "headings.csv": table(
        [[" ID", "Text ", "Author Followers", "LABEL"], ["1", TEXT, "1,200", " Fake"], CLEAN[2]]
    ),
    "pandas.csv": table(
        [
            ["", "id", "text", "author", "label"],
            [0, 1.0, TEXT, {"followers": 1200}, "fake"],
            [1, 2.0, "None", "", "real"],
        ]
    ),
    "joined.csv": table(CLEAN[:2]) + "\ufeff" + table(CLEAN[::2]),
    "zipped.tsv.gz": gzip.compress(table(delimiter="\t").encode()),
    "plain.jsonl": "\n" + lines() + "\n",
    "powershell.jsonl": lines().replace("\n", "\r\n").encode("utf-16"),
    "no-suffix": lines(),
    "lines.json": lines(),
    "list.jsonl": json.dumps(RECORDS, indent=2),
    "list.json": json.dumps(RECORDS, indent=2),
    "columns.json": json.dumps({name: dict(enumerate(one[name] for one in RECORDS)) for name in RECORDS[0]}),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_like_a_clean_one(folder, name):
    assert [(row.post, row.label) for row in folder.rows(name, SAVED[name], "required")] == EXPECTED
    assert not folder.warnings


def test_a_code_page_is_named_and_never_guessed(folder):
    assert len(folder.rows("a.csv", table().encode("cp1252"))) == 1
    assert "line 2" in folder.warnings[0] and "--encoding" in folder.warnings[0]
    assert folder.rows("a.csv", table().encode("cp1252"), encoding="cp1252")[0].post.text == TEXT


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "id,message\n1,hi\n", {}, "no text column among 'id', 'message'.*--field text="),
        ("a.csv", "id,text\n1,hi\n", {}, "no label column"),
        ("a.csv", table(), {"fields": {"body": "artcle"}}, "no column 'artcle'"),
        ("a.csv", "text,Text,label\na,b,fake\n", {}, "two columns"),
        ("a.csv", "text,label\nhi,1\n", {}, "line 2: the label '1' could mean fake or real"),
        ("a.jsonl", '{"id": 1, "text": "hi", "label": true}', {}, "could mean fake or real"),
        ("a.xlsx", b"PK\x03\x04", {}, "save it as CSV"),
        ("a.csv.gz", gzip.compress(table().encode(), mtime=0)[:-12], {}, "cannot read"),
        ("a.json", '[\n{"id": 1,\n', {}, "not JSON"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(folder, name, content, options, message):
    with pytest.raises(InputError, match=message):
        folder.rows(name, content, "required", **options)


def test_a_users_columns_and_label_words(folder):
    content = table(
        [["Message", "Who", "verdict"], ["a", {"name": "u1"}, "0.0"], ["b", "", "TRUE"], ["c", "", "satire"]]
    )
    fields = {"text": "message", "author.id": "who.name", "label": "Verdict"}
    rows = folder.rows("own.csv", content, fields=fields, fake=["0"], real=["true"])
    assert [(row.post.id, row.post.text, row.label) for row in rows] == [
        ("own-1", "a", "fake"),
        ("own-2", "b", "real"),
    ]
    assert rows[0].post.author.id == "u1"
    assert "line 4: skipped: unknown label 'satire'" in folder.warnings[0]
    assert len(folder.rows("own.csv", content, "ignored", fields=fields)) == 3


def test_a_title_beside_text_is_the_headline(folder):
    [row] = folder.rows("news.csv", "title,text\nHeadline,Article\n")
    assert (row.post.text, row.post.body) == ("Headline", "Article")


def test_bad_lines_are_numbered_and_the_rest_is_read(folder, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARS", 1000)
    content = (
        f'{{"id": 1,\n\n[]\n{{"id": 2, "label": "fake"}}\n{"x" * 5000}\n{{"id": 3, "text": "hi"}}\n{lines()}'
    )
    assert [row.line for row in folder.rows("a.jsonl", content, "required")] == [7, 8]
    assert folder.bad_lines() == [1, 3, 4, 5, 6]
    assert folder.reader.tally.missing_rows == {None: 4, "fake": 1}


def test_a_stray_quote_or_comma_costs_only_its_own_line(folder):
    rows = folder.rows("a.csv", 'id,text\n1,"open\n2,b\n3,"c\nc"\n4,d,extra\n5,"never closed\n6,f\n')
    assert [(row.line, row.post.text) for row in rows] == [(3, "b"), (4, "c\nc"), (8, "f")]
    assert folder.bad_lines() == [2, 6, 7]


def test_quotes_are_text_in_a_tsv_that_quotes_nothing(folder):
    texts = ['"Stop" he said', '"open', "plain", 'a nail of 5"']
    rows = folder.rows("a.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert [row.post.text for row in rows] == texts


def test_an_ambiguous_date_is_named_and_degrades_its_row(folder):
    [row] = folder.rows("a.csv", "text,created_at\nhi,01/02/2027\n")
    assert (row.post.created_at, row.degraded) == (None, ["created_at_invalid"])
    assert "line 2: created_at '01/02/2027' is an ambiguous" in folder.warnings[0]


@pytest.mark.parametrize(
    "cell", ["{0}|{1}", "{0}, {1}", "{0};{1}", "{0}\n{1}", "['{0}', '{1}']", '[{{"url": "{0}"}}, "{1}"]']
)
def test_a_cell_may_list_several_images(folder, cell):
    urls = ["https://a.test/w_1,h_2/a.jpg", "https://a.test/b.jpg?from=https://b.test"]
    [row] = folder.rows("a.csv", table([["id", "image_url"], [1, cell.format(*urls)]]))
    assert [image.url for image in row.post.images] == urls


def test_samples_keep_order_and_count_missing_images_by_class(folder):
    folder.write("images/a.png", encoded())
    folder.write("images/page.jpg", "<html>")
    content = (
        "text,image,label\n"
        + "a,images\\a.png,real\n" * 100
        + "b,images/page.jpg,fake\n,gone.jpg,fake\nc,images,real\n"
    )
    samples = folder.samples(folder.rows("a.csv", content))
    assert [sample.post.id for sample in samples] == [f"a-{n}" for n in [*range(1, 102), 103]]
    assert [(len(one.pictures), one.degraded) for one in samples[-3:]] == [
        (1, []),
        (0, ["image_undecodable"]),
        (0, ["image_not_found"]),
    ]
    assert folder.reader.tally.summary() == (
        "Read 102 rows (1 fake, 101 real) naming 103 images (2 fake, 101 real). "
        "Missing: 1 row (1 fake, 0 real), 3 images (2 fake, 1 real). Bad lines: 1."
    )


def test_a_url_is_fetched_once_ever_and_only_from_allowed_hosts(folder):
    with serving() as server:
        server.routes["/a.png"] = encoded()
        content = "text,image_url\n" + f"hi,{server.url('/a.png')}\n" * 30
        assert {tuple(one.degraded) for one in folder.samples(folder.rows("a.csv", content))} == {
            ("image_url_refused",)
        }
        for _ in range(2):
            samples = folder.samples(folder.rows("a.csv", content, image_hosts=["127.0.0.1"]))
            assert [len(sample.pictures) for sample in samples] == [1] * 30
        assert server.hits == {"/a.png": 1}


def test_inlining_keeps_bytes_that_fit_shrinks_the_rest_and_sends_no_other_file(folder):
    photo = folder.write("photo.jpg", encoded(noise(1200, 900), "JPEG")).read_bytes()
    folder.write("notes.txt", "private")
    [row] = folder.rows("a.csv", "text,images\nhi,photo.jpg|notes.txt\n")
    assert folder.reader.inlined(row, 2**22).images == [
        Image(base64=base64.b64encode(photo).decode()),
        Image(path="notes.txt"),
    ]
    small = folder.reader.inlined(row, 200_000)
    assert len(small.model_dump_json()) <= 200_000
    assert picture(from_base64(small.images[0].base64)).pixels.mean() == pytest.approx(127, abs=3)


def test_an_image_of_too_many_pixels_is_still_seen_as_such_by_the_worker(folder, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 1000)
    folder.write("huge.png", encoded(noise(600, 600)))
    [row] = folder.rows("a.csv", "text,images\nhi,huge.png\n")
    [image] = folder.reader.inlined(row).images
    assert len(image.base64) < 200_000
    with pytest.raises(InputError, match="over 1000 pixels"):
        picture(from_base64(image.base64))


def test_profiles_are_read_for_a_backfill(folder):
    reader = Reader(warn=folder.warnings.append)
    assert list(reader.authors(folder.write("a.csv", "ID;Followers\nu1;5\n;6\n"))) == [
        Author(id="u1", followers=5)
    ]
    assert folder.bad_lines() == [3]


def test_a_row_is_known_by_all_its_content():
    def hashes(text, body="", *images):
        return row_hashes(
            Sample(Post(id=text, text=text, body=body), [picture(encoded(one)) for one in images])
        )

    logo = scene()
    seen = hashes("Big News", "The story.", logo)
    assert hashes(" big  NEWS", "the story.", logo) == seen
    others = [
        hashes("Big News", "Another.", logo),
        hashes("Other", "", logo),
        hashes("Big News", "The story.", scene(9, 9)),
    ]
    assert all(seen.isdisjoint(other) for other in others)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_memory_is_flat_in_the_length_of_a_file(folder, name):
    def peak(rows):
        post = {"id": "p", "text": "word " * 100}
        file = folder.write(
            name, lines([post] * rows) if "json" in name else table([post] + [post.values()] * rows)
        )
        reader = Reader()
        tracemalloc.start()
        try:
            assert sum(1 for _ in reader.samples(reader.rows(file), picture)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < peak(300) + 200_000


def test_the_examples_are_clean(folder):
    samples = folder.samples(folder.read(POSTS, "required"))
    assert (len(samples), sum(len(sample.pictures) for sample in samples), folder.warnings) == (14, 7, [])


def test_fakeddit_reads_one_as_true_and_finds_its_images(folder):
    header = ["clean_title", "created_utc", "hasImage", "id", "linked_submission_id", "title", "2_way_label"]
    rows = [
        ["a cat", "1500000000.0", True, "x1", "", "PsBattle: A cat", 1],
        ["edit", "", True, "x2", "x1", "", 0],
        ["", "", False, "x3", "", "", 0],
    ]
    folder.write("public_image_set/x1.jpg", encoded())
    folder.write("multimodal_train.tsv", table([header, *rows], delimiter="\t"))
    rows = folder.read(folder.path, "required")
    assert [(row.post.text, row.label, row.group) for row in rows] == [
        ("a cat", "real", "x1"),
        ("edit", "fake", "x1"),
    ]
    assert [len(sample.pictures) for sample in folder.samples(rows)] == [1, 0]
    tally = folder.reader.tally
    assert (tally.missing_rows, tally.missing_images, tally.bad_lines) == ({"fake": 1}, {"fake": 1}, 0)


def test_fakenewsnet_csv_takes_its_label_from_its_name_and_holds_huge_cells(folder):
    content = table(
        [["id", "news_url", "title", "tweet_ids"], ["p1", "a.test", "Headline", "12345\t" * 100_000]]
    )
    [row] = folder.rows("politifact_fake.csv", content, "required")
    assert (row.post, row.label) == (Post(id="p1", text="Headline"), "fake")


def test_fakenewsnet_folders_give_articles_with_their_sharers(folder):
    def user(number, followers):
        return {"id": number, "followers_count": followers, "created_at": "Wed Jun 06 00:00:00 +0000 2012"}

    files = {
        "gossipcop/real/g1/news content.json": {
            "title": "Headline",
            "text": "Article",
            "top_img": "",
            "publish_date": 1.5e9,
        },
        "gossipcop/real/g1/tweets/1.json": {"user": user(7, 10)},
        "gossipcop/real/g1/retweets/1.json": {"retweets": [{"user": user(7, 10)}, {"user": user(8, 20)}]},
        "user_profiles/7.json": user(7, 11),
        "politifact/fake/p1/news content.json": {"title": "", "text": ""},
        "politifact/fake/p2/tweets/2.json": {"user": user(7, 10)},
    }
    for name, content in files.items():
        folder.write(name, json.dumps(content))
    [row] = folder.read(folder.path, "required")
    [sample] = folder.samples([row])
    assert (row.label, row.post.text, row.post.body, sample.at.year) == ("real", "Headline", "Article", 2017)
    assert [(author.id, author.followers) for author in sample.authors] == [("7", 11), ("8", 20)]
    assert (folder.reader.tally.missing_rows, folder.warnings) == ({"fake": 2}, [])


def test_mediaeval_reads_both_column_orders_with_images_and_authors(folder):
    when = "Wed Apr 17 18:57:37 +0000 2013"
    folder.write(
        "devset/posts.txt",
        f'post_id\tpost_text\tuser_id\timage_id(s)\tusername\ttimestamp\tlabel\n1\t"Look"\t9\ta_1,a_2\tu\t{when}\tfake\n',
    )
    folder.write("devset/Images/An Event/fakes/a_2.jpg", encoded())
    folder.write("devset/dataset_features/user_features.txt", "post_id, num_friends, is_verified\n1,5,true\n")
    folder.write(
        "testset/posts_groundtruth.txt",
        f"post_id\tpost_text\tuser_id\tusername\timage_id\ttimestamp\tlabel\n2\ta\\nb\t8\tv\tb_1\t{when}\treal\n",
    )
    rows = folder.read(folder.path, "required")
    assert [(row.post.text, row.label, row.group) for row in rows] == [
        ('"Look"', "fake", "a_1"),
        ("a\nb", "real", "b_1"),
    ]
    first, second = folder.samples(rows)
    assert (len(first.pictures), first.authors, second.authors) == (
        1,
        [Author(id="9", friends=5, verified=True)],
        [],
    )
    assert first.at == datetime(2013, 4, 17, 18, 57, 37, tzinfo=UTC)


@FUZZ
@given(
    st.lists(st.text('ab",;|\t\n é🦈', max_size=8).map("x{}".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_reads_back(tmp_path_factory, texts, separator):
    # Such a cell can be, byte for byte, two rows of a TSV that quotes nothing, and is then read as those.
    assume(not (separator == "\t" and any("\t" in text and "\n" in text for text in texts)))
    content = table(
        [["id", "text", "label"], *([n, text, "fake"] for n, text in enumerate(texts))], delimiter=separator
    )
    assert [
        row.post.text for row in Folder(tmp_path_factory.getbasetemp()).rows("fuzz.csv", content)
    ] == texts


pieces = [
    b"id",
    b"text",
    b"images",
    b"author",
    b"label",
    b",",
    b"\t",
    b"\n",
    b"\r",
    b'"',
    b"[",
    b"]",
    b"{",
    b"}",
    b":",
    b"1",
    b"\0",
    b"\xff",
    b"\xfe",
    b"\\ud800",
]


@FUZZ
@given(
    st.sampled_from([b"", b"id,text,images,author,group\n1,a,", b'{"id":1,"text":"a","images":']),
    st.lists(st.sampled_from(pieces), max_size=20).map(b"".join),
    st.sampled_from(["fuzz.csv", "fuzz.json", "fuzz.jsonl", "fuzz"]),
)
def test_any_bytes_give_samples_bad_lines_or_an_input_error(tmp_path_factory, start, rest, name):
    folder = Folder(tmp_path_factory.getbasetemp())
    with suppress(InputError):
        assert all(sample.post.content_hash for sample in folder.samples(folder.rows(name, start + rest)))
