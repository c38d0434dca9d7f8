"""Adds the fact-checks whose claims a post repeats, and any moderator's fake that it rewords."""

from typing import TYPE_CHECKING

from veristream.codes import Reason
from veristream.events import Citation, Decision
from veristream.models.policy import Finding
from veristream.pipeline.item import Item
from veristream.pipeline.stage import ComputingStage, Resources

if TYPE_CHECKING:
    from veristream.pipeline.claims.matcher import ClaimMatch


class Claims(ComputingStage):
    name = "claims"

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self.batch_size = max(resources.classifier.batch_size if resources.classifier else 0, 32)

    def wants(self, item: Item) -> bool:
        matcher = self.resources.matcher
        return bool(matcher and (matcher.checks or (item.access and matcher.fakes))) and not item.labelled

    def run(self, items: list[Item]) -> None:
        matcher = self.resources.matcher
        assert matcher
        matcher.checks.settle()
        matcher.fakes.settle()

        posts = matcher.read(items)
        shared = [parts if item.access else [] for item, parts in zip(items, posts, strict=True)]
        # No post is changed until all have an answer, since a batch that fails is run again.
        found = matcher.matches(matcher.checks, posts), matcher.matches(matcher.fakes, shared)
        for item, checks, fakes in zip(items, *found, strict=True):
            item.findings += [cited(one, checks, item) for one in checks]
            others = (
                one for one in fakes if one.stance != "denies" and one.candidate.claim.id != item.post.id
            )
            if fake := next(others, None):
                known = fake.candidate.claim.id
                item.signals |= {"match_post_id": known, "match_closeness": round(fake.closeness, 3)}
                item.findings.append(Finding(Reason.TEXT_OF_KNOWN_FAKE, "review", basis=(known,)))


def cited(match: ClaimMatch, matches: list[ClaimMatch], item: Item) -> Finding:
    claim, place, stance = match.candidate.claim, match.candidate.part.place, match.stance
    if place == "quoted" and stance == "asserts" and (item.post.text or item.post.body):
        stance = "unclear"  # people quote to mock as often as to agree
    # If one passage also asserts a claim rated true, either the publishers disagree or a match is wrong.
    contested = any(
        (other.candidate.claim.truth, other.stance) == ("true", "asserts")
        and other.candidate.overlaps(match.candidate)
        for other in matches
    )
    asks: Decision | None
    if claim.truth == "true":
        reason, asks = Reason.CLAIM_RATED_TRUE, None
    elif stance == "denies":
        reason, asks = Reason.DENIES_CHECKED_CLAIM, None
    elif stance == "unclear" or contested or not match.sure:
        reason, asks = Reason.MAY_ASSERT_CLAIM, "review"
    elif claim.truth == "false":
        reason, asks = Reason.ASSERTS_FALSE_CLAIM, "flag"
    else:
        reason, asks = Reason.ASSERTS_DISPUTED_CLAIM, "review"
    citation = Citation(
        id=claim.id,
        claim=claim.claim or claim.title,
        rating=claim.rating,
        truth=claim.truth,
        url=claim.url,
        publisher=claim.publisher,
        closeness=round(match.closeness, 3),
        stance=stance,
        found_in=place,
    )
    return Finding(reason, asks, cites=citation)
