"""The queue's store, and who may reach it."""

import asyncio
import gc
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import aiohttp
import aiokafka.conn
import orjson
import pytest
from cheap import cheap_classifier
from harness import veristream
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.codes import Reason
from veristream.errors import ServiceError, SettingsError
from veristream.events import Feedback, FlaggedPost, Post, Source
from veristream.models.policy import Finding
from veristream.models.samples import Sample
from veristream.moderation.archive import forget
from veristream.moderation.page import check_page, serve_page
from veristream.moderation.queue import filing, spot_checks, views
from veristream.moderation.queue.store import Store
from veristream.settings import Settings
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import flagged_record

NOW = datetime.now(UTC) - timedelta(hours=1)


def record(post_id, text, offset=0, label=None, **more):
    post, classifier = Post(id=post_id, text=text, **more), cheap_classifier()
    sample = Sample(post, source=Source(topic="posts", partition=0, offset=offset))
    findings = [Finding(Reason.LABELLED_REAL, "allow", by="moderator")] if label else []
    verdict = classifier.policy.verdict(
        sample, classifier.scorer.score([sample])[0] if text else None, findings
    )
    return FlaggedPost(**vars(verdict) | {"scored_at": NOW + timedelta(seconds=offset)}, post=post)


def label(post_id, label, offset=0, second=0):
    source = Source(topic="posts", partition=0, offset=offset)
    at = NOW + timedelta(seconds=100 + second)
    return Feedback(id=f"f{second}", at=at, post_id=post_id, label=label, source=source)


def in_store(folder, work):
    async def run():
        async with Store(folder / "queue.sqlite") as store:
            return await store.run(work)

    return asyncio.run(run())


def ids(db, **query):
    page = orjson.loads(orjson.dumps(views.page(db, views.Query(**query))))
    return [card["record"]["post_id"] for card in page["cards"]]


EVENTS = [
    *(
        (filing.file_verdict, record("edited", text, n))
        for n, text in enumerate(["fake a", "plain", "dubious b"])
    ),
    (filing.file_label, label("edited", "fake")),
    *((filing.file_verdict, record("real", "fake c", label=labelled)) for labelled in (None, True)),
    (filing.file_label, label("real", "real")),
    (filing.file_verdict, record("undone", "fake d")),
    *((filing.file_label, label("undone", word, second=n)) for n, word in enumerate(["fake", None])),
    (filing.file_verdict, record("deleted", "fake e")),
    (filing.file_verdict, record("deleted", "", 1, deleted=True)),
    (filing.file_label, label("deleted", "fake")),
    (filing.file_verdict, record("refused", "fake f")),
    (filing.file_label, label("refused", "real"), None, "0:7"),
    (filing.file_refusal, "0:7", NOW.timestamp()),
    (filing.file_verdict, record("forgotten", "fake g", author={"id": "u"})),
    (filing.file_label, label("forgotten", "fake")),
    (filing.forget, "author", "u", NOW.timestamp() + 1000),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.permutations(EVENTS), st.lists(st.sampled_from(EVENTS), max_size=5))
def test_the_order_of_events_and_their_repeats_do_not_matter(tmp_path_factory, events, repeats):
    def work(db):
        for file, *arguments in events + repeats:
            file(db, *arguments)
        assert (sorted(ids(db)), ids(db, view="decided")) == (["edited", "refused", "undone"], ["real"])
        assert views.record_of(db, "edited").post.text == "dubious b"
        assert views.record_of(db, "real").decision == "flag"
        assert views.record_of(db, "deleted") is None and views.stored_story(db, "forgotten") == []

    in_store(tmp_path_factory.mktemp("store"), work)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text('"*()^:-+ \0aé語', min_size=1) | st.sampled_from(["OR", "NEAR", "NOT"]), min_size=1))
def test_nothing_typed_breaks_a_search(store, words):
    assert views.page(store, views.Query(search=" ".join(words)[:500]))["next"] is None


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    db = Store(tmp_path_factory.mktemp("store") / "queue.sqlite")._open()
    yield db
    db.close()


