"""Adds what moderators' labels say about a post: its author's track record, and any post that it copies."""

from veristream.codes import Reason
from veristream.events import Decision
from veristream.models.images import Size
from veristream.models.policy import Finding
from veristream.models.samples import Sample
from veristream.pipeline.item import Item
from veristream.pipeline.stage import ComputingStage, Resources

SIZE = Size(112)
TRIMMED = SIZE._replace(trimmed=True)
# A debunk reuses a fake's words and its picture, so those alone only ask for a review.
ASKS: dict[Reason, tuple[Decision, bool]] = {
    Reason.KNOWN_FAKE: ("flag", True),
    Reason.KNOWN_REAL: ("allow", True),
    Reason.CONFLICTING_LABELS: ("review", True),
    Reason.TEXT_OF_KNOWN_FAKE: ("review", False),
    Reason.PICTURE_OF_KNOWN_FAKE: ("review", False),
}


class KnownContent(ComputingStage):
    name = "moderation"

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._known = resources.known
        self.picture_sizes = (SIZE, TRIMMED) if self._known else ()

    def wants(self, item: Item) -> bool:
        return self._known is not None and bool(item.access and self._known.entries)

    def run(self, items: list[Item]) -> None:
        assert self._known
        for item in items:
            sample = Sample(item.post, item.pictures_at(SIZE), degraded=item.degraded)
            item.signals |= self._known.track_record(item.post)
            if match := None if item.labelled else self._known.match(sample, item.pictures_at(TRIMMED)):
                known, (decision, final) = match.entry, ASKS[match.reason]
                item.signals |= {"match_post_id": known.post_id, "match_closeness": round(match.closeness, 3)}
                item.findings = [one for one in item.findings if one.reason not in ASKS]  # a mere rewording
                item.findings.append(
                    Finding(match.reason, decision, final=final, basis=(known.post_id, known.rank))
                )
