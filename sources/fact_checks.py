"""A record to a fact-check, from our own shape, schema.org's ClaimReview or Google's Fact Check API."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import unescape
from typing import Any
from urllib.parse import urlsplit

from veristream import limits
from veristream.events import FactCheck, digest
from veristream.sources import values
from veristream.sources.ratings import TRUTHS, Ratings

Record = Mapping[str, Any]

# Longer values are cut, so that a verdict which cites them stays small. No more of a claim is matched.
CHARS = {"claim": 2000, "title": 1000, "rating": 500, "publisher": 200, "lang": 35}
URL_CHARS = 2000


def records_in(document: Any, depth: int = 0) -> Iterator[Record]:
    """Yield, under our field names, each fact-check in a JSON value, however it is wrapped."""
    if isinstance(document, list) and depth < limits.NESTING:
        for item in document:
            yield from records_in(item, depth + 1)
    elif not isinstance(document, dict):
        return
    elif "claimReviewed" in document or "ClaimReview" in str(document.get("@type")):
        yield _from_claim_review(document)
    elif "claimReview" in document:
        yield from (_from_google(document, review) for review in _listed(document["claimReview"]))
    elif any(isinstance(document.get(name), str) for name in ("claim", "title")) and "@type" not in document:
        yield document
    else:
        yield from records_in(list(document.values()), depth)


def read_fact_check(record: Record, ratings: Ratings) -> FactCheck:
    """Raise ValueError if there is no claim or a bad id. Any other bad field is left out.

    `truth` stays None if the rating is missing or unknown.
    """
    fields = {name: _words(record.get(name), most) for name, most in CHARS.items()}
    if not (fields["claim"] or fields["title"]):
        raise ValueError("it has no claim and no title")
    url, date = _link(record.get("url")), None
    with suppress(ValueError):
        date = values.time(record.get("date")).date().isoformat()
    try:
        given = None if values.absent(record.get("id")) else values.identifier(record["id"])
    except ValueError as error:
        raise ValueError(f"its id is {error}") from None
    truth = (_words(record.get("truth"), limits.ID_CHARS) or "").lower()
    return FactCheck(
        id=given or digest(url, fields["claim"] or fields["title"])[:16],
        truth=truth if truth in TRUTHS else ratings.read(fields["rating"] or ""),
        url=url,
        date=date,
        **fields,
    )


def _from_claim_review(review: Record) -> Record:
    rating, reviewed = _first(review.get("reviewRating")), _first(review.get("itemReviewed"))
    language, author = review.get("inLanguage"), review.get("author") or review.get("publisher")
    publisher = _first(author).get("name") or (author if isinstance(author, str) else None)
    record = {
        "claim": review.get("claimReviewed") or reviewed.get("text"),
        # Not ratingValue: on some publishers' scales 1 is true, and on others false.
        "rating": rating.get("alternateName") or rating.get("name"),
        "title": review.get("headline") or review.get("name"),
        "publisher": publisher or _host(review.get("url")),
        "lang": _first(language).get("alternateName") or language,
    }
    unescaped = {name: text and unescape(text) for name, value in record.items() if (text := _one(value))}
    return unescaped | {"url": review.get("url"), "date": review.get("datePublished")}


def _from_google(claim: Record, review: Record) -> Record:
    publisher = _first(review.get("publisher"))
    return {
        "claim": claim.get("text"),
        "rating": review.get("textualRating"),
        "title": review.get("title"),
        "url": review.get("url"),
        "publisher": publisher.get("name") or publisher.get("site"),
        "date": review.get("reviewDate"),
        "lang": review.get("languageCode"),
    }


def _listed(value: Any) -> list[Record]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def _first(value: Any) -> Record:
    return next(iter(_listed(value)), {})


def _one(value: Any) -> str | None:
    """JSON-LD lets any value be a list, or an object with a language."""
    value = value[0] if isinstance(value, list) and value else value
    value = value.get("@value") if isinstance(value, dict) else value
    return value[: 4 * CHARS["claim"]] if isinstance(value, str) else None


def _words(value: object, most: int) -> str | None:
    """A spreadsheet or pandas turns the rating False into a boolean."""
    if not isinstance(value, str | int | float) or values.absent(value):
        return None
    return " ".join(values.text(str(value)[:most]).split()) or None


def _link(value: object) -> str | None:
    """Moderators' tools will show it as a link, so no other scheme is kept."""
    link = _words(value, URL_CHARS + 1)
    return (
        link if link and len(link) <= URL_CHARS and link.lower().startswith(("http://", "https://")) else None
    )


def _host(url: object) -> str | None:
    with suppress(ValueError):
        return urlsplit(_link(url) or "").hostname
    return None
