"""Every setting, from keyword arguments or `VERISTREAM_*` environment variables."""

import re
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

import orjson
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from veristream.errors import SettingsError
from veristream.fields import check_fields

OFF = "off"
DEFAULT_HTTP = "127.0.0.1:9464"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def split_address(address: str) -> tuple[str, int]:
    """Turn `host:port` or `[::1]:port` into its parts. A bare `:port` means loopback."""
    host, _, port = address.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or re.search(r"[/@\s]", host):
        raise ValueError("must be host:port")
    return host.strip("[]") or "127.0.0.1", int(port)


def _address(value: str) -> str:
    if value != OFF:
        split_address(value)
    return value


def _list(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _map(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return orjson.loads(value)
    if not isinstance(value, str | list):
        return value
    pairs = [item.partition("=") for item in _list(value)]
    if not all(ours and theirs for ours, _, theirs in pairs):
        raise ValueError("must be ours=theirs, such as text=payload.message")
    return {ours.strip(): theirs.strip() for ours, _, theirs in pairs}


def _ago(value: Any) -> Any:
    if isinstance(value, str) and (span := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", value)):
        return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: float(span[1])})
    return datetime.now(UTC) if value == "now" else value


Address = Annotated[str, AfterValidator(_address)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]*$", max_length=200)]
# RFC 3339 (UTC if it names no zone), `now`, or a span back from now: `90m`, `2h`, `7d`.
Moment = Annotated[
    datetime, BeforeValidator(_ago), AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))
]


class Topics(NamedTuple):
    """The topics' full names. None is a side topic that is switched off."""

    posts: str
    verdicts: str
    dead_letters: str
    flagged: str | None = None
    review: str | None = None
    authors: str | None = None
    feedback: str | None = None
    judgements: str | None = None
    replay: str | None = None


class Settings(BaseSettings):
    """Keyword arguments win over the environment. A bad value raises SettingsError.

    Settings(kafka="broker:9092", prefix="trust.").topics.verdicts == "trust.verdicts"
    """

    model_config = SettingsConfigDict(
        env_prefix="VERISTREAM_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    kafka: str = "127.0.0.1:9092"
    kafka_tls: bool = False  # implied by kafka_ca and kafka_cert
    kafka_ca: FilePath | None = None
    kafka_cert: FilePath | None = None
    kafka_key: FilePath | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None

    redis: SecretStr = SecretStr("redis://127.0.0.1:6379")  # a URL, which may hold a password, or `off`
    redis_password: SecretStr | None = None
    redis_ca: FilePath | None = None
    redis_cluster: bool = False
    author_ttl: int = Field(30 * 86400, gt=0)  # seconds

    # A name that is set alone is used as it is, without the prefix.
    prefix: Name = ""
    group: Name = ""
    posts_topic: Name = ""
    verdicts_topic: Name = ""
    dead_letters_topic: Name = ""
    flagged_topic: Name = ""
    review_topic: Name = ""
    authors_topic: Name = ""
    feedback_topic: Name = ""
    judgements_topic: Name = ""
    replay_topic: Name = ""
    start: Literal["earliest", "latest"] | Moment | None = None  # for a group without offsets
    until: Moment | None = None  # where a shadow worker or `rescore` ends
    fields: Annotated[dict[str, str], NoDecode, BeforeValidator(_map), AfterValidator(check_fields)] = {}

    model: str = "default"
    engine: Literal["auto", "reference", "plain", "int8", "cuda"] = "auto"
    may_flag: bool = True
    shadow: Name = ""
    image_hosts: Annotated[list[str], NoDecode, BeforeValidator(_list)] = []

    http: Address | None = None  # DEFAULT_HTTP, or a free port if that is taken
    page: Address = "127.0.0.1:8080"
    page_token: SecretStr | None = None
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    session_timeout: float = Field(20, ge=1, le=30)  # seconds until a dead worker's partitions move
    stall_timeout: float = Field(120, gt=0)  # seconds without progress until a worker gives up

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name = f"Setting {first['loc'][0]}: " if first["loc"] else ""
            problem = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            if first["loc"][:1] == ("start",):
                problem = "must be earliest, latest, a time or a span such as 2h"
            raise SettingsError(name + problem.removeprefix("Value error, ")) from None

    def replace(self, **changes: Any) -> "Settings":
        """Return a checked copy with some values changed."""
        return Settings(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    @field_validator("kafka")
    @classmethod
    def _brokers(cls, value: str) -> str:
        for broker in value.split(","):
            split_address(broker)
        return value

    @field_validator("kafka_sasl", mode="before")
    @classmethod
    def _upper(cls, value: Any) -> Any:
        return value.upper() if isinstance(value, str) else value

    @field_validator("redis")
    @classmethod
    def _redis_url(cls, value: SecretStr) -> SecretStr:
        url = value.get_secret_value()
        try:
            parts = urlsplit(url)
            # A `/`, `?` or `#` in a password would move part of it into the host, and so into messages.
            valid = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
            valid = valid and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            valid = False
        if not valid and url != OFF:
            raise ValueError("must be redis[s]://host:port or off, with any password percent-encoded")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({bool(self.kafka_sasl), bool(self.kafka_user), bool(self.kafka_password)}) > 1:
            raise ValueError("Settings kafka_sasl, kafka_user and kafka_password are needed together")
        if self.redis_ca and not self.redis.get_secret_value().startswith("rediss:"):
            raise ValueError("Setting redis_ca needs a rediss:// URL")
        if OFF in (self.posts_topic, self.verdicts_topic, self.dead_letters_topic):
            raise ValueError("The posts, verdicts and dead-letters topics cannot be switched off")
        names = [name for name in self.topics if name]
        if len(set(names)) < len(names):
            raise ValueError("Each topic needs a name of its own")
        return self

    @cached_property
    def topics(self) -> Topics:
        """A shadow worker has outputs of its own and no side topics."""
        posts = self.posts_topic or f"{self.prefix}posts"
        if self.shadow:
            own = f"{self.prefix}shadow-{self.shadow}"
            return Topics(posts, f"{own}-verdicts", f"{own}-dead-letters")

        def side(name: str, default: str) -> str | None:
            return None if name == OFF else name or self.prefix + default

        return Topics(
            posts,
            verdicts=self.verdicts_topic or f"{self.prefix}verdicts",
            dead_letters=self.dead_letters_topic or f"{self.prefix}dead-letters",
            flagged=side(self.flagged_topic, "flagged-posts"),
            review=side(self.review_topic, "review-posts"),
            authors=side(self.authors_topic, "author-profiles"),
            feedback=None if self.judgements_topic == OFF else side(self.feedback_topic, "feedback"),
            judgements=side(self.judgements_topic, "judgements"),
            replay=side(self.replay_topic, "replay-verdicts"),
        )

    @property
    def group_id(self) -> str:
        """The workers' consumer group. The groups of side topics add a suffix to it."""
        group = self.group or f"{self.prefix}veristream"
        return f"{group}-shadow-{self.shadow}" if self.shadow else group

    @property
    def first(self) -> Literal["earliest", "latest"] | datetime:
        """Where a new group starts. A shadow worker is for live traffic unless told otherwise."""
        return self.start or ("latest" if self.shadow else "earliest")

    @property
    def uses_redis(self) -> bool:
        return self.redis.get_secret_value() != OFF

    @property
    def redis_address(self) -> str:
        """Where Redis is, without its password."""
        parts = urlsplit(self.redis.get_secret_value())
        return parts.netloc.rpartition("@")[2] or parts.path
