"""Whether Kafka and its topics are there, with the cause in one line if not."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from veristream import limits
from veristream.errors import AccessError, ServiceError, UnreachableError
from veristream.pipeline.tasks import task_group
from veristream.settings.parts import KafkaSettings, TopicSettings
from veristream.settings.values import split_address
from veristream.stream.kafka.connections import kafka_errors, kafka_options

CONNECT_TIMEOUT = 8
RETRY_PAUSE = 0.5
DEFAULT_MESSAGE_BYTES = 2**20  # Kafka's own default
_ENVELOPE_BYTES = 8192  # a batch's framing, a key and a header
# For topics that carry pictures. Hosted brokers cap the size, Confluent Cloud at 8 MiB.
_SIZES = [
    *({"max.message.bytes": str(size)} for size in (limits.MESSAGE_BYTES + _ENVELOPE_BYTES, 2**23, 2**21)),
    {},
]


async def describe(settings: KafkaSettings, topics: Iterable[str]) -> dict[str, int]:
    """Return the number of partitions of each topic that exists. Asking creates none."""
    return (await _cluster(settings, topics))[1]


async def require_topics(settings: KafkaSettings, *topics: str | None) -> dict[str, int]:
    """Raise ServiceError unless the topics exist. None is a topic that is switched off."""
    names = [name for name in topics if name]
    found = await describe(settings, names)
    if missing := [name for name in names if name not in found]:
        command = "veristream topics" + (f" --shadow {settings.shadow}" if settings.shadow else "")
        raise ServiceError(
            f"Kafka at {settings.kafka} has no topic {', '.join(missing)}: `{command}` creates missing topics"
        )
    return found


async def create_topics(
    settings: TopicSettings, *, partitions: int = 6, replication: int | None = None
) -> list[str]:
    """Create the missing topics and return their names. Each has three replicas if the cluster allows."""
    topics = settings.topics
    names = [name for name in topics if name]
    brokers, found = await _cluster(settings, names)
    replicas = replication or min(3, brokers)
    busy = (topics.posts, topics.verdicts, topics.authors)
    durable = {"min.insync.replicas": "2"} if replicas >= 3 else {}  # or one disk could confirm a verdict
    # The lag makes a deletion reach the disk within a day.
    compact = {"cleanup.policy": "compact", "max.compaction.lag.ms": "86400000"}
    missing = [name for name in names if name not in found]
    if not missing:
        return []
    with kafka_errors("Cannot create the topics"):
        async with admin(settings) as client:
            for name in missing:
                roomy = name in (topics.posts, topics.feedback, topics.judgements)
                configs = durable | (compact if name in topics.compacted else {})
                topic = partial(NewTopic, name, partitions if name in busy else 1, replicas, None)
                await _create(client, [topic(configs | size) for size in (_SIZES if roomy else [{}])])
        async with asyncio.timeout(30):
            while len(await describe(settings, names)) < len(names):
                await asyncio.sleep(0.05)
    return missing


async def _create(client: AIOKafkaAdminClient, choices: list[NewTopic]) -> None:
    """Create the first that the broker's rules allow."""
    for topic in choices:
        [(name, code, message)] = (await client.create_topics([topic])).topic_errors
        if code in (0, errors.TopicAlreadyExistsError.errno):
            return
        if code not in (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno):
            break
    raise ServiceError(f"Cannot create topic {name}: {message or errors.for_code(code).__name__}")


async def topic_config(settings: KafkaSettings, topic: str, name: str) -> str | None:
    """Return one of a topic's settings, or None if this user may not ask or the broker cannot say."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, {name: None})
    with kafka_errors(f"Cannot read the settings of topic {topic}"):
        async with admin(settings) as client:
            try:
                [response] = await client.describe_configs([resource])
            except errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError:  # as on Event Hubs
                return None
    entries = response.to_object()["resources"][0]["config_entries"]
    return str(entries[0]["config_value"]) if entries else None


async def message_limit(settings: KafkaSettings, topic: str) -> int:
    """Return the largest value that a topic takes, or Kafka's default if that is unknown."""
    limit = int(await topic_config(settings, topic, "max.message.bytes") or DEFAULT_MESSAGE_BYTES)
    return min(limit - _ENVELOPE_BYTES, limits.MESSAGE_BYTES)


@asynccontextmanager
async def admin(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**kafka_options(settings), request_timeout_ms=20_000)
    try:
        await client.start()
        yield client
    finally:
        await client.close()


async def _cluster(settings: KafkaSettings, topics: Iterable[str]) -> tuple[int, dict[str, int]]:
    request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
    given = [split_address(broker) for broker in settings.kafka.split(",")]
    metadata = await _ask_any(settings, given, request, f"Cannot reach Kafka at {settings.kafka}")
    advertised = [(broker["host"], broker["port"]) for broker in metadata["brokers"]]
    if advertised and not set(advertised) & set(given):
        names = ", ".join(f"{host}:{port}" for host, port in advertised)
        problem = f"Kafka at {settings.kafka} advertises its brokers as {names}, which cannot be reached"
        await _ask_any(settings, advertised, request, problem)
    codes = {topic["topic"]: topic["error_code"] for topic in metadata["topics"]}
    if denied := [name for name, code in codes.items() if code == errors.TopicAuthorizationFailedError.errno]:
        raise AccessError(f"Kafka's ACLs give this user no access to topic {', '.join(denied)}")
    found = {topic["topic"]: len(topic["partitions"]) for topic in metadata["topics"] if topic["partitions"]}
    return len(advertised), found


async def _ask_any(
    settings: KafkaSettings, brokers: list[tuple[str, int]], request: MetadataRequest, problem: str
) -> Any:
    """Return the first answer. aiokafka's own start-up would only log why a connection failed."""
    options = kafka_options(settings)
    del options["bootstrap_servers"]

    async def ask(host: str, port: int) -> Any:
        """A connection that is cut is tried again, since a proxy or a restart does that for some seconds."""
        cut = None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                while True:
                    try:
                        with closing(await create_conn(host, port, **options)) as connection:
                            return (await connection.send(request)).to_object()
                    except (errors.KafkaConnectionError, ConnectionResetError, BrokenPipeError) as error:
                        cut = error
                    await asyncio.sleep(RETRY_PAUSE)
        except TimeoutError as error:
            return cut or error
        except (OSError, errors.KafkaError) as error:
            return error

    failures = []
    async with task_group() as group:
        asks = [group.create_task(ask(*broker)) for broker in brokers]
        for answer in asyncio.as_completed(asks):
            if not isinstance(metadata := await answer, Exception):
                for task in asks:
                    task.cancel()
                return metadata
            failures.append(metadata)
    raise UnreachableError(f"{problem}: {'; '.join(dict.fromkeys(map(_cause, failures)))}")


def _cause(error: Exception) -> str:
    hint = "check the address and the kafka_tls and kafka_sasl settings"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}): check the kafka_ca setting"
    if isinstance(error, errors.SaslAuthenticationFailed):
        return "authentication failed: check the kafka_user and kafka_password settings"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_TIMEOUT} seconds: {hint}"
    if isinstance(error, errors.KafkaConnectionError | ssl.SSLError | ConnectionResetError):
        return f"it closed the connection: {hint}"
    return str(error)
