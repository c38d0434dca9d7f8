"""Jetstream's events, whose records follow the lexicons `app.bsky.feed.post` and `app.bsky.embed.*`."""

from urllib.parse import quote

from veristream.settings.parts import InputSettings
from veristream.sources.json_codec import Fields
from veristream.sources.platforms.parts import each, inner, lines, string, strings

COLLECTION = "app.bsky.feed.post"


def recognises(event: Fields) -> bool:
    return isinstance(event.get("did"), str) and "time_us" in event


def posts(event: Fields, settings: InputSettings) -> list[Fields]:
    commit, did = inner(event, "commit"), event["did"]
    if commit.get("collection") != COLLECTION:
        return []
    key = string(commit.get("rkey"))
    post_id = f"at://{did}/{COLLECTION}/{key}" if key else None
    if commit.get("operation") == "delete":
        return [{"id": post_id, "deleted": True}]
    record = inner(commit, "record")
    post = {
        "id": post_id,
        "text": record.get("text"),
        "created_at": record.get("createdAt"),
        "author": {"id": did},
        "lang": next(iter(strings(record, "langs")), None),
        "url": f"https://bsky.app/profile/{did}/post/{key}",
    }
    if embed := inner(record, "embed"):
        post |= _embedded(embed, did, settings)
    shows_nothing = post["text"] == "" and not (post.get("quoted") or post.get("images"))
    return [] if shows_nothing else [post]


def _embedded(embed: Fields, did: str, settings: InputSettings) -> Fields:
    def address(template: str, blob: Fields) -> str | None:
        cid = string(inner(blob, "ref").get("$link") or blob.get("cid"))  # the second is in old records
        values = {"did": did, "cid": cid}
        safe = {name: quote(value, safe=":", errors="replace") for name, value in values.items()}
        return template.format_map(safe) if cid else None

    media = inner(embed, "media") or embed  # beside a quote, the rest is one level down
    card, quoted = inner(media, "external"), inner(embed, "record")
    images = [
        {"url": address(settings.bluesky_pictures, inner(item, "image")), "alt": item.get("alt")}
        for item in each(media, "images") + each(media, "items")
    ]
    if video := inner(media, "video"):
        images.append(
            {"url": address(settings.bluesky_previews, video), "alt": media.get("alt"), "video": True}
        )
    if thumb := inner(card, "thumb"):
        images.append({"url": address(settings.bluesky_pictures, thumb)})
    words = lines([card.get("title"), card.get("description")]) or card.get("uri")
    # Of a quoted post, the stream has only the address.
    return {"images": images, "quoted": lines([words, (inner(quoted, "record") or quoted).get("uri")])}
