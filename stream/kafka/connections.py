"""How every part reaches Kafka, with TLS and passwords."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.errors import KafkaError
from aiokafka.helpers import create_ssl_context

import veristream.stream.kafka.aiokafka_fixes  # noqa: F401
from veristream.errors import AccessError, ServiceError, SettingsError
from veristream.settings.parts import KafkaSettings

# Without a handler, Python prints each of aiokafka's retries.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def kafka_options(settings: KafkaSettings) -> dict[str, Any]:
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
        if "Authorization" in type(error).__name__:
            raise AccessError(f"{problem}: {cause} (see the ACLs)") from error
        raise ServiceError(f"{problem}: {cause}") from error
