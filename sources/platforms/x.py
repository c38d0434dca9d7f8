"""X's API v2: a stream's event, a page of results, a compliance event, or one tweet as twarc flattens it."""

from typing import NamedTuple
from xml.sax.saxutils import unescape

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError
from veristream.settings.parts import InputSettings
from veristream.sources.json_codec import Fields
from veristream.sources.platforms.parts import each, inner, lines, string, strings, total

_ENVELOPE = frozenset({"includes", "matching_rules", "errors"})
_OF_A_TWEET = frozenset({"edit_history_tweet_ids", "referenced_tweets", "public_metrics", "note_tweet"})
_VIDEO_KEYS = ("7_", "13_", "16_")  # how the media keys of videos and GIFs begin


class _Includes(NamedTuple):
    users: dict[str, Fields]
    tweets: dict[str, Fields]
    media: dict[str, Fields]
    polls: dict[str, Fields]


def recognises(event: Fields) -> bool:
    if "id" in event or "text" in event:
        return not _OF_A_TWEET.isdisjoint(event)
    if not _ENVELOPE.isdisjoint(event) or "result_count" in inner(event, "meta"):
        return True
    data = next(iter(each(event, "data")), inner(event, "data"))
    return ("id" in data and "text" in data) or any("event_at" in inner(data, name) for name in data)


def posts(event: Fields, settings: InputSettings) -> list[Fields]:
    def by(name: str, key: str) -> dict[str, Fields]:
        return {string(one.get(key)): one for one in each(inner(event, "includes"), name)}

    data = event if "id" in event else inner(event, "data")
    if deletion := inner(data, "delete"):
        return [{"id": inner(deletion, "tweet").get("id"), "deleted": True}]
    includes = _Includes(by("users", "id"), by("tweets", "id"), by("media", "media_key"), by("polls", "id"))
    tweets = [data] if data else each(event, "data")
    if len(tweets) > limits.POSTS:
        raise PostError(Failure.MESSAGE_TOO_LARGE, f"{len(tweets)} posts; the limit is {limits.POSTS}")
    return [_post(tweet, includes) for tweet in tweets if "text" in tweet or "id" in tweet]


def _post(tweet: Fields, includes: _Includes) -> Fields:
    """A retweet's own text is cut short, so the original's is read."""
    shown = _referenced(tweet, "retweeted", includes) or tweet
    quoted = _referenced(shown, "quoted", includes)
    user = includes.users.get(string(tweet.get("author_id"))) or inner(tweet, "author")
    counts, metrics = inner(user, "public_metrics"), inner(tweet, "public_metrics")
    links = each(inner(shown, "entities"), "urls")
    cards = [link for link in links if link.get("title")]
    keys = strings(inner(shown, "attachments"), "media_keys")
    # A quoted tweet's pictures are included only if that expansion was asked for.
    keys += [key for key in strings(inner(quoted, "attachments"), "media_keys") if key in includes.media]
    inline = {string(one.get("media_key")): one for one in each(inner(shown, "attachments"), "media")}
    images = [
        _attachment(key, inline.get(key) or includes.media.get(key, {})) for key in keys[: limits.IMAGES + 1]
    ]
    images += [{"url": sizes[0].get("url")} for card in cards if (sizes := each(card, "images"))]
    words = [
        _words(quoted, includes),
        *(card.get(name) for card in cards for name in ("title", "description")),
    ]
    reactions = total(metrics, "retweet_count", "like_count", "reply_count", "quote_count")
    return {
        "id": next(
            iter(strings(tweet, "edit_history_tweet_ids")), tweet.get("id")
        ),  # each edit has a new one
        "text": _words(shown, includes),
        "quoted": lines(words),
        "images": images,
        "created_at": tweet.get("created_at"),
        "author": {
            "id": tweet.get("author_id"),
            "verified": user.get("verified"),
            "created_at": user.get("created_at"),
            "followers": counts.get("followers_count"),
            "friends": counts.get("following_count"),
            "posts": counts.get("tweet_count"),
        },
        "lang": shown.get("lang"),
        "url": f"https://x.com/i/status/{string(tweet.get('id'))}",
        "reach": max(total(metrics, "impression_count"), reactions, total(counts, "followers_count")),
    }


def _referenced(tweet: Fields, kind: str, includes: _Includes) -> Fields:
    for reference in each(tweet, "referenced_tweets"):
        if reference.get("type") == kind:
            found = includes.tweets.get(string(reference.get("id")), reference)
            return found if found.get("text") else {}
    return {}


def _words(tweet: Fields, includes: _Includes) -> str:
    """The text ends with a link to its own pictures, which readers are not shown."""
    text = string(inner(tweet, "note_tweet").get("text")) or string(tweet.get("text"))
    if link := next((one for one in each(inner(tweet, "entities"), "urls") if one.get("media_key")), None):
        text = text.removesuffix(string(link.get("url"))).rstrip()
    polls = (includes.polls.get(key, {}) for key in strings(inner(tweet, "attachments"), "poll_ids")[:1])
    return lines(
        [unescape(text), *(option.get("label") for poll in polls for option in each(poll, "options"))]
    )


def _attachment(key: str, media: Fields) -> Fields:
    url, kind = media.get("url") or media.get("preview_image_url"), media.get("type")
    video = kind != "photo" if kind else key.startswith(_VIDEO_KEYS)
    # With its key, a photo that was not included is named as invalid, and does not pass for an empty entry.
    return {"url": url, "alt": media.get("alt_text"), "video": video or None, "key": key}
