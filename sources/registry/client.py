"""Asking a Schema Registry, through Confluent's client. The calls block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from veristream.codes import Failure
from veristream.errors import PostError, ServiceError
from veristream.settings.parts import RegistrySettings
from veristream.sources.json_codec import Fields
from veristream.sources.registry.formats import READERS, Texts

TIMEOUT = 5
NOT_FOUND = (40401, 40402, 40403)  # the registry's codes. A bare 404 means that our URL is wrong


def reader_for(settings: RegistrySettings, number: int) -> Callable[[bytes], Fields]:
    """Raises PostError if the schema is missing or unusable, and ServiceError if it cannot be asked for."""
    if number >= 2**31:
        raise PostError(Failure.UNKNOWN_SCHEMA, f"{number} is no schema's id")
    texts: Texts = {}
    with _client(settings) as client:

        def collect(name: str, schema: Schema) -> None:
            for other in schema.references or ():
                if other.name not in texts:
                    assert other.name and other.subject and other.version
                    version = client.get_version(other.subject, other.version, deleted=True, fmt="serialized")
                    collect(other.name, version.schema)
            texts[name] = schema.schema_str or ""

        collect("", own := client.get_schema(number, fmt="serialized"))
    try:
        return READERS[own.schema_type or "AVRO"](texts)
    except OSError as error:
        raise ServiceError(f"Cannot compile schema {number}: {error}") from None
    except Exception as error:
        raise PostError(Failure.UNKNOWN_SCHEMA, f"schema {number} cannot be used: {error!r}") from None


def check(settings: RegistrySettings) -> None:
    """Raise ServiceError unless the registry answers, and takes our password."""
    with _client(settings) as client:
        client.get_subjects(limit=1)


@contextmanager
def _client(settings: RegistrySettings) -> Iterator[SchemaRegistryClient]:
    password = settings.schema_registry_password
    options = {
        "url": settings.schema_registry,
        "basic.auth.user.info": password and f"{settings.schema_registry_user}:{password.get_secret_value()}",
        "ssl.ca.location": settings.schema_registry_ca,
        "ssl.certificate.location": settings.schema_registry_cert,
        "ssl.key.location": settings.schema_registry_key,
    }
    given = {name: str(value) for name, value in options.items() if value}
    problem = f"Cannot use the Schema Registry at {settings.schema_registry}"
    try:
        with SchemaRegistryClient(given | {"timeout": TIMEOUT, "max.retries": 0}) as client:
            yield client
    except SchemaRegistryError as error:
        if error.error_code in NOT_FOUND:
            detail = f"the Schema Registry does not have its schema: {error.error_message}"
            raise PostError(Failure.UNKNOWN_SCHEMA, detail) from None
        refused = error.http_status_code in (401, 403)
        hint = ": check schema_registry_user and schema_registry_password" if refused else ""
        raise ServiceError(f"{problem}: status {error.http_status_code}{hint}") from None
    except Exception as error:  # its HTTP library's, or from an answer that is no registry's
        raise ServiceError(f"{problem}: {error or type(error).__name__}") from None
