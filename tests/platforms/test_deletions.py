"""Platforms' events and deletions, through a worker."""

import pytest
from drawn import encoded, scene, serving
from harness import caught_up, produce, read, veristream, wait_for
from shapes import DID, blob, reply, skeet, tweet, uri

from veristream.versions import standing


def story(feed, post_id):
    return [(one.decision, one.reasons[:1]) for one in feed(until="end") if one.post_id == post_id]


HELD_THEN_DELETED = [("flag", ["high_score"]), ("allow", ["deleted"])]


def test_jetstream_is_scored_and_a_deletion_follows_the_hold(settings, client, start_worker):
    events = [
        skeet("1", "fake news", {"images": [{"alt": "", "image": blob("gif")}]}),
        skeet("2", "", kind="like"),
        skeet("3", "", {"video": {"mimeType": "video/mp4"}}),
        skeet("4", "", {"images": [{"alt": "a cat", "image": blob("gone")}]}),
        {"id": "ours", "text": "dubious"},
    ]
    produce(settings, events)
    result = veristream(settings, "check")
    assert result.returncode == 1 and "4 look like events of bluesky: use --platform bluesky" in result.stdout
    assert "hold no post (1)" in veristream(settings, "check", "--platform", "bluesky", check=True).stdout

    with serving() as server:
        server.routes[f"/{DID}/gif"] = encoded(
            scene(), "GIF", save_all=True, append_images=[scene().rotate(90)]
        )
        pictures = {"bluesky_pictures": server.url("/{did}/{cid}"), "image_hosts": [server.url("")[7:]]}
        worker = start_worker(platform="bluesky", **pictures)
        read(settings, settings.topics.verdicts, 4)
    verdicts = {one.post_id: one for one in client.verdicts(until="end")}
    assert verdicts[uri("1")].signals["pictures"] == 2
    assert [(verdicts[uri(key)].decision, verdicts[uri(key)].degraded) for key in "34"] == [
        ("allow", ["video_without_preview"]),
        ("allow", ["image_not_found"]),
    ]
    [flagged] = client.flagged(until="end")
    assert (flagged.post.lang, flagged.post.url) == ("en", f"https://bsky.app/profile/{DID}/post/1")

    produce(settings, [skeet(key, "", operation="delete") for key in "19"])
    produce(settings, [None], key=b"ours")
    produce(settings, [None], key=b"never held")
    wait_for(lambda: caught_up(settings))
    assert story(client.flagged, uri("1")) == story(client.verdicts, uri("1")) == HELD_THEN_DELETED
    assert story(client.review, "ours")[1:] == story(client.verdicts, "ours")[1:] == [("allow", ["deleted"])]
    assert story(client.verdicts, uri("9")) == [("allow", ["deleted"])]
    assert story(client.verdicts, "never held") == story(client.flagged, uri("9")) == []
    assert list(client.dead_letters(until="end")) == []
    assert (worker.metric("skipped_events_total"), worker.metric("tombstones_total")) == (1, 2)


@pytest.mark.parametrize("deletion", [None, {"id": "p", "deleted": True}])
def test_a_deletion_that_passes_its_post_still_releases_it(deletion, settings, client, start_worker):
    produce(settings, [{"id": "p", "text": "fake"}, deletion], key=b"p")
    start_worker(delay=0.5)
    wait_for(lambda: caught_up(settings))
    assert story(client.flagged, "p") == HELD_THEN_DELETED
    assert sorted(story(client.verdicts, "p")) == sorted(HELD_THEN_DELETED)
    assert standing(client.verdicts(until="end")).explanation == "This post was deleted."


def test_each_post_of_a_page_is_answered_and_can_be_labelled(settings, client, start_worker):
    start_worker(platform="x")
    produce(settings, [{"id": "early", "deleted": True}], timestamp_ms=2_000_000)
    read(settings, settings.topics.verdicts, 1)
    page = reply([tweet("1", "plain"), tweet("2", ""), tweet("3", "fake"), tweet("early", "fake")])
    produce(settings, [{"id": "filler", "text": "plain"}, page], spread=2, timestamp_ms=1_000_000)
    wait_for(lambda: caught_up(settings))
    assert [letter.post_id for letter in client.dead_letters(until="end")] == ["2"]
    assert story(client.flagged, "early") == HELD_THEN_DELETED  # read from another partition, and too late

    [verdict] = [one for one in client.verdicts(until="end") if one.post_id == "3"]
    client.feedback(verdict, "real")
    wait_for(lambda: story(client.flagged, "3") == [("flag", ["high_score"]), ("allow", ["labelled_real"])])