def test_erased_and_expired_words_leave_the_disk(tmp_path):
    def work(db):
        for number, word in enumerate(["expiredword", "deletedword", "forgottenword", "keptword"]):
            filing.file_verdict(db, record(f"p{number}", f"fake {word}", 10 * number))
        db.commit()
        filing.file_verdict(db, record("p1", "", 11, deleted=True))
        filing.forget(db, "post", "p2", NOW.timestamp() + 60)
        assert filing.expire(db, NOW.timestamp() + 5) == 1
        filing.scrub(db)
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert [
            word for word in (b"xpiredword", b"eletedword", b"orgottenword", b"eptword") if word in stored
        ] == [b"eptword"]

    in_store(tmp_path, work)


def test_spot_checks_estimate_the_misses_and_slow_down_on_a_busy_stream(tmp_path):
    verdicts = [record(f"p{n}", f"{'missed' if n % 4 == 0 else 'plain'} {n}") for n in range(12_000)]

    def work(db):
        assert (
            15 < len(spot_checks.draw(db, verdicts, 10)) < 70
        )  # of which ten would be drawn at the last rate
        assert spot_checks.draw(db, verdicts, 0) == []
        drawn = spot_checks.draw(db, verdicts, 1000)
        spot_checks.count_allowed(db, verdicts)
        filing.file_verdict(db, record("held", "fake"))
        for verdict, weight in drawn:
            filing.file_verdict(db, verdict, weight)
        assert ids(db)[0] == "held" and views.counts(db)["sample"] == len(drawn)
        for verdict, _ in drawn:
            filing.file_label(db, label(verdict.post_id, "fake" if "missed" in verdict.post.text else "real"))
        total, day = spot_checks.quality(db)
        assert (total["allowed"], total["flag"], day["day"]) == (12_000, None, NOW.date().isoformat())
        assert 0.15 < total["sample"]["low"] < 0.25 < total["sample"]["high"] < 0.35

    in_store(tmp_path, work)


@asynccontextmanager
async def browsing(settings, **more):
    async with (
        serve_page(settings.replace(page=":0", **more)) as page,
        aiohttp.ClientSession(
            page, headers={"Origin": page}, cookie_jar=aiohttp.CookieJar(unsafe=True)
        ) as http,
    ):
        yield http


async def ask(http, path, **body):
    async with http.post(path, json=body, raise_for_status=True) as answer:
        return await answer.json()


async def counts_reach(http, **wanted):
    async with asyncio.timeout(60):
        while (state := await ask(http, "/state"))["loading"] or not wanted.items() <= state[
            "counts"
        ].items():
            await asyncio.sleep(0.1)
    return state["counts"]


async def test_a_lost_store_is_rebuilt_with_its_labels_and_without_what_was_forgotten(settings, start_worker):
    start_worker()
    posts = [
        {"id": f"p{n}", "text": f"fake story {n}", "author": {"id": f"u{n}"}, "reach": 9 - n}
        for n in range(4)
    ]
    async with AsyncClient(settings) as client, browsing(settings) as http:
        await client.send(posts + [{"id": f"a{n}", "text": f"plain {n}"} for n in range(300)])
        await counts_reach(http, flag=4)
        version = (await ask(http, "/queue"))["cards"][0]["version"]
        opposite = [
            {"id": uuid.uuid4().hex, "label": one, "posts": {"p0": version}} for one in ("fake", "real")
        ]
        answers = await asyncio.gather(*(ask(http, "/label", **one, note="=why") for one in opposite))
        [won] = [one for one, answer in zip(opposite, answers, strict=True) if not answer["refused"]]
        assert (await ask(http, "/label", **won))["refused"] == {}  # a retry
        await forget(settings, {"p1"}, {"u2"})
        await counts_reach(http, flag=1, decided=1)
        with pytest.raises(ServiceError, match="Another page"):
            async with browsing(settings):
                pass
        async for verdict in client.verdicts():
            if verdict.decided_by == "moderator":
                break
    for file in settings.page_data.glob("*.sqlite"):
        file.write_bytes(b"damaged" * 1000)
    async with browsing(settings) as http:
        counts = await counts_reach(http)
        assert (counts["flag"], counts["decided"]) == (1, 1) and 0 < counts["sample"] < 20
        [decided] = (await ask(http, "/queue", view="decided"))["cards"]
        assert (decided["label"]["label"], decided["label"]["note"]) == (won["label"], "=why")
        sample = (await ask(http, "/queue", kind="sample"))["cards"][0]
        assert sample["record"]["post"]["text"].startswith("plain")

    told = await asyncio.to_thread(veristream, settings, "history", "p0", check=True)
    assert [line.split()[3] for line in told.stdout.splitlines()] == [
        "Flagged.",
        "A",
        {"fake": "Flagged.", "real": "Allowed."}[won["label"]],
    ]
    assert "Note: =why" in told.stdout
    assert (await asyncio.to_thread(veristream, settings, "history", "nobody")).returncode == 1


