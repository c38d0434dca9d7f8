"""Mastodon's Status, alone or in an event of its streaming API or of a webhook."""

import html
import re

from veristream.codes import Failure
from veristream.errors import PostError
from veristream.settings.parts import InputSettings
from veristream.sources.field_map import embedded
from veristream.sources.json_codec import Fields
from veristream.sources.platforms.parts import each, inner, lines, string, total

_STATUS_EVENTS = ("update", "status.update", "status.created", "status.updated")
# The server has sanitised the HTML, so every `<` begins a well-formed tag.
_TAG = re.compile(r'<(?:[^<>"]++|"[^"]*+")*+>')
_LINE_END = re.compile(r"<br\s*/?>|</(?:p|li|pre|blockquote|h\d)>")


def recognises(event: Fields) -> bool:
    if isinstance(event.get("account"), dict):
        return "content" in event or "spoiler_text" in event
    holds_one = "stream" in event or isinstance(event.get("payload"), str) or "object" in event
    return holds_one and isinstance(event.get("event"), str) and "id" not in event


def posts(event: Fields, settings: InputSettings) -> list[Fields]:
    if isinstance(event.get("account"), dict):
        return _posts(event)
    payload = event.get("payload") or event.get("object")
    if event["event"] == "delete":
        return [{"id": payload, "deleted": True}]
    if event["event"] not in _STATUS_EVENTS:
        return []
    if not isinstance(status := embedded(payload) if isinstance(payload, str) else payload, dict):
        raise PostError(Failure.NOT_AN_OBJECT, "the event's payload is not a JSON object")
    return _posts(status)


def _posts(status: Fields) -> list[Fields]:
    """A boost shows the boosted status as its own content."""
    shown, account = inner(status, "reblog") or status, inner(status, "account")
    card, quoted = inner(shown, "card"), inner(inner(shown, "quote"), "quoted_status")
    images = [*map(_attachment, each(shown, "media_attachments") + each(quoted, "media_attachments"))]
    if card.get("image"):
        images.append({"url": card["image"], "alt": card.get("image_description")})
    reactions = total(shown, "reblogs_count", "favourites_count", "replies_count")
    post = {
        "id": status.get("id"),
        "text": _words(shown),
        "quoted": lines([quoted and _words(quoted), card.get("title"), card.get("description")]),
        "images": images,
        "created_at": status.get("created_at"),
        "author": {
            "id": account.get("id"),
            "created_at": account.get("created_at"),
            "followers": account.get("followers_count"),
            "friends": account.get("following_count"),
            "posts": account.get("statuses_count"),
        },
        "lang": shown.get("language"),
        "url": shown.get("url") or shown.get("uri"),
        "reach": max(reactions, total(account, "followers_count")),
    }
    return [post]


def _words(status: Fields) -> str:
    content = html.unescape(_TAG.sub("", _LINE_END.sub("\n", string(status.get("content"))))).strip()
    choices = [option.get("title") for option in each(inner(status, "poll"), "options")]
    return lines([status.get("spoiler_text"), content, *choices])


def _attachment(media: Fields) -> Fields:
    """A server that keeps no copy of another server's file calls its type `unknown`."""
    if media.get("type") in ("video", "gifv", "audio"):
        return {"url": media.get("preview_url"), "alt": media.get("description"), "video": True}
    url = media.get("url") or media.get("remote_url") or media.get("preview_url")
    return {"url": url, "alt": media.get("description")}
