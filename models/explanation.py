"""A verdict in one sentence that a moderator could quote to the author."""

from collections.abc import Sequence
from textwrap import shorten

from veristream.codes import Reason
from veristream.events import Citation, Place, Truth

CLAIM_CHARS, RATING_CHARS = 240, 60

_PLAIN = {
    Reason.LABELLED_FAKE: "A moderator reviewed this post and found it to be false.",
    Reason.LABELLED_REAL: "A moderator reviewed this post and allowed it.",
    Reason.KNOWN_FAKE: "This post is a copy of one that a moderator found to be false.",
    Reason.KNOWN_REAL: "This post is a copy of one that a moderator reviewed and allowed.",
    Reason.CONFLICTING_LABELS: "This post needs a review, because moderators disagreed about copies of it.",
    Reason.TEXT_OF_KNOWN_FAKE: "This post seems to repeat one that a moderator found to be false.",
    Reason.PICTURE_OF_KNOWN_FAKE: "This post has a picture from one that a moderator found to be false.",
    Reason.PARTLY_UNREAD: "This post needs a review, because part of it was too large to be checked.",
    Reason.DELETED: "This post was deleted.",
    Reason.NO_SCORE: "This post needs a review, because it could not be checked automatically.",
    Reason.ABSTAINED: "This post was not scored, because the model has too few examples of posts like it.",
}
_ALLOWED = "Automatic checks found no reason to hold this post."
_DEGREES = {Reason.HIGH_SCORE: "strongly resembles", Reason.RAISED_SCORE: "somewhat resembles"}
_EVIDENCE = {
    Reason.WORDING: "its wording",
    Reason.PICTURE: "its picture",
    Reason.TEXT_UNLIKE_PICTURE: "how little its text fits its picture",
    Reason.TEXT_WITH_PICTURE: "how it pairs text and picture",
    Reason.ARTICLE_WORDING: "its article's wording",
    Reason.AUTHOR: "its author's profile",
}
_SUBJECTS: dict[Place, str] = {
    "text": "This post",
    "body": "This post's article",
    "quoted": "The text that this post quotes",
    "picture": "A picture in this post",
}
_VERBS = {
    Reason.ASSERTS_FALSE_CLAIM: "repeats",
    Reason.ASSERTS_DISPUTED_CLAIM: "repeats",
    Reason.MAY_ASSERT_CLAIM: "may repeat",
    Reason.CLAIM_RATED_TRUE: "is about",
}
_RATED: dict[Truth, str] = {
    "false": "rated false",
    "misleading": "rated misleading",
    "true": "rated true",
    "unrated": "examined",
}


def explain(reasons: Sequence[Reason], citation: Citation | None = None) -> str:
    """The first reason is the one that decided, and `citation` is its fact-check."""
    first = reasons[0] if reasons else None
    if first and citation:
        return _citing(first, citation)
    if first in _DEGREES:
        named = [_EVIDENCE[reason] for reason in reasons if reason in _EVIDENCE]
        evidence = " and in ".join(filter(None, [", in ".join(named[:-1]), *named[-1:]]))
        return (
            f"An automatic check found that this post {_DEGREES[first]} known false posts"
            f"{evidence and f' in {evidence}'}, which is a warning sign and not proof."
        )
    return _PLAIN.get(first, _ALLOWED) if first else _ALLOWED


def _citing(reason: Reason, citation: Citation) -> str:
    rated = _RATED[citation.truth]
    if citation.rating and len(citation.rating) <= RATING_CHARS:
        rated = f"rated “{_inside(citation.rating)}”"
    about = f"the claim “{_inside(citation.claim)}”, which {citation.publisher or 'a fact-checker'} {rated}"
    if reason is Reason.DENIES_CHECKED_CLAIM:
        return f"This post disputes {about}."
    return f"{_SUBJECTS[citation.found_in]} {_VERBS[reason]} {about}."


def _inside(words: str) -> str:
    short = shorten(words, CLAIM_CHARS, placeholder="…")
    return (words[:CLAIM_CHARS] + short if short == "…" else short).rstrip(".")  # some scripts have no spaces
