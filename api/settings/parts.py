"""The settings of each part of the product. A function takes the smallest of these that it needs."""

import re
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FilePath,
    IPvAnyNetwork,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from veristream.settings.values import (
    OFF,
    Address,
    BlobUrl,
    FieldPaths,
    Moment,
    Name,
    Names,
    listed,
    split_address,
)

DEFAULT_HTTP = "127.0.0.1:9464"
PlatformName = Literal["bluesky", "mastodon", "x"]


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
    fact_checks: str | None = None

    @property
    def required(self) -> list[str]:
        """Those that a worker cannot start without."""
        return [name for name in self._replace(fact_checks=None) if name]

    @property
    def compacted(self) -> list[str]:
        """Those that hold state, and never expire."""
        return [name for name in (self.judgements, self.fact_checks) if name]


class _Names(BaseModel, frozen=True):
    """What keeps two deployments on the same servers apart."""

    prefix: Name = ""
    shadow: Name = ""


class KafkaSettings(_Names, frozen=True):
    """How to reach the brokers."""

    kafka: str = "127.0.0.1:9092"
    kafka_tls: bool = False  # implied by kafka_ca and kafka_cert
    kafka_ca: FilePath | None = None
    kafka_cert: FilePath | None = None
    kafka_key: FilePath | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None
    session_timeout: float = Field(20, ge=1, le=30)  # seconds until a dead worker's partitions move
    stall_timeout: float = Field(120, gt=0)  # seconds without progress until a worker gives up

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

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if len({bool(self.kafka_sasl), bool(self.kafka_user), bool(self.kafka_password)}) > 1:
            raise ValueError("Settings kafka_sasl, kafka_user and kafka_password are needed together")
        return self


class TopicSettings(KafkaSettings, frozen=True):
    """Our topics and groups on those brokers. A name that is set is used as it is, without the prefix."""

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
    fact_checks_topic: Name = ""
    start: Literal["earliest", "latest"] | Moment | None = None  # for a group without offsets
    until: Moment | None = None  # where a shadow worker or `rescore` ends

    @model_validator(mode="after")
    def _usable_topics(self) -> Self:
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
            fact_checks=side(self.fact_checks_topic, "fact-checks"),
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


class RedisSettings(_Names, frozen=True):
    """The cache of authors' profiles."""

    redis: SecretStr = SecretStr("redis://127.0.0.1:6379")  # a URL, which may hold a password, or `off`
    redis_password: SecretStr | None = None
    redis_ca: FilePath | None = None
    redis_cluster: bool = False
    author_ttl: int = Field(30 * 86400, gt=0)  # seconds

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
    def _tls_for_ca(self) -> Self:
        if self.redis_ca and not self.redis.get_secret_value().startswith("rediss:"):
            raise ValueError("Setting redis_ca needs a rediss:// URL")
        return self

    @property
    def uses_redis(self) -> bool:
        return self.redis.get_secret_value() != OFF

    @property
    def redis_address(self) -> str:
        """Where Redis is, without its password."""
        parts = urlsplit(self.redis.get_secret_value())
        return parts.netloc.rpartition("@")[2] or parts.path


class RegistrySettings(BaseModel, frozen=True):
    """The Schema Registry, for Avro and Protobuf."""

    schema_registry: str | None = None  # URLs, with commas between them
    schema_registry_user: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_ca: FilePath | None = None
    schema_registry_cert: FilePath | None = None
    schema_registry_key: FilePath | None = None

    @field_validator("schema_registry")
    @classmethod
    def _registry_urls(cls, value: str | None) -> str | None:
        if value and not all(re.fullmatch(r"\s*https?://[^@]+", url) for url in value.split(",")):
            raise ValueError("must be http[s]://host:port. A password goes in schema_registry_password")
        return value

    @model_validator(mode="after")
    def _whole_registry_login(self) -> Self:
        if bool(self.schema_registry_user) != bool(self.schema_registry_password):
            raise ValueError("Settings schema_registry_user and schema_registry_password are needed together")
        return self


class InputSettings(RegistrySettings, frozen=True):
    """The shape of the posts, and where their images may be."""

    platform: PlatformName | None = None
    fields: FieldPaths = {}
    image_hosts: Names = []
    bluesky_pictures: BlobUrl = "https://cdn.bsky.app/img/feed_fullsize/plain/{did}/{cid}@jpeg"
    bluesky_previews: BlobUrl = "https://video.bsky.app/watch/{did}/{cid}/thumbnail.jpg"


class IngestSettings(BaseModel, frozen=True):
    mastodon_token: SecretStr | None = None


class ModelSettings(BaseModel, frozen=True):
    model: str = "default"
    engine: Literal["auto", "reference", "plain", "int8", "cuda"] = "auto"
    may_flag: bool = True


class OcrSettings(BaseModel, frozen=True):
    """Reading the words in pictures."""

    ocr: bool = True
    ocr_models: Names = []  # recognisers for other scripts


class HealthSettings(BaseModel, frozen=True):
    http: Address | None = None  # DEFAULT_HTTP, or a free port if that is taken


class PageSettings(BaseModel, frozen=True):
    """The moderators' page, and its queue."""

    page: Address = "127.0.0.1:8080"
    page_token: SecretStr | None = None  # shared, so it names nobody
    page_moderators: SecretStr | None = None  # name=token,...
    page_user_header: str | None = None
    page_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(listed)] = []  # that may send it
    page_data: Path | None = None
    page_days: float = Field(30, gt=0)
    page_checks: int = Field(50, ge=0)  # allowed posts a day, drawn at random

    @model_validator(mode="after")
    def _identities(self) -> Self:
        if bool(self.page_user_header) != bool(self.page_proxies):
            raise ValueError("Settings page_user_header and page_proxies are needed together")
        pairs = self._moderators()
        if not all(name and token for name, token in pairs) or len(self.page_tokens) < len(pairs) + bool(
            self.page_token
        ):
            raise ValueError(
                "Setting page_moderators must be name=token,... with a token of their own for each"
            )
        return self

    @property
    def page_tokens(self) -> dict[str, str | None]:
        """Each token, with its moderator's name."""
        shared = [(None, self.page_token.get_secret_value())] if self.page_token else []
        return {token: name for name, token in (*shared, *self._moderators())}

    @property
    def page_is_guarded(self) -> bool:
        return bool(self.page_tokens or self.page_user_header)

    def _moderators(self) -> list[tuple[str, str]]:
        pairs = listed(self.page_moderators.get_secret_value()) if self.page_moderators else []
        return [(name.strip(), token.strip()) for name, _, token in (pair.partition("=") for pair in pairs)]


class LogSettings(BaseModel, frozen=True):
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
