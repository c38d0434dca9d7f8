"""Which moderator has which groups of posts, so that two are not handed the same."""

import time
from collections.abc import Iterable

from veristream.moderation.page.access import Moderator

SECONDS = 60  # without a sign of life, after which a moderator's posts go back


class Handouts:
    def __init__(self) -> None:
        self._groups: dict[int, tuple[Moderator, float]] = {}

    def with_others(self, moderator: Moderator) -> dict[int, str]:
        now = time.monotonic()
        self._groups = {group: held for group, held in self._groups.items() if held[1] > now}
        others = ((group, holder) for group, (holder, _) in self._groups.items() if holder != moderator)
        return {group: holder.name or "another moderator" for group, holder in others}

    def keep(self, moderator: Moderator, groups: Iterable[int]) -> None:
        """Take or renew those that nobody else has."""
        for group in set(groups) - self.with_others(moderator).keys():
            self._groups[group] = moderator, time.monotonic() + SECONDS

    def give_back(self, moderator: Moderator) -> None:
        self._groups = {group: held for group, held in self._groups.items() if held[0] != moderator}
