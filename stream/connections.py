"""How every part reaches Kafka and Redis, with TLS and passwords."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.errors import KafkaError
from aiokafka.helpers import create_ssl_context
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from veristream.errors import ServiceError, SettingsError
from veristream.settings import Settings

RedisClient = Redis | RedisCluster
REDIS_ERRORS = (RedisError, RedisClusterException, OSError)  # OSError covers TimeoutError
REDIS_TIMEOUT = 2.0

# Without a handler, Python prints each of aiokafka's retries.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def kafka_options(settings: Settings) -> dict[str, Any]:
    """Return the keyword arguments that every aiokafka producer, consumer and admin client takes."""
    tls = bool(settings.kafka_tls or settings.kafka_ca or settings.kafka_cert)
    options: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in settings.kafka.split(",")],
        "client_id": "veristream",
        "security_protocol": ("SASL_" if settings.kafka_sasl else "") + ("SSL" if tls else "PLAINTEXT"),
    }
    if tls:
        try:
            options["ssl_context"] = create_ssl_context(
                cafile=settings.kafka_ca, certfile=settings.kafka_cert, keyfile=settings.kafka_key
            )
        except ssl.SSLError as error:
            raise SettingsError(
                f"Settings kafka_ca, kafka_cert and kafka_key need PEM files: {error}"
            ) from None
    if settings.kafka_password:
        options["sasl_mechanism"] = settings.kafka_sasl
        options["sasl_plain_username"] = settings.kafka_user
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options


@contextmanager
def kafka_errors(problem: str) -> Iterator[None]:
    """Turn aiokafka's errors, and a deadline that passed, into a ServiceError that starts with `problem`."""
    try:
        yield
    except (KafkaError, OSError) as error:
        cause = "Kafka did not answer in time" if isinstance(error, TimeoutError) else error
        hint = " (see the ACLs)" if "Authorization" in type(error).__name__ else ""
        raise ServiceError(f"{problem}: {cause}{hint}") from error


def connect_redis(settings: Settings) -> RedisClient | None:
    """Return a client that connects on first use, or None if Redis is off. Close it with `aclose()`.

    It tries once more after a failure, which renews a stale connection, so writes must be idempotent.
    """
    if not settings.uses_redis:
        return None
    options: dict[str, Any] = {
        "socket_timeout": REDIS_TIMEOUT,
        "socket_connect_timeout": REDIS_TIMEOUT,
        "retry": Retry(NoBackoff(), 1),
        "protocol": 2,  # older servers and proxies lack RESP3
    }
    if settings.redis_password:
        options["password"] = settings.redis_password.get_secret_value()
    if settings.redis_ca:
        options["ssl_ca_certs"] = str(settings.redis_ca)
    kind = RedisCluster if settings.redis_cluster else Redis
    client: RedisClient = kind.from_url(settings.redis.get_secret_value(), **options)
    return client