async def test_a_post_that_kafka_has_lost_is_labelled_from_the_queues_copy(settings, start_worker):
    start_worker()
    held = record("old", "fake sharks on the motorway", 99, images=[{"alt": "an inline picture"}])
    async with AsyncClient(settings) as client, browsing(settings) as http, Producer(settings) as producer:
        await producer.send([flagged_record(settings.topics.flagged, held, held.post)])
        await counts_reach(http, flag=1)
        [card] = (await ask(http, "/queue"))["cards"]
        await ask(http, "/label", id=uuid.uuid4().hex, label="fake", posts={"old": card["version"]})
        async with client.verdicts() as feed:
            verdicts = aiter(feed)
            assert (await anext(verdicts)).reasons == ["labelled_fake"]
            await client.send([{"id": "words", "text": held.post.text}])
            assert "known_fake" not in (await anext(verdicts)).reasons  # its picture may have been the fake
            await verdicts.aclose()
        assert (await counts_reach(http, flag=1, decided=1))["review"] == 0


async def test_only_the_page_itself_can_post(settings):
    async with browsing(settings) as http:

        async def status(method, path, **options):
            async with http.request(method, path, **options) as answer:
                return answer.status

        assert await status("POST", "/label", json={"label": 1}) == 400
        assert await status("POST", "/try", json={"text": " "}) == 400
        for path in ("/label", "/try", "/queue"):
            for origin in ("", "http://127.0.0.1:1"):
                assert await status("POST", path, json={}, headers={"Origin": origin}) == 403
            assert await status("POST", path, data="{}") == 403
        assert await status("GET", "/quality", headers={"Host": "rebound.example"}) == 403
        async with http.get("/") as answer:
            assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


async def test_another_address_needs_a_token_or_a_trusted_proxy(settings):
    with pytest.raises(SettingsError, match="VERISTREAM_PAGE_TOKEN"):
        check_page(settings.replace(page="0.0.0.0:0"))
    named = {"X-User": "Ada"}
    async with browsing(
        settings, page_token="s3cret", page_user_header="X-User", page_proxies="10.0.0.0/8"
    ) as http:
        for path in ("/", "/quality", "/static/page.js", "/picture/0", "/story?post=a", "/?token=wrong"):
            assert (await http.get(path, headers=named)).status == 401
        signed_in = await http.get("/?token=s3cret")
        assert (signed_in.status, signed_in.url.query_string) == (200, "")
        assert (await ask(http, "/state"))["moderator"] is None
    async with browsing(settings, page_user_header="X-User", page_proxies="127.0.0.1") as http:
        assert [(await http.get(path)).status for path in ("/", "/healthz")] == [401, 200]
        assert (await (await http.post("/state", json={}, headers=named)).json())["moderator"] == "Ada"


@pytest.mark.parametrize(
    "wrong",
    [{"page_moderators": "Ada"}, {"page_moderators": "Ada=s3cret,Bo=s3cret"}, {"page_user_header": "X-User"}],
)
def test_identities_must_be_whole_and_distinct(wrong):
    with pytest.raises(SettingsError, match=next(iter(wrong))) as caught:
        Settings(**wrong)
    assert "s3cret" not in str(caught.value)


async def test_a_page_that_stops_while_it_starts_leaves_no_connection(settings):
    for step in range(60):
        async with serve_page(settings.replace(page=":0")):
            await asyncio.sleep(step / 1500)
    gc.collect()
    connections = [one for one in gc.get_objects() if type(one) is aiokafka.conn.AIOKafkaConnection]
    assert [one for one in connections if one.connected()] == []
