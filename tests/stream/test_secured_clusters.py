"""TLS, passwords and ACLs, against real servers."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from harness import caught_up, read, veristream, wait_for
from redis import Redis as SyncRedis

from veristream import Client
from veristream.errors import ServiceError
from veristream.events import Author
from veristream.pipeline.profiles import DatedAuthor, ProfileCache
from veristream.settings import Settings
from veristream.stream.kafka.topics import create_topics, describe
from veristream.stream.local import Kafka, Listener, Redis, free_port

pytestmark = pytest.mark.usefixtures("claim_models")

SECRET = "s3cret-sesame"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
LOGIN = "org.apache.kafka.common.security.{} required {};"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """An authority, and a key with a certificate for loopback that servers and clients both use."""
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    paths = SimpleNamespace(ca=folder / "ca.pem", pair=folder / "pair.pem")
    paths.ca.write_bytes(authority.cert_pem.bytes())
    paths.pair.write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    return paths


@pytest.fixture(scope="module")
def secured(tmp_path_factory, pem):
    """`admin` may do anything. `worker` has exactly the ACLs that docs/security.md lists."""
    listeners = [Listener("SECURE", "SASL_SSL"), Listener("MUTUAL", "SSL")]
    scram = LOGIN.format("scram.ScramLoginModule", "")
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem.pair,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem.ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.secure.plain.sasl.jaas.config": LOGIN.format(
            "plain.PlainLoginModule", f'user_admin="{SECRET}"'
        ),
        "listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
    }
    users = dict.fromkeys(("admin", "worker"), SECRET)
    with Kafka(
        tmp_path_factory.mktemp("secured"), listeners=listeners, properties=properties, scram_users=users
    ) as kafka:
        admin = Settings(
            kafka=kafka.address("SECURE"),
            kafka_ca=pem.ca,
            kafka_sasl="PLAIN",
            kafka_user="admin",
            kafka_password=SECRET,
            redis="off",
        )
        asyncio.run(create_topics(admin, partitions=2))
        reads = ("posts", "author-profiles", "feedback", "judgements", "flagged-posts", "review-posts")
        groups = ("veristream", "veristream-authors", "veristream-feedback")
        writes = (
            "verdicts",
            "flagged-posts",
            "review-posts",
            "dead-letters",
            "replay-verdicts",
            "judgements",
        )
        grants = {
            "Read": [f"--topic={name}" for name in reads] + [f"--group={name}" for name in groups],
            "Write": [f"--topic={name}" for name in writes],
        }
        for operation, resources in grants.items():
            rule = ["--add", "--allow-principal=User:worker", f"--operation={operation}", *resources]
            kafka.tool("org.apache.kafka.tools.AclCommand", f"--bootstrap-server={kafka.bootstrap}", *rule)
        worker = admin.replace(kafka_sasl="SCRAM-SHA-512", kafka_user="worker")
        yield SimpleNamespace(kafka=kafka, admin=admin, worker=worker)


@pytest.fixture(scope="module")
def secured_redis(tmp_path_factory, pem):
    tls = ["--tls-cert-file", pem.pair, "--tls-key-file", pem.pair, "--tls-auth-clients", "no"]
    with Redis(
        tmp_path_factory.mktemp("redis"), tls=True, arguments=[*tls, "--requirepass", SECRET]
    ) as server:
        yield {"redis": server.url.replace("//", f"//:{SECRET}@"), "redis_ca": pem.ca}


def test_everything_works_with_the_least_acls_and_no_secret_is_shown(
    secured, secured_redis, start_worker, tmp_path
):
    least = secured.worker.replace(**secured_redis, log_level="debug")
    worker = start_worker(least)
    (tmp_path / "posts.jsonl").write_text(
        '{"id": "a", "text": "fake", "author": {"id": "u", "followers": 1}}'
    )
    runs = [
        veristream(secured.admin, "topics"),
        veristream(secured.admin, "send", tmp_path / "posts.jsonl"),
        veristream(secured.admin, "watch", "--count", "1"),
        veristream(least, "check"),
        veristream(secured.admin.replace(**secured_redis), "rescore", "--start", "1h"),
        veristream(least, "worker", "--help"),
    ]
    assert [(run.returncode, run.args[2]) for run in runs] == [(0, run.args[2]) for run in runs]
    with Client(secured.admin, kafka_sasl="SCRAM-SHA-256") as client:
        verdict = next(client.verdicts())
        assert verdict.degraded == []
        client.send([{"id": "b", "text": "dubious"}, {"id": "empty"}])
        client.send({"id": "c", "text": "x"}, run="r")
        client.send_profiles([{"id": "v", "followers": 2}, {}])
        client.feedback(verdict, "real")
        assert next(each for each in client.flagged() if each.decided_by == "moderator").decision == "allow"
    read(secured.admin, "dead-letters", 2)
    wait_for(lambda: caught_up(secured.admin))
    assert worker.terminate() == 0
    assert worker.output.count("grant Read on it") == 1
    assert SECRET not in worker.output + "".join(run.stdout + run.stderr for run in runs)


def test_fact_checks_need_only_read_and_a_worker_runs_without_it(secured, start_worker):
    def grant(operation):
        rule = ["--add", "--allow-principal=User:worker", f"--operation={operation}", "--topic=own-checks"]
        secured.kafka.tool(
            "org.apache.kafka.tools.AclCommand", f"--bootstrap-server={secured.kafka.bootstrap}", *rule
        )

    admin = secured.admin.replace(fact_checks_topic="own-checks")
    asyncio.run(create_topics(admin))
    assert veristream(admin, "fact-checks", "add", "-", input="claim\nThe moon is hollow").returncode == 0
    for operation, listed in (("Describe", 0), ("Read", 1)):
        grant(operation)
        worker = start_worker(secured.worker, fact_checks_topic="own-checks")
        assert (worker.metric("fact_checks"), worker.output.count("grant Read on it")) == (listed, 1 - listed)
        assert worker.terminate() == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kafka_password": f"not-{SECRET}"}, "authentication failed"),
        ({"kafka_ca": None, "kafka_tls": True}, "certificate is not trusted"),
        ({"kafka_ca": None}, "kafka_tls"),
        ({"posts_topic": "private"}, "no access to topic private"),
        ({"group": "private"}, "group private"),
    ],
)
def test_a_refusal_by_kafka_is_one_line_with_its_cause(secured, changes, cause):
    done = veristream(secured.worker.replace(**changes, http="off"), "worker")
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and cause in line and SECRET not in line


async def test_a_client_certificate_is_presented(secured, pem):
    anonymous = Settings(kafka=secured.kafka.address("MUTUAL"), kafka_ca=pem.ca)
    assert await describe(anonymous.replace(kafka_cert=pem.pair), []) == {}
    with pytest.raises(ServiceError, match="closed the connection"):
        await describe(anonymous, [])


async def test_redis_needs_its_password_and_a_trusted_certificate(secured_redis):
    async def attempt(step, **changes):
        settings = Settings(**secured_redis | changes)
        async with ProfileCache(settings) as cache:
            await step(cache)

    bare = secured_redis["redis"].replace(f":{SECRET}@", "")
    await attempt(ProfileCache.check, redis=bare, redis_password=SECRET)
    with pytest.raises(ServiceError, match="password") as wrong:
        await attempt(ProfileCache.start, redis=bare, redis_password=f"not-{SECRET}")
    with pytest.raises(ServiceError, match="certificate") as untrusted:
        await attempt(ProfileCache.check, redis_ca=None)
    assert SECRET not in f"{wrong.value} {untrusted.value}"


async def test_a_batch_is_spread_over_a_redis_cluster(tmp_path):
    with ExitStack() as exits:
        nodes, buses = [], [free_port(), free_port()]
        for bus, slots in zip(buses, [(0, 8191), (8192, 16383)], strict=True):
            arguments = ["--cluster-enabled", "yes", "--cluster-port", str(bus), "--requirepass", SECRET]
            server = exits.enter_context(Redis(tmp_path / str(bus), arguments=arguments))
            nodes.append(SyncRedis("127.0.0.1", server.port, password=SECRET, protocol=2))
            nodes[-1].execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].execute_command("CLUSTER", "MEET", "127.0.0.1", server.port, bus)
        wait_for(
            lambda: all(b"cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in nodes)
        )

        settings = Settings(redis=server.url, redis_password=SECRET, redis_cluster=True)
        async with ProfileCache(settings) as cache:
            await cache.exchange([DatedAuthor(Author(id=n, followers=n), 1) for n in range(50)])
            answers = await cache.exchange([DatedAuthor(Author(id=n), 1) for n in range(50)])
        assert [(author.followers, trouble) for author, trouble in answers] == [(n, None) for n in range(50)]
        assert all(node.dbsize() for node in nodes)
