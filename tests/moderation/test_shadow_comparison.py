import json

from harness import produce, veristream

from veristream.events import ModelId, Source, Verdict
from veristream.stream.kafka.records import encode


def verdict(model, offset, decision, score=None, decided_by="model", reasons=(), **signals):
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
            signals=signals,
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


def test_compare_grades_no_training_row_and_ranks_on_each_models_own_scale(settings):
    """The shadow's scores are all small, as after calibrating to a low prevalence."""
    veristream(settings, "topics", "--shadow", "next")
    live = [("review", 0.6), ("review", 0.8), ("flag", 0.95), ("allow", 0.1), ("allow", 0.2)]
    shadow = [("allow", 0.001), ("allow", 0.004), ("flag", 0.09), ("allow", 0.002), ("allow", 0.003)]
    label = verdict("old", 2, "flag", decided_by="moderator", reasons=["labelled_fake"])
    produce(
        settings,
        [*(verdict("old", n, *each) for n, each in enumerate(live)), label],
        topic=settings.topics.verdicts,
    )
    seen = [{"seen_in_training": 1} if n == 2 else {} for n in range(5)]
    records = [verdict("new", n, *each, **seen[n]) for n, each in enumerate(shadow)]
    produce(settings, records, topic=settings.replace(shadow="next").topics.verdicts)
    report = json.loads(veristream(settings, "compare", "next", "--json").stdout)
    assert (report["labelled_in_training"], sum(report["labelled"]["fake"]["shadow"].values())) == (1, 0)
    assert [each["post_id"][:2] for each in report["disagreements"]] == ["p0", "p1"]
