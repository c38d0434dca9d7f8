import json

from harness import produce, veristream

from veristream.events import ModelId, Source, Verdict
from veristream.stream.kafka.records import encode


def verdict(model, offset, decision, score=None, decided_by="model", reasons=()):
    return encode(
        Verdict(
            verdict_id="v",
            post_id=f"p{offset}\x1b[2J",
            content_hash="h",
            score=score,
            decision=decision,
            decided_by=decided_by,
            model=ModelId(name=model, version="1"),
            reasons=reasons,
            source=Source(topic="posts", partition=0, offset=offset),
            scored_at="2026-01-01T00:00:00Z",
        )
    )


def test_compare_joins_the_two_models_on_each_message(settings):
    assert veristream(settings, "topics", "--shadow", "next").returncode == 0
    nothing = veristream(settings, "compare", "next")
    assert nothing.returncode == 1 and "has 0 verdicts" in nothing.stderr

    live = [
        verdict("old", 0, "flag", 0.95),
        verdict("old", 0, "flag", 0.95),  # a redelivery
        verdict("old", 1, "flag", 0.91),
        verdict("old", 1, "allow", decided_by="moderator", reasons=["labelled_real"]),
        verdict("old", 2, "allow", 0.5),
        verdict("old", 3, "flag", 0.1, decided_by="match"),
        verdict("old", 9, "allow", 0.1),  # before the shadow started
    ]
    opinions = [("flag", 0.99), ("allow", 0.1), ("review", 0.7), ("allow", 0.1), ("allow", 0.1)]
    produce(settings, live, topic=settings.topics.verdicts)
    shadow_topic = settings.replace(shadow="next").topics.verdicts
    produce(settings, [verdict("new", n, *each) for n, each in enumerate(opinions)], topic=shadow_topic)

    report = json.loads(veristream(settings, "compare", "next", "--json").stdout)
    assert (report["compared"], report["decided_by_match"], report["shadow_only"]) == (3, 1, 1)
    assert report["agreement"] == 1 / 3
    assert report["decisions"]["flag"] == {"flag": 1, "review": 0, "allow": 1}
    assert report["labelled"]["real"]["live"]["flag"] == report["labelled"]["real"]["shadow"]["allow"] == 1
    assert [each["post_id"][:2] for each in report["disagreements"]] == ["p1", "p2"]

    text = veristream(settings, "compare", "next").stdout
    assert "33.3% of 3 posts" in text and "\x1b" not in text
    print(text)
