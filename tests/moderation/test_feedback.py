import json
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from cheap import cheap_classifier
from harness import administer, produce, read, read_json, veristream, wait_for
from redis import Redis
from scenes import inline, reposted, scene

from veristream.training.loaders import Reader

CLAIM = "Sharks are swimming on the flooded motorway outside Houston"
NOW = datetime.now(UTC)


class Platform:
    """Sends one thing, and returns the next verdict."""

    def __init__(self, client):
        self.client, self.settings = client, client.settings
        self._verdicts = client.verdicts(idle=90)
        self._sent = 0

    def next(self):
        return next(self._verdicts)

    def post(self, text, *images, **more):
        self._sent += 1
        self.client.send([{"id": f"p{self._sent}", "text": text, "images": images} | more])
        return self.next()

    def label(self, verdict, label):
        self.client.feedback(verdict, label)
        return self.next()

    def queue(self, topic, count):
        return [(record["post_id"], record["decision"]) for record in read_json(self.settings, topic, count)]


@pytest.fixture
def platform(client):
    return Platform(client)


def feedback(verdict, label, second=0, **more):
    at = (NOW + timedelta(seconds=second)).isoformat()
    source = verdict.source.model_dump()
    return {
        "id": f"{label}{second}",
        "at": at,
        "post_id": verdict.post_id,
        "label": label,
        "source": source,
    } | more


def record(verdict):
    return verdict.signals.get("author_fake_posts"), verdict.signals.get("author_real_posts")


def test_flag_overturn_and_redelivery(platform, settings, start_worker):
    start_worker()
    flagged = platform.post("fake snow", author={"id": "u"})
    assert record(platform.post("fake rain", author={"id": "u"})) == (None, None)  # the model moves no record

    confirm, overturn = feedback(flagged, "fake"), feedback(flagged, "real", 1)
    produce(settings, [confirm, overturn, confirm, overturn], topic=settings.topics.feedback)
    confirmed, overturned, repeated = platform.next(), platform.next(), platform.next()

    assert (confirmed.decision, record(confirmed)) == ("flag", (1, 0))
    assert (overturned.decision, overturned.decided_by) == ("allow", "moderator")
    assert (overturned.source, overturned.content_hash) == (flagged.source, flagged.content_hash)
    assert len({flagged.verdict_id, confirmed.verdict_id, overturned.verdict_id}) == 3
    assert repeated.verdict_id == overturned.verdict_id
    assert record(platform.post("hello", author={"id": "u"})) == (0, 1)
    assert platform.queue(settings.topics.flagged, 5)[2:] == [
        ("p1", "flag"),
        ("p1", "allow"),
        ("p1", "allow"),
    ]
    assert read(settings, settings.topics.review) == []

    # A clock in whole seconds gives two labels one time: the later one stands, also after a redelivery.
    again = feedback(flagged, "fake", 1, id="a")
    produce(settings, [again, overturn, again], topic=settings.topics.feedback)
    assert [platform.next().decision, platform.next().decision] == ["flag", "flag"]


def test_allow_edit_and_flag(platform, settings, start_worker):
    start_worker()
    allowed = platform.label(platform.post("dubious snow", id="p"), "real")
    edited = platform.post("fake snow", id="p")
    assert (edited.decision, edited.decided_by) == ("flag", "model")
    assert edited.source.offset > allowed.source.offset
    assert platform.queue(settings.topics.review, 2) == [("p", "review"), ("p", "allow")]

    missed = platform.label(platform.post("plain snow", id="q"), "fake")
    assert (missed.decision, missed.reasons) == ("flag", ["labelled_fake"])
    withdrawn = platform.label(missed, None)
    assert (withdrawn.decision, withdrawn.decided_by, withdrawn.reasons) == (
        "allow",
        "moderator",
        ["label_withdrawn"],
    )
    assert platform.queue(settings.topics.flagged, 3) == [("p", "flag"), ("q", "flag"), ("q", "allow")]
    assert platform.post("plain snow").decided_by == "model"
    assert platform.label(edited, None).decision == "flag"  # the model's own decision
    platform.client.send_feedback([feedback(edited, None, post_id="r", source=None, post={"text": "raises"})])
    assert platform.next().decision == "review"


