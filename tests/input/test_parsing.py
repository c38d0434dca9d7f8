import json
import tracemalloc
from datetime import UTC, datetime

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream import limits
from veristream.errors import PostError, SettingsError
from veristream.events import Author, Image, Post
from veristream.fields import parse_fields
from veristream.sources.feedback import parse_feedback as parse_with_faults
from veristream.sources.parser import Parser
from veristream.sources.parser import parse_author as author_in


def parse_post(raw, fields=None):
    parser = Parser(fields)
    [record] = parser.records(raw)
    post, faults = parser.read(record)
    return post, list(faults)


def parse_author(raw):
    return author_in(Parser().decode(raw))


def parse_feedback(raw):
    return parse_with_faults(raw, Parser())[0]


NINE = datetime(2027, 1, 22, 9, tzinfo=UTC)
FUZZ = settings(derandomize=True, deadline=None, max_examples=200)


def parsed(**given):
    return parse_post(json.dumps({"id": "p", "text": "hello"} | given).encode())


def refusal(raw, parse=parse_post):
    with pytest.raises(PostError) as caught:
        parse(raw if isinstance(raw, bytes) else json.dumps(raw).encode())
    return caught.value.code


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        (b"", "invalid_json"),
        (b'{"id": "p", "text": "cut', "invalid_json"),
        (b"\xff\xfe\x00", "invalid_json"),
        ([1], "not_an_object"),
        ({"text": "hello"}, "missing_id"),
        ({"id": True, "text": "hello"}, "invalid_id"),
        ({"id": 1.5e20, "text": "hello"}, "invalid_id"),
        ({"id": "x" * 2000, "text": "hello"}, "invalid_id"),
        ({"id": "p", "text": " \n", "images": []}, "empty_post"),
        ({"id": "p", "text": ["hello"]}, "empty_post"),
        ({"id": "p", "images": [{"path": "a.jpg"}]}, "empty_post"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_code(raw, code):
    assert refusal(raw) == code


@pytest.mark.parametrize("number", [0, 7, 2**63 + 1, 10**30 + 1])
def test_integer_ids_keep_every_digit(number):
    assert parsed(id=number)[0].id == str(number)


@pytest.mark.parametrize(
    "written",
    [
        "2027-01-22T09:00:00Z",
        "2027-01-22t09:00:00z",
        "2027-01-22T10:30:00.000000000+01:30",
        "2027-01-22 09:00:00",
        "2027-01-22 09:00:00 UTC",
        "Fri Jan 22 09:00:00 +0000 2027",
        "Fri, 22 Jan 2027 04:00:00 -0500",
        "1/22/2027 9:00 AM",
        "22/01/2027 09:00",
        "22.01.2027 09:00",
        "2027/01/22 09:00",
        1800608400,
        "1800608400.0",
        1800608400000,
        "1800608400000",
        46409.375,
    ],
)
def test_dates_are_read_in_their_usual_spellings(written):
    post, degraded = parsed(created_at=written)
    assert (post.created_at, degraded) == (NINE, [])


@pytest.mark.parametrize(
    "written",
    [
        "01/02/2027",
        "March",
        "9:00",
        "soon",
        5,
        True,
        1e300,
        {},
        "2027-01-22 09:00 CST",
        "0001-01-01T00:00+05:00",
    ],
)
def test_a_date_is_never_guessed(written):
    post, degraded = parsed(created_at=written)
    assert (post.created_at, degraded) == (None, ["created_at_invalid"])


@pytest.mark.parametrize(
    "written", [1200, 1200.0, "1200", " 1200.0 ", "1,200", "1.200", "1 200", "1,200.00", "1200,0", "1.2e3"]
)
def test_counts_are_read_in_their_usual_spellings(written):
    assert parsed(author={"followers": written})[0].author.followers == 1200


def test_nulls_are_absent_fields():
    author = {"id": 5, "verified": None, "followers": float("nan"), "friends": "", "created_at": "NaT"}
    post, degraded = parsed(body=None, images=[None, {"url": None}], created_at=None, author=author, other={})
    assert (post, degraded) == (Post(id="p", text="hello", author=Author(id="5")), [])


def test_a_bad_optional_field_costs_only_itself():
    author = {"id": "u", "followers": -1, "friends": "many", "posts": "12", "verified": "TRUE"}
    post, degraded = parsed(body=5, images=[5, {"path": "a.jpg"}, {"url": "http://a.test/1"}], author=author)
    assert post.images == [Image(url="http://a.test/1")]
    assert post.author == Author(id="u", posts=12, verified=True)
    assert degraded == [
        "body_invalid",
        "image_invalid",
        "image_path_refused",
        "author_followers_invalid",
        "author_friends_invalid",
    ]


def test_text_in_any_script_or_state_is_kept():
    assert parsed(text="新闻 خبر 🦈 \x00")[0].text == "新闻 خبر 🦈 \x00"
    assert parsed(text="cut \ud83e")[0].text == "cut \ufffd"
    assert parsed(text="None")[0].text == "None"
    assert parse_post(b'\xef\xbb\xbf{"id": 1, "text": "caf\xe9\n"}')[0].text == "caf\ufffd\n"


@pytest.mark.parametrize(
    "images",
    ["data:image/png;base64,QUI=", [{"url": "DATA:image/png,A%42"}], {"base64": "data:;base64,QUI="}],
)
def test_data_urls_become_inline_images(images):
    assert parsed(images=images)[0].images == [Image(base64="QUI=")]


def test_the_excess_over_a_limit_is_skipped_and_named():
    urls = [f"http://a.test/{n}" for n in range(limits.IMAGES)]
    assert parsed(body="x" * limits.TEXT_CHARS, images=urls)[1] == []
    post, degraded = parsed(body="x" * (limits.TEXT_CHARS + 1), images=["http://a.test/" + "x" * 9000, *urls])
    assert (len(post.body), len(post.images)) == (limits.TEXT_CHARS, limits.IMAGES - 1)
    assert degraded == ["body_over_limit", "image_url_over_limit", "images_over_limit"]


def test_size_and_nesting_are_refused_before_anything_is_built():
    large, deep = b" " * (limits.MESSAGE_BYTES + 1), b"[" * 200_000
    tracemalloc.start()
    try:
        assert (refusal(large), refusal(deep)) == ("message_too_large", "nesting_too_deep")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@FUZZ
@given(st.integers(60, 68), st.text('[]{}"\\ a', max_size=30), st.integers(0, 5))
def test_nesting_counts_structure_and_not_brackets_in_text(depth, text, siblings):
    value = text
    for _ in range(depth - 1):
        value = [text, value]
    record = {"id": "p", "text": "x" + text, "wide": [{}] * siblings, "deep": value}
    if depth > limits.NESTING:
        assert refusal(record) == "nesting_too_deep"
    else:
        assert parsed(**record)[0].text == "x" + text


def test_a_field_map_fits_a_platforms_event_and_still_takes_ours():
    fields = parse_fields(
        ["id=key", "text=payload.message", "images=payload.media.src", "author.id=by.0.name"]
    )
    event = {
        "key": 1,
        "payload": {"message": "hi", "media": [{"src": "http://a.test/1"}, {}]},
        "by": [{"name": "u"}],
    }
    ours = Post(id="1", text="hi", images=[Image(url="http://a.test/1")], author=Author(id="u"))
    assert parse_post(orjson.dumps(event), fields) == (ours, [])
    assert parse_post(ours.model_dump_json().encode(), fields) == (ours, [])


def test_a_map_that_borrows_one_of_our_names_leaves_our_own_posts_alone():
    fields = {"text": "title", "body": "text"}
    ours = Post(id="1", text="headline", body="article")
    assert parse_post(b'{"id": 1, "title": "headline", "text": "article"}', fields)[0] == ours
    assert parse_post(ours.model_dump_json().encode(), fields)[0] == ours


@pytest.mark.parametrize("pair", ["txet=message", "text", "author.name=x"])
def test_a_misspelt_field_map_is_an_error(pair):
    with pytest.raises(SettingsError):
        parse_fields([pair])


def test_the_content_hash_follows_edits_only():
    edits = [{}, {"text": "hello!"}, {"body": "more"}, {"images": ["http://a.test/1"]}]
    assert len({parsed(**edit)[0].content_hash for edit in edits}) == 4
    assert parsed(id="q", author={"followers": 5})[0].content_hash == parsed()[0].content_hash


def test_a_profile_needs_an_id():
    assert parse_author(b'{"id": 4, "followers": "9", "posts": []}') == (
        Author(id="4", followers=9),
        {"author_posts_invalid": "author.posts is not a count"},
    )
    assert parse_author(b'{"id": "Nan"}')[0].id == "Nan"
    assert refusal({"followers": 9}, parse_author) == refusal({"id": "null"}, parse_author) == "missing_id"


def test_feedback_is_never_guessed():
    given = {"id": 1, "at": 1800608400, "post_id": 2, "label": "FAKE", "post": {"text": "hi"}}
    feedback = parse_feedback(orjson.dumps(given))
    assert (feedback.at, feedback.label, feedback.post) == (NINE, "fake", Post(id="2", text="hi"))
    assert parse_feedback(orjson.dumps(given | {"label": None})).label is None
    assert refusal({"id": 1, "at": 1800608400, "post_id": 2}, parse_feedback) == "missing_label"
    assert refusal(given | {"label": 1}, parse_feedback) == "invalid_label"
    assert refusal(given | {"at": "today"}, parse_feedback) == "invalid_at"
    assert refusal(given | {"source": {"topic": "posts"}}, parse_feedback) == "invalid_source"


texts = st.text(st.characters(exclude_categories=()), max_size=12)
dateish = st.lists(
    st.sampled_from([*"0123456789-/.:+,eTZ ²٣", "Jan", "2027", "99", "PM", "UTC", "data:"]), max_size=14
).map("".join)
names = st.sampled_from(
    [*Post.model_fields, *Author.model_fields, *Image.model_fields, "topic", "offset", "0"]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | dateish,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
    max_leaves=8,
)


@FUZZ
@given(st.dictionaries(st.sampled_from(["body", "images", "created_at", "author"]), anything))
def test_no_optional_field_stops_scoring_and_what_is_read_reads_back_the_same(optional):
    post, _ = parsed(**optional)
    again, degraded = parse_post(post.model_dump_json().encode())
    assert post.text == "hello"
    assert (again.content_hash, again.created_at, again.author, degraded) == (
        post.content_hash,
        post.created_at,
        post.author,
        [],
    )


@FUZZ
@given(
    st.binary(max_size=40) | anything.map(lambda value: json.dumps(value).encode()),
    st.dictionaries(
        st.sampled_from(["id", "text", "images", "author.id"]),
        st.lists(names, min_size=1, max_size=3).map(".".join),
    ),
)
def test_any_message_gives_an_event_or_a_post_error(raw, fields):
    for parse in (lambda raw: parse_post(raw, fields)[0], lambda raw: parse_author(raw)[0], parse_feedback):
        try:
            assert parse(raw).model_dump_json()
        except PostError as error:
            assert error.code and str(error).encode()
