"""Where a held post belongs in the queue: its likely harm, its group, and the words that find it."""

import regex
import xxhash

from veristream.codes import Reason
from veristream.events import Citation, FlaggedPost, Post, Verdict
from veristream.pipeline.matching.tone import CLAIM_WORDS
from veristream.pipeline.matching.wording import Wording

UNSURE = 0.5  # of a post without a score, and the discount on a match that only asks for a review
GROUPED_CHARS = 2000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def cited(verdict: Verdict) -> Citation | None:
    """The fact-check that holds the post."""
    return next((one for one in verdict.fact_checks if one.truth != "true" and one.stance != "denies"), None)


def original(verdict: Verdict) -> str | None:
    """The id of the labelled post that it copies or reuses."""
    found = verdict.signals.get("match_post_id")
    return found if isinstance(found, str) and Reason.KNOWN_REAL not in verdict.reasons else None


def sureness(verdict: Verdict) -> float:
    citation, copied = cited(verdict), verdict.signals.get("match_closeness", 0) if original(verdict) else 0
    match = max(citation.closeness if citation else 0, float(copied))
    match *= 1 if (verdict.decision, verdict.decided_by) == ("flag", "match") else UNSURE
    return max(match, UNSURE if verdict.score is None else verdict.score)


def reach(post: Post) -> int | None:
    return post.reach if post.reach is not None else post.author.followers if post.author else None


def harm(record: FlaggedPost) -> float:
    return sureness(record) * (1 + (reach(record.post) or 0))


def group(record: FlaggedPost) -> tuple[str, int]:
    """Return the cause of the hold, and a number that its like share."""
    post, cause = record.post, "model"
    if citation := cited(record):
        cause, key = "fact-check", citation.id
    elif known := original(record):
        cause, key = "copy", known
    else:
        words = Wording(post.changed(text=post.text[:GROUPED_CHARS], body=post.body[:GROUPED_CHARS]))
        if words.telling_words >= CLAIM_WORDS:
            key = words.key + post.quoted
        else:  # small talk joins only the same pictures
            key = (
                str([words.key, post.quoted, record.image_hashes])
                if any(record.image_hashes or ())
                else record.content_hash
            )
    return cause, number(f"{cause} {key}")


def number(key: str) -> int:
    """Of 52 bits, which JavaScript keeps whole."""
    return xxhash.xxh3_64_intdigest(key.encode()) >> 12


def searched_text(record: FlaggedPost) -> str:
    post = record.post
    parts = [post.id, post.author.id if post.author else None, post.text, post.body, post.quoted, post.alt]
    return _spaced(
        "\n".join(filter(None, [*parts, record.picture_words, *(c.claim for c in record.fact_checks)]))
    )


def search_query(typed: str) -> str:
    """Every word must be there, and the last may be unfinished. Nothing typed acts as an operator."""
    phrases = [_spaced(word).replace('"', " ") for word in typed.replace("\0", " ").split()]
    return " ".join(f'"{phrase}"' for phrase in phrases) + "*" * (len(phrases[-1].strip()) > 2)


def _spaced(text: str) -> str:
    """In scripts without spaces each letter is a word, so that any run of them is found as a phrase."""
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