def test_bad_feedback_is_a_dead_letter_and_later_feedback_counts(platform, settings, start_worker):
    start_worker()
    flagged = platform.post("fake snow")
    good, source = feedback(flagged, "real"), flagged.source.model_dump()
    bad = [
        (b"{", "invalid_json"),
        (good | {"label": "maybe"}, "invalid_label"),
        (good | {"at": (NOW + timedelta(days=30)).isoformat()}, "invalid_at"),
        (good | {"post_id": "another"}, "post_not_found"),
        (good | {"post_id": "unseen", "source": None}, "post_not_found"),
        (good | {"source": source | {"offset": 99}}, "post_not_found"),
        (good | {"source": source | {"partition": 2**40}}, "post_not_found"),
        (good | {"source": source | {"offset": 2**70}}, "invalid_source"),
        (good | {"source": source | {"topic": settings.topics.flagged}}, "post_not_found"),
    ]
    values = [value if isinstance(value, bytes) else json.dumps(value).encode() for value, _ in bad]
    produce(settings, [*values, None, good | {"source": None}], topic=settings.topics.feedback)

    corrected = platform.next()
    assert (corrected.decision, corrected.source) == ("allow", flagged.source)
    letters = sorted(
        read_json(settings, settings.topics.dead_letters, len(bad)), key=lambda x: x["source"]["offset"]
    )
    assert [letter["reason"] for letter in letters] == [reason for _, reason in bad]


def test_every_worker_knows_a_judgement_after_redis_and_the_model_change(platform, settings, start_worker):

    administer(settings, lambda admin: admin.create_partitions({settings.topics.feedback: NewPartitions(3)}))
    workers = [start_worker(), start_worker()]
    post = {"text": CLAIM, "images": [inline(scene(1))], "author": {"id": "u"}}
    labels = [
        {"id": n, "at": NOW + timedelta(seconds=n), "post_id": "checked", "label": label, "post": post}
        for n, label in enumerate(["real", "real", "fake"])
    ]
    produce(settings, labels, topic=settings.topics.feedback, spread=3)
    while platform.next().decision != "flag":
        pass

    def copies_are_flagged():
        produce(settings, [post | {"id": "copy", "images": [reposted(scene(1))]}] * 4, spread=4)
        found = [platform.next() for _ in range(4)]
        return all((v.decision, v.decided_by, record(v)) == ("flag", "match", (1, 0)) for v in found)

    wait_for(
        lambda: copies_are_flagged() and all(w.metric("verdicts_total", decided_by="match") for w in workers)
    )

    assert [worker.terminate() for worker in workers] == [0, 0]
    with Redis.from_url(settings.redis.get_secret_value()) as redis:
        redis.flushall()
    newer = {"schema_version": 2, "post_id": "from a later release"}
    produce(settings, [newer, b"damaged"], topic=settings.topics.judgements)
    start_worker(model="upgraded")
    wait_for(copies_are_flagged)


def test_a_replay_sees_no_judgement(platform, client, start_worker):
    start_worker()
    platform.label(platform.post(CLAIM, author={"id": "u"}), "fake")
    answers = client.answers("r", idle=90)
    client.send([{"id": "copy", "text": CLAIM, "author": {"id": "u"}}], run="r")
    answer = next(answers)
    assert (answer.decision, record(answer)) == ("allow", (None, None))


def test_label_export_and_forget_from_the_command_line(platform, settings, start_worker, tmp_path):

    def run(*arguments):
        result = veristream(settings, *arguments)
        assert result.returncode == 0, result.stderr

    def exported():
        run("export", tmp_path / "labels.jsonl")
        return {row.post.id: row for row in Reader().rows([tmp_path / "labels.jsonl"], labels="required")}

    start_worker()
    first = platform.post(CLAIM, inline(scene(1)), author={"id": "u", "followers": 3})
    platform.post("Another caption", reposted(scene(1)), author={"id": "v"})
    platform.post("fake snow")
    run("feedback", "FAKE", "p1", "p2", "p3")
    assert [platform.next().decision for _ in range(3)] == ["flag"] * 3
    unknown = veristream(settings, "feedback", "fake", "p1", "nobody")
    assert unknown.returncode == 1 and "no verdict on post nobody" in unknown.stderr

    # The judgement has the post, so its label can be changed after Kafka has dropped it.
    expired = {
        TopicPartition(first.source.topic, first.source.partition): RecordsToDelete(first.source.offset + 1)
    }
    administer(settings, lambda admin: admin.delete_records(expired))
    reversed_ = platform.label(first, "real")
    assert (reversed_.decision, reversed_.content_hash) == ("allow", first.content_hash)

    rows = exported()
    assert {name: row.label for name, row in rows.items()} == {"p1": "real", "p2": "fake", "p3": "fake"}
    assert rows["p1"].group == rows["p2"].group != rows["p3"].group
    [(_, sample)] = Reader().samples([rows["p1"]], cheap_classifier().picture)
    assert (len(sample.pictures), sample.post.text, sample.post.author.followers) == (1, CLAIM, 3)

    run("forget", "--author", "u", "--post", "p3")
    assert exported().keys() == {"p2"}
    wait_for(lambda: platform.post("fake snow").decided_by == "model")
    later = platform.post("hello", author={"id": "u"})
    assert record(later) == (None, None) and "followers" not in later.signals


