"""One real Kafka and one real Redis for all tests. Each test has a prefix of its own."""

import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cheap import cheap_classifier
from harness import DEFAULT_SIZE_LIMIT, CheapWorker

from veristream.models.claims.models import ClaimModels
from veristream.pipeline.claims.matcher import Matcher
from veristream.settings import Settings
from veristream.stream.client import Client
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import Kafka, Redis

for name in [name for name in os.environ if name.startswith("VERISTREAM_")]:
    del os.environ[name]  # a developer's own cluster must stay out of reach


def pytest_collection_modifyitems(items):
    """A test is quick unless it needs the broker or the matcher, or is marked slow."""
    for item in items:
        if "claim_models" not in item.fixturenames and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def claim_models():
    """Prepared here once, or the first worker to need them would keep its test waiting."""
    models = ClaimModels()
    models.prepare()
    return models


@pytest.fixture
def matcher(claim_models):
    with Matcher(claim_models) as matcher:
        yield matcher


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, claim_models):
    properties = DEFAULT_SIZE_LIMIT | {"group.min.session.timeout.ms": 1000}
    with Kafka(tmp_path_factory.mktemp("kafka"), properties=properties) as server:
        yield server


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def bare_settings(kafka, redis, tmp_path):
    """A fresh prefix, without topics."""
    return Settings(
        kafka=kafka.bootstrap,
        redis=redis.url,
        prefix=f"t{uuid.uuid4().hex[:8]}-",
        http="off",
        page_data=tmp_path / "page",
    )


@pytest.fixture
def settings(bare_settings):
    """A fresh prefix, with its topics. The input has four partitions."""
    with ThreadPoolExecutor(1) as pool:  # `asyncio.run` here would unset an async test's loop
        pool.submit(asyncio.run, create_topics(bare_settings, partitions=4)).result()
    return bare_settings


@pytest.fixture
def client(settings):
    with Client(settings) as client:
        yield client


@pytest.fixture
def classifier():
    return cheap_classifier()


@pytest.fixture
def start_worker(request, tmp_path):
    """Start a cheap worker, by default on the `settings` fixture, and return it when it is ready."""
    workers = []

    def start(settings=None, *, delay=0.0, wait=True, **overrides):
        settings = (settings or request.getfixturevalue("settings")).replace(**overrides)
        workers.append(worker := CheapWorker(settings, tmp_path, delay=delay))
        worker.launch()
        return worker.wait_ready() if wait else worker

    yield start
    for worker in workers:
        worker.kill()
        print(worker.output)  # shown when the test fails
