import asyncio
import signal
import time
from datetime import UTC, datetime

import pytest
from harness import caught_up, produce, read_json, veristream, wait_for
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st
from redis import Redis as SyncRedis

from veristream.events import Author
from veristream.pipeline.profiles import DatedAuthor, ProfileCache
from veristream.stream.local import Redis


def seen(at=0, **fields):
    return DatedAuthor(Author(id="u", **fields), at)


@pytest.fixture
async def cache(bare_settings):
    async with ProfileCache(bare_settings.replace(author_ttl=500)) as cache:
        yield cache


@examples(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(times=st.lists(st.integers(0, 2 * 10**9), min_size=1, max_size=6, unique=True))
async def test_the_newest_profile_stands_in_any_order(cache, times):
    await cache.forget("u")
    answers = await cache.exchange([*(seen(at, followers=at) for at in times), seen()])
    assert [author.followers for author, _ in answers] == [*times, max(times)]


async def test_a_partial_profile_keeps_the_other_fields_and_expires(cache, redis):
    await cache.exchange(
        [seen(10, followers=10**15, verified=False), seen(20, verified=True), seen(5, friends=2)]
    )
    [(author, trouble)] = await cache.exchange([seen()])
    assert (author.followers, author.verified, author.friends, trouble) == (10**15, True, 2, None)
    assert 400 < SyncRedis(port=redis.port).ttl(cache.key("u")) <= 500


async def test_a_batch_is_one_command(cache, redis):
    def scripts_run():
        return SyncRedis(port=redis.port).info("commandstats")["cmdstat_eval"]["calls"]

    await cache.check()
    before = scripts_run()
    await cache.exchange([DatedAuthor(Author(id=n, followers=n if n % 2 else None), 1) for n in range(200)])
    assert scripts_run() == before + 1


@pytest.mark.parametrize("spoil", [lambda r, key: r.set(key, b"\xff"), lambda r, key: r.lpush(key, 1)])
async def test_a_corrupt_value_is_neither_an_outage_nor_an_unknown_author(cache, redis, spoil):
    assert await cache.exchange([seen()]) == [(Author(id="u"), None)]
    spoil(SyncRedis(port=redis.port), cache.key("u"))
    answers = await cache.exchange([seen(), seen(1, followers=3), seen()])
    assert [(author.followers, trouble) for author, trouble in answers] == [
        (None, "author_cache_corrupt"),
        (3, None),
        (3, None),
    ]


def test_a_profiles_time_is_its_own_then_the_posts_and_never_ahead():
    def at(observed=None, posted=None):
        observed, posted = (s and datetime.fromtimestamp(s, UTC) for s in (observed, posted))
        return ProfileCache.dated(Author(id="u", observed_at=observed), posted).at

    assert (at(1, 2), at(None, 2), at()) == (1, 2, 0)
    assert at(time.time() + 10**6) <= time.time()


async def test_a_silent_redis_is_asked_once_and_then_left_alone(bare_settings, tmp_path):
    with Redis(tmp_path) as server:
        settings = bare_settings.replace(redis=server.url)
        cache = ProfileCache(settings)
        server.signal(signal.SIGSTOP)
        assert (await cache.exchange([seen(followers=1)]))[0][1] == "redis_unavailable"
        async with asyncio.timeout(0):  # would fire at the first wait
            assert (await cache.exchange([seen()]))[0][1] == "redis_unavailable"
        server.signal(signal.SIGCONT)
        await asyncio.to_thread(wait_for, lambda: cache.up)
        await cache.__aexit__()


def test_without_redis_verdicts_are_degraded_and_rescore_mends_them(settings, start_worker, tmp_path):
    """Profiles that are backfilled during the outage wait on their topic."""
    profiles = tmp_path / "authors.jsonl"
    profiles.write_text('{"id": "u", "followers": 42}\n')
    with Redis(tmp_path) as server:
        settings = settings.replace(redis=server.url)
        worker = start_worker(settings)
        server.kill()
        assert veristream(settings, "send", "--authors", profiles).returncode == 0
        produce(settings, [b"junk"], topic=settings.topics.authors)
        produce(settings, [{"id": "a", "text": "x", "author": {"id": "u"}}, {"id": "b", "text": "x"}])
        wait_for(lambda: caught_up(settings))
        first = {each["post_id"]: each for each in read_json(settings, settings.topics.verdicts)}
        assert (first["a"]["degraded"], first["b"]["degraded"]) == (["redis_unavailable"], [])
        assert worker.metric("redis_up") == 0 and worker.get("/readyz")

        server.start()
        wait_for(lambda: SyncRedis(port=server.port).exists(f"{settings.prefix}author:u"))
        [letter] = read_json(settings, settings.topics.dead_letters, 1)
        assert letter["source"]["topic"] == settings.topics.authors
        done = veristream(settings, "rescore", "--start", "1h", "--only", "degraded")
    assert done.stdout == "1 verdicts (0 degraded) and 0 dead letters\n"
    _, mended = (each for each in read_json(settings, settings.topics.verdicts) if each["post_id"] == "a")
    assert (mended["signals"]["followers"], mended["source"]) == (42, first["a"]["source"])