def test_a_worker_says_when_labels_would_expire(settings, start_worker):
    topic = f"{settings.prefix}by-hand"
    administer(settings, lambda admin: admin.create_topics([NewTopic(topic, 1, 1)]))
    assert "will expire" not in start_worker().output
    assert f"Labels on topic {topic} will expire" in start_worker(judgements_topic=topic, group=topic).output


def test_feedback_that_no_judgement_could_hold_is_a_dead_letter(platform, settings, start_worker):
    start_worker()
    flagged = platform.post("fake snow")
    source = {"topic": "t" * 1_200_000, "partition": 0, "offset": 0}
    huge = feedback(flagged, "fake", post={"text": "x"}, source=source)
    produce(settings, [huge, feedback(flagged, "real", 1)], topic=settings.topics.feedback)
    assert platform.next().reasons == ["labelled_real"]
    assert [one["reason"] for one in read_json(settings, settings.topics.dead_letters)] == ["invalid_source"]


def test_labels_that_kafka_refuses_wait_while_scoring_goes_on(platform, settings, start_worker):
    def limit(size):
        config = {"cleanup.policy": "compact", "max.message.bytes": str(size)}
        resource = ConfigResource(ConfigResourceType.TOPIC, settings.topics.judgements, config)
        administer(settings, lambda admin: admin.alter_configs([resource]))

    limit(100)
    worker = start_worker()
    platform.client.feedback(platform.post("fake snow"), "real")
    wait_for(lambda: worker.metric("feedback_failures_total"))
    assert settings.topics.judgements in worker.output.splitlines()[-1]
    assert platform.post("plain rain").decision == "allow"
    limit(2**20)
    assert platform.next().reasons == ["labelled_real"]


def test_a_label_whose_post_kills_the_model_does_so_once(platform, settings, start_worker):
    label = {"id": "f", "at": NOW, "post_id": "p", "label": None, "post": {"text": "kills"}}
    produce(settings, [label], topic=settings.topics.feedback)
    assert start_worker(wait=False, session_timeout=2).exit_code() == -9
    start_worker(session_timeout=2)
    withdrawn = platform.next()
    assert (withdrawn.decision, withdrawn.reasons) == ("review", ["label_withdrawn", "no_score"])
    assert platform.label(platform.post("fake snow"), None).decision == "flag"


def test_a_post_inside_feedback_is_read_as_one_on_the_topic_is(platform, settings, start_worker):
    start_worker(fields="text=message")
    post = {"message": CLAIM, "images": [{"base64": "AAAA"}], "created_at": "soon"}
    platform.client.send_feedback([{"id": "f", "at": NOW, "post_id": "p", "label": "fake", "post": post}])
    assert platform.next().degraded == ["created_at_invalid", "image_undecodable"]
    assert platform.post(CLAIM).reasons == ["text_of_known_fake"]


def test_a_label_sees_the_profile_that_the_model_saw(platform, settings, start_worker, tmp_path):
    start_worker()
    platform.post("hello", author={"id": "u", "followers": 42})
    flagged = platform.post("fake snow", author={"id": "u"})
    platform.label(flagged, "real")
    veristream(settings, "export", tmp_path / "labels.jsonl")
    assert json.loads((tmp_path / "labels.jsonl").read_text())["author"] == {"id": "u", "followers": 42}
    withdrawn = platform.label(flagged, None)
    assert withdrawn.signals["followers"] == flagged.signals["followers"] == 42
