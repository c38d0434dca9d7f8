"""The one place where findings become a decision.

1. A moderator's label decides. A withdrawn one leaves the decision to the steps below.
2. Otherwise a final finding decides, such as a full copy of a labelled post.
3. Otherwise the most severe of the model and the other findings decides. Of equals, a fact-check wins,
   and then the model.

It is in `models` because `Classifier.classify` returns verdicts without a pipeline.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from veristream.codes import CONTENT_MISSING, Degraded, Reason, over_limit
from veristream.events import Citation, DecidedBy, Decision, ModelId, Signals, Verdict, digest
from veristream.models.explanation import explain
from veristream.models.samples import Sample, Score
from veristream.models.thresholds import Thresholds

SEVERITY: dict[Decision | None, int] = {None: 0, "allow": 0, "review": 1, "flag": 2}
_EXPLAIN_ALLOWING = frozenset({Reason.ABSTAINED, Reason.DELETED})


@dataclass(frozen=True, slots=True)
class Finding:
    """What a stage found out about a post."""

    reason: Reason
    asks: Decision | None  # None only gives the reason
    by: DecidedBy = "match"
    final: bool = False  # it decides even against a more severe score
    basis: tuple[object, ...] = ()  # JSON values that name its cause, for the verdict's id
    cites: Citation | None = None


class Policy:
    def __init__(self, model: ModelId, thresholds: Thresholds, *, may_flag: bool = True) -> None:
        self._model, self._thresholds, self._may_flag = model, thresholds, may_flag
        self._rules = digest(model.name, model.version, thresholds.model_dump(), may_flag)

    def verdict(
        self,
        sample: Sample,
        score: Score | None,
        findings: Sequence[Finding] = (),
        signals: Signals | None = None,
    ) -> Verdict:
        """`score` is None if the model was not asked."""
        post, degraded, probability = sample.post, sample.degraded, None
        if score is not None:
            probability = self._thresholds.probability(score.logit)
            degraded = degraded + score.degraded
            signals = score.signals | signals if signals else score.signals
        decision, reasons = self._by_score(score, probability, degraded)
        if post.deleted:
            decision, reasons = "allow", [Reason.DELETED]
        elif reasons == [Reason.NO_SCORE] and _nothing_for_the_model(sample):
            decision = "allow"
        decided_by: DecidedBy = "model"
        verdict_id = digest(post.id, post.content_hash, self._rules, "model")
        explanation = explain(
            [] if decision == "allow" and _EXPLAIN_ALLOWING.isdisjoint(reasons) else reasons
        )
        citations = [finding.cites for finding in findings if finding.cites]

        if findings:
            label = next((finding for finding in findings if finding.by == "moderator"), None)
            others = [self._limited(finding) for finding in findings if finding is not label]
            unflagged = any(finding not in findings for finding in others)
            reasons = [finding.reason for finding in others] + reasons + [Reason.FLAGGING_OFF] * unflagged
            best = max(others, key=lambda one: (one.final, SEVERITY[one.asks], bool(one.cites)), default=None)
            if (
                best
                and best.asks
                and (best.final or SEVERITY[best.asks] + bool(best.cites) > SEVERITY[decision])
            ):
                decision, decided_by = best.asks, best.by
                verdict_id = digest(verdict_id, best.reason, *best.basis)
            if best and (decided_by != "model" or (best.cites and decision == "allow")):
                explanation = explain([best.reason], best.cites)
            if citations:  # so that a consumer does not take a new or corrected one for a redelivery
                verdict_id = digest(verdict_id, [one.model_dump(exclude={"closeness"}) for one in citations])
            if label:
                # Even a withdrawal is a moderator's verdict, or the withdrawn one would outrank it.
                decision, decided_by = label.asks or decision, "moderator"
                reasons = [label.reason] if label.asks else [label.reason, *reasons]
                explanation = explain(reasons) if label.asks else explanation
                verdict_id = digest(post.id, post.content_hash, "moderator", *label.basis)
            reasons = list(dict.fromkeys(reasons))

        return Verdict(
            verdict_id=verdict_id,
            post_id=post.id,
            content_hash=post.content_hash,
            score=probability,
            decision=decision,
            decided_by=decided_by,
            model=self._model,
            signals=signals or {},
            reasons=reasons,
            explanation=explanation,
            fact_checks=citations,
            degraded=list(dict.fromkeys(degraded)) if degraded else [],
            image_hashes=sample.image_hashes,
            source=sample.source,
            received_at=sample.received_at,
            scored_at=datetime.now(UTC),
        )

    def _limited(self, finding: Finding) -> Finding:
        """Without the right to flag, only moderators and the copies of what they labelled do."""
        if finding.cites and finding.asks == "flag" and not self._may_flag:
            return replace(finding, asks="review")
        return finding

    def _by_score(
        self, score: Score | None, probability: float | None, degraded: list[Degraded]
    ) -> tuple[Decision, list[Reason]]:
        if score is None or probability is None:
            unread = score is None and over_limit(degraded)
            return "review", [Reason.PARTLY_UNREAD if unread else Reason.NO_SCORE]
        doubts = [Reason.UNFAMILIAR] if score.unfamiliar else []
        if score.abstained:
            doubts, probability = [Reason.ABSTAINED], -1.0  # below any threshold
        if probability >= self._thresholds.flag:
            if not self._may_flag:
                doubts.append(Reason.FLAGGING_OFF)
            return "review" if doubts else "flag", [Reason.HIGH_SCORE, *score.evidence, *doubts]
        if probability >= self._thresholds.review:
            return "review", [Reason.RAISED_SCORE, *score.evidence, *doubts]
        if degraded and over_limit(degraded):
            return "review", [Reason.PARTLY_UNREAD, *doubts]
        return "allow", doubts


def _nothing_for_the_model(sample: Sample) -> bool:
    """It reads the author's own words, and pictures. What else the post shows has been matched."""
    post = sample.post
    pictures_lost = not sample.pictures and not CONTENT_MISSING.isdisjoint(sample.degraded)
    return post.shows_more and not (post.text or post.body) and (pictures_lost or not post.images)
