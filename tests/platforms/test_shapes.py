"""Each platform's events as posts."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import AT, DID, JOINED, blob, reply, skeet, streamed, toot, tweet, uri

from veristream.errors import PostError, SettingsError
from veristream.events import Author, Image, Post
from veristream.settings import Settings
from veristream.sources.parser import Parser

TEXT = 'Fish & chips <b>cure</b> "everything" &amp; more'
PROFILE = {"id": "ada", "created_at": JOINED, "followers": 120, "friends": 300, "posts": 4100}
PICTURES = {"$type": "app.bsky.embed.images", "images": [{"alt": "a cat", "image": blob("c1")}]}
CARD = {
    "external": {"uri": "https://news.example", "title": "Title", "description": "More", "thumb": blob("c2")}
}
QUOTE = {"record": {"uri": uri("0"), "cid": "c"}}
ATTACHED = [
    {
        "type": "image",
        "url": "https://m.example/1",
        "preview_url": "https://m.example/s",
        "description": "a cat",
    },
    {"type": "video", "url": "https://m.example/2.mp4", "preview_url": "https://m.example/2"},
    {"type": "unknown", "url": None, "remote_url": "https://m.example/3"},
    {"type": "audio", "url": "https://m.example/4.mp3", "preview_url": None, "description": "a speech"},
]
LINKED = {
    "urls": [{"title": "Title", "images": [{"url": "https://m.example/c"}]}, {"url": "L", "media_key": "3_1"}]
}
FULL = {
    "bluesky": skeet("1", "mine", {"record": QUOTE, "media": PICTURES | CARD}),
    "mastodon": toot(
        "1",
        "mine",
        media_attachments=ATTACHED,
        card={"title": "Title", "description": "More", "image": "https://m.example/c"},
        quote={"state": "accepted", "quoted_status": toot("0", "theirs")},
        poll={"options": [{"title": "yes"}]},
    ),
    "x": reply(
        tweet(
            "1",
            "mine L",
            attachments={"media_keys": ["3_1", "7_2", "7_3"], "poll_ids": ["p"]},
            entities=LINKED,
            referenced_tweets=[{"type": "replied_to", "id": "9"}, {"type": "quoted", "id": "0"}],
        ),
        tweets=[tweet("0", "theirs"), tweet("9", "not shown")],
        polls=[{"id": "p", "options": [{"label": "yes"}]}],
        media=[
            {"media_key": "3_1", "type": "photo", "url": "https://m.example/1", "alt_text": "a cat"},
            {"media_key": "7_2", "type": "video", "preview_image_url": "https://m.example/2"},
        ],
    ),
}


def parsed(platform, event, **more):
    return Parser.of(Settings(platform=platform, **more)).posts(json.dumps(event).encode())


def one(platform, event, **more):
    [(post, faults)] = parsed(platform, event, **more)
    assert faults == {}
    return post


def picture(cid):
    return f"https://cdn.bsky.app/img/feed_fullsize/plain/{DID}/{cid}@jpeg"


@pytest.mark.parametrize(
    ("platform", "event", "ours"),
    [
        ("bluesky", skeet("1", TEXT), {"id": uri("1"), "author": {"id": DID}}),
        ("mastodon", toot("1", TEXT), {"reach": 600}),
        ("mastodon", streamed("update", toot("1", TEXT)), {"reach": 600}),
        ("mastodon", streamed("status.update", toot("1", TEXT)), {"reach": 600}),
        ("mastodon", {"event": "status.created", "object": toot("1", TEXT)}, {"reach": 600}),
        ("mastodon", toot("1", "", reblog=toot("0", TEXT)), {"reach": 600}),
        ("x", reply(tweet("1", TEXT)), {"reach": 9000}),
        ("x", reply([tweet("1", "Fish…", note_tweet=tweet("1", TEXT))]), {"reach": 9000}),
        ("x", reply(tweet("2", TEXT, edit_history_tweet_ids=["1", "2"])), {"reach": 9000}),
        (
            "x",
            reply(
                tweet("1", "RT @b: Fish…", referenced_tweets=[{"type": "retweeted", "id": "0"}]),
                tweets=[tweet("0", TEXT)],
            ),
            {"reach": 9000},
        ),
        ("x", tweet("1", TEXT, author=reply({})["includes"]["users"][0]), {"reach": 9000}),
    ],
)
def test_an_event_is_the_post_that_our_shape_gives(platform, event, ours):
    post = one(platform, event)
    ours = {
        "id": "1",
        "text": TEXT,
        "created_at": AT,
        "author": PROFILE,
        "lang": "en",
        "url": post.url,
    } | ours
    assert post == one(platform, ours) == one(None, ours)
    assert post.url.startswith("https://")


def test_bluesky_embeds():
    post = one("bluesky", FULL["bluesky"])
    assert post.images == [Image(url=picture("c1"), alt="a cat"), Image(url=picture("c2"))]
    assert post.quoted == f"Title\nMore\n{uri('0')}"
    assert one("bluesky", skeet("1", "", QUOTE)).quoted == uri("0")
    gallery = {"items": [{"image": {"cid": "../old"}}]}
    assert one("bluesky", skeet("1", "", gallery)).images == [Image(url=picture("..%2Fold"))]
    video = skeet("1", "", {"video": blob("v"), "alt": "a clip"})
    own = one("bluesky", video, bluesky_previews="https://own.example/{cid}.jpg")
    assert own.images == [Image(url="https://own.example/v.jpg", alt="a clip", video=True)]


def test_mastodon_shows_more_than_its_content():
    post = one("mastodon", FULL["mastodon"])
    assert (post.text, post.quoted) == ("mine\nyes", "theirs\nTitle\nMore")
    assert post.images == [
        Image(url="https://m.example/1", alt="a cat"),
        Image(url="https://m.example/2", video=True),
        Image(url="https://m.example/3"),
        Image(alt="a speech", video=True),
        Image(url="https://m.example/c"),
    ]
    content = (
        '<p>Hi <a href="x" title="a>b">@<span>bo</span></a><br />2 &lt; 3</p><ul><li>a</li><li>b</li></ul>'
    )
    warned = toot("1", "", content=content, spoiler_text="politics")
    assert one("mastodon", warned).text == "politics\nHi @bo\n2 < 3\na\nb"


def test_x_joins_its_includes():
    post = one("x", FULL["x"])
    assert (post.text, post.quoted, post.author) == ("mine\nyes", "theirs\nTitle", Author(**PROFILE))
    assert post.images == [
        Image(url="https://m.example/1", alt="a cat"),
        Image(url="https://m.example/2", video=True),
        Image(video=True),
        Image(url="https://m.example/c"),
    ]
    [(_, faults)] = parsed("x", reply(tweet("1", "look", attachments={"media_keys": ["3_1"]})))
    assert list(faults) == ["image_invalid"]


def test_a_bad_post_in_a_page_costs_only_itself():
    first, bad, last = parsed("x", reply([tweet("1", "a"), tweet("2", ""), tweet("3", "c")]))
    assert (first[0].id, bad.code, bad.post_id, last[0].id) == ("1", "empty_post", "2", "3")
    with pytest.raises(PostError, match="1001 posts"):
        parsed("x", reply([tweet("1", "a")] * 1001))


@pytest.mark.parametrize(
    ("platform", "event", "post_id"),
    [
        ("bluesky", skeet("1", "", operation="delete"), uri("1")),
        ("mastodon", streamed("delete", "1"), "1"),
        ("x", {"data": {"delete": {"tweet": {"id": "1", "author_id": "a"}, "event_at": AT}}}, "1"),
        (None, {"id": 1, "deleted": "yes", "text": "not kept"}, "1"),
    ],
)
def test_deletions(platform, event, post_id):
    assert one(platform, event) == Post(id=post_id, deleted=True)


@pytest.mark.parametrize(
    ("platform", "event"),
    [
        ("bluesky", skeet("1", "", kind="like")),
        ("bluesky", skeet("1", "", kind="like", operation="delete")),
        ("bluesky", {"did": DID, "time_us": 1, "kind": "identity", "identity": {}}),
        ("mastodon", streamed("notification", {"type": "favourite"})),
        ("mastodon", {"stream": ["user"], "event": "filters_changed"}),
        ("x", {"meta": {"result_count": 0}}),
        ("x", {"errors": [{"title": "operational-disconnect"}]}),
        ("x", {"data": {"user_protect": {"user": {"id": "1"}, "event_at": AT}}}),
    ],
)
def test_other_events_hold_no_post(platform, event):
    assert parsed(platform, event) == []


@pytest.mark.parametrize("platform", FULL)
def test_what_no_platform_sends_is_never_skipped_in_silence(platform):
    for event in ({"text": "no id", "meta": {}}, {"data": {"message": "a"}}, {"event": "a", "payload": {}}):
        [error] = parsed(platform, event)
        assert (error.code, "--platform" in str(error)) == ("missing_id", False)


@pytest.mark.parametrize("platform", FULL)
def test_without_the_setting_the_error_names_it(platform):
    [error] = parsed(None, FULL[platform])
    assert f"use --platform {platform}" in str(error)


def test_the_field_map_still_sees_the_events_own_fields():
    assert one("mastodon", toot("1", "a", uri="urn:1"), fields={"id": "uri"}).id == "urn:1"


def test_carried_fields_leave_the_content_hash_alone_and_a_bad_one_costs_only_itself():
    plain = one(None, {"id": 1, "text": "a"})
    carried = one(None, {"id": 1, "text": "a", "lang": "de", "url": "u", "reach": "1,200", "deleted": False})
    assert (carried.reach, carried.content_hash) == (1200, plain.content_hash)
    [(post, faults)] = parsed(
        None, {"id": 1, "text": "a", "lang": "x" * 99, "url": 3, "reach": -1, "deleted": 7}
    )
    assert (post, set(faults)) == (plain, {f"{name}_invalid" for name in ("lang", "url", "reach", "deleted")})


@pytest.mark.parametrize(
    ("key", "post_id"),
    [(b"p1", "p1"), (b'{"pk": 7}', "7"), (b'{"schema": {}, "payload": {"id": 7}}', "7")]
    + [(key, None) for key in (None, b"", b"{", b'{"a": 1, "b": 2}', b"\0\0\0\0\1x")],
)
def test_a_tombstones_key(key, post_id):
    assert Parser().deleted_id(key) == post_id


@pytest.mark.parametrize(
    "wrong",
    [{"platform": "myspace"}, {"bluesky_pictures": "{0.x}{cid}"}, {"schema_registry": "http://a:b@c"}],
)
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(SettingsError, match=next(iter(wrong))):
        Settings(**wrong)


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, inner in inside:
        yield (*path, step)
        yield from places(inner, (*path, step))


ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "url", "x"]), inner),
    max_leaves=3,
)
ESSENTIAL = {"id", "did", "commit", "collection", "rkey", "record", "text", "content", "account", "data"}


@pytest.mark.parametrize("platform", FULL)
@settings(max_examples=300, derandomize=True, deadline=None)
@given(data=st.data())
def test_no_wrong_part_hides_the_text(platform, data):
    event = holder = copy.deepcopy(FULL[platform])
    *steps, last = data.draw(st.sampled_from(list(places(event))))
    for step in steps:
        holder = holder[step]
    holder[last] = data.draw(ANY)
    if last in ESSENTIAL or "reblog" in (last, *steps) or "edit_history_tweet_ids" in steps:
        with suppress(PostError):
            parsed(platform, event)
    else:
        [(post, _)] = parsed(platform, event)
        assert "mine" in post.text
        assert post.model_dump_json()
