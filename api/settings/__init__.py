"""Every setting, from keyword arguments or `VERISTREAM_*` environment variables."""

from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from veristream.errors import SettingsError
from veristream.settings.parts import (
    HealthSettings,
    IngestSettings,
    InputSettings,
    LogSettings,
    ModelSettings,
    OcrSettings,
    PageSettings,
    RedisSettings,
    TopicSettings,
)


class Settings(
    TopicSettings,
    RedisSettings,
    InputSettings,
    IngestSettings,
    ModelSettings,
    OcrSettings,
    HealthSettings,
    PageSettings,
    LogSettings,
    BaseSettings,
):
    """All the parts under their flat names, for entry points.

    Keyword arguments win over the environment. A bad value raises SettingsError.

    Settings(kafka="broker:9092", prefix="trust.").topics.verdicts == "trust.verdicts"
    """

    model_config = SettingsConfigDict(
        env_prefix="VERISTREAM_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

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

    def replace(self, **changes: Any) -> Settings:
        """Return a checked copy with some values changed."""
        return Settings(**{name: getattr(self, name) for name in self.model_fields_set} | changes)
