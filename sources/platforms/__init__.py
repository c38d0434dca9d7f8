"""Platforms' own events in our field names. To add a platform, write its file and name it here."""

from typing import Protocol

from veristream.settings.parts import InputSettings, PlatformName
from veristream.sources.json_codec import Fields
from veristream.sources.platforms import bluesky, mastodon, x


class Platform(Protocol):
    def recognises(self, event: Fields) -> bool:
        """False for our own shape, which may share the topic."""

    def posts(self, event: Fields, settings: InputSettings) -> list[Fields]:
        """The posts and deletions in an event. A like or a follow has none."""


PLATFORMS: dict[PlatformName, Platform] = {"bluesky": bluesky, "mastodon": mastodon, "x": x}


def recognised(event: Fields) -> PlatformName | None:
    return next((name for name, platform in PLATFORMS.items() if platform.recognises(event)), None)
