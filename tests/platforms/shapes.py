"""Events as each platform sends them."""

import html
import json

AT = "2027-01-02T15:00:00.000Z"
JOINED = "2015-03-01T00:00:00.000Z"
DID = "did:plc:ada"


def uri(key):
    return f"at://{DID}/app.bsky.feed.post/{key}"


def blob(cid):
    return {"$type": "blob", "ref": {"$link": cid}, "mimeType": "image/png", "size": 1}


def skeet(key, text, embed=None, *, time_us=1_798_902_000_000_000, operation="create", kind="post"):
    commit = {"rev": "r", "operation": operation, "collection": f"app.bsky.feed.{kind}", "rkey": key}
    if operation != "delete":
        record = {"$type": commit["collection"], "createdAt": AT, "text": text, "langs": ["en"]}
        commit["record"] = record | ({"embed": embed} if embed else {})
    return {"did": DID, "time_us": time_us, "kind": "commit", "commit": commit}


def toot(key, text, **more):
    counts = {"followers_count": 120, "following_count": 300, "statuses_count": 4100}
    return {
        "id": key,
        "created_at": AT,
        "language": "en",
        "url": f"https://social.example/@ada/{key}",
        "spoiler_text": "",
        "content": f"<p>{html.escape(text)}</p>" if text else "",
        "reblogs_count": 500,
        "favourites_count": 100,
        "account": {"id": "ada", "created_at": JOINED, **counts},
        "reblog": None,
        "card": None,
        "media_attachments": [],
    } | more


def streamed(name, payload):
    return {
        "stream": ["public"],
        "event": name,
        "payload": payload if name == "delete" else json.dumps(payload),
    }


def tweet(key, text, **more):
    own = {"id": key, "text": html.escape(text, quote=False), "edit_history_tweet_ids": [key]}
    metrics = {"retweet_count": 2, "impression_count": 9000}
    return own | {"author_id": "ada", "created_at": AT, "lang": "en", "public_metrics": metrics} | more


def reply(data, **includes):
    counts = {"followers_count": 120, "following_count": 300, "tweet_count": 4100}
    user = {"id": "ada", "created_at": JOINED, "public_metrics": counts}
    return {"data": data, "includes": {"users": [user], **includes}}
