"""What the page's script asks for."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from aiohttp import web
from pydantic import BaseModel, Field

from veristream.errors import ImageError
from veristream.events import DeadLetter, Post, Source, Verdict
from veristream.models.images import Size, as_jpeg
from veristream.moderation import story
from veristream.moderation.finder import post_at
from veristream.moderation.page.access import MODERATOR
from veristream.moderation.page.deciding import GONE, MOST_POSTS, Decisions, Labelling
from veristream.moderation.page.handouts import Handouts
from veristream.moderation.queue import spot_checks, views
from veristream.moderation.queue.store import Store
from veristream.moderation.queue.sync import QueueSync
from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.media.loader import MediaLoader
from veristream.sources.parser import Parser
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.reader import read_at

# Some installers link each file into place, and aiohttp serves nothing through a link.
STATIC = (Path(__file__).with_name("static") / "index.html").resolve().parent
PICTURE_SIZE = Size(960, square=False)
ANSWER_SECONDS = 60
STORY_SECONDS = 5


class Shown(BaseModel):
    posts: list[str] = Field([], max_length=MOST_POSTS)
    groups: list[int] = Field([], max_length=MOST_POSTS)  # that the moderator is working on


class Trial(BaseModel):
    text: str = ""
    image: str | None = None  # base64


class Routes:
    """Run `sync` beside them."""

    def __init__(self, client: AsyncClient, store: Store, media: MediaLoader) -> None:
        self._client, self._store, self._media, self._settings = client, store, media, client.settings
        self._parser, self._decisions = Parser.of(client.settings), Decisions(store, client)
        self._handouts, self._handing_out = Handouts(), asyncio.Lock()
        self._trials: dict[str, asyncio.Future[Verdict | DeadLetter]] = {}
        self.sync = QueueSync(client.settings, store, self._answered)

    def table(self) -> list[web.AbstractRouteDef]:
        return [
            web.static("/static", STATIC),
            web.get("/", self._index),
            web.post("/queue", self._queue),
            web.post("/state", self._state),
            web.post("/label", self._label),
            web.post("/try", self._try),
            web.get("/story", self._story),
            web.get("/original", self._original),
            web.get("/quality", self._quality),
            web.get(r"/picture/{number:\d{1,3}}", self._picture),
        ]

    async def _index(self, _: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / "index.html")

    async def _queue(self, request: web.Request) -> web.Response:
        query, moderator = views.Query.model_validate_json(await request.read()), request[MODERATOR]
        async with self._handing_out:
            others = self._handouts.with_others(moderator)
            page = await self._store.run(views.page, query, others if query.hands_out else ())
            if query.after is None:
                self._handouts.give_back(moderator)
            if query.hands_out or query.group is not None:
                self._handouts.keep(moderator, (card["group"]["id"] for card in page["cards"]))
        for card in page["cards"]:
            card["with"] = others.get(card["group"]["id"]) if card["state"] == "open" else None
        return _json(page)

    async def _state(self, request: web.Request) -> web.Response:
        shown, moderator = Shown.model_validate_json(await request.read()), request[MODERATOR]
        self._handouts.keep(moderator, (group for group in shown.groups if 0 <= group < 2**52))
        state = {
            "counts": await self._store.run(views.counts),
            "posts": await self._store.run(views.statuses, shown.posts),
            "with_others": len(self._handouts.with_others(moderator)),
            "loading": not self.sync.caught_up.is_set(),
            "moderator": moderator.name,
            "gone": GONE,
        }
        return _json(state)

    async def _label(self, request: web.Request) -> web.Response:
        labelling = Labelling.model_validate_json(await request.read())
        return _json(await self._decisions.decide(labelling, request[MODERATOR].name))

    async def _quality(self, _: web.Request) -> web.Response:
        return _json(await self._store.run(spot_checks.quality))

    async def _story(self, request: web.Request) -> web.Response:
        """The store knows a post from its first hold. Kafka is searched for the rest, for a few seconds."""
        post_id, whole = request.query.get("post", ""), False
        entries = await self._store.run(views.stored_story, post_id)
        record = await self._store.run(views.record_of, post_id)
        written = record and record.post.created_at
        start = min(written, *map(story.time_of, entries)) if written and entries else None
        with suppress(TimeoutError):
            verdicts = story.verdicts_on(self._settings, [post_id], start or "earliest")
            async with asyncio.timeout(STORY_SECONDS), aclosing(verdicts):
                async for verdict in verdicts:
                    entries.append(verdict)
                whole = True
        return _json({"entries": story.told(entries), "whole": whole})

    async def _original(self, request: web.Request) -> web.Response:
        """A labelled post as its judgement keeps it."""
        post_id, topic = request.query.get("post", ""), self._settings.topics.judgements
        if topic and (at := await self._store.run(views.original_at, post_id)):
            record = await read_at(self._settings, Source(topic=topic, partition=at[0], offset=at[1]))
            judgement = Judgement.read(record.value) if record and record.value else None
            if judgement and judgement.post and judgement.post_id == post_id:
                return _json(judgement.model_dump(mode="json", include={"post", "label", "moderator", "at"}))
        raise web.HTTPNotFound(text="The original is no longer kept.")

    async def _picture(self, request: web.Request) -> web.Response:
        """Fetched and encoded anew, so that the browser never meets a stranger's host or file."""
        shown = await self._store.run(views.record_of, request.query.get("post", ""))
        if shown is None or shown.content_hash != request.query.get("content"):
            raise web.HTTPNotFound
        number = int(request.match_info["number"])
        images = shown.post.images[number : number + 1]
        if shown.source and (shown.post_cut or not all(image.url for image in images)):
            found = await post_at(self._settings, self._parser, shown.source, shown.post_id)
            images = found.post.images[number : number + 1] if found else images
        loaded = await self._media.load(Post(id=shown.post_id, images=images), (PICTURE_SIZE,))
        if not loaded or isinstance(decoded := loaded[0], ImageError):
            raise web.HTTPNotFound
        picture = decoded[PICTURE_SIZE]
        if (shown.image_hashes or [])[number : number + 1] not in ([], [None], [picture.key]):
            raise web.HTTPGone(text="Its address now serves another picture than the one that was scored.")
        body = await asyncio.to_thread(as_jpeg, np.hstack([frame.pixels for frame in picture.frames]))
        return web.Response(
            body=body, content_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"}
        )

    async def _try(self, request: web.Request) -> web.Response:
        trial = Trial.model_validate_json(await request.read())
        if not (trial.text.strip() or trial.image):
            raise web.HTTPBadRequest(text="Write a post, or choose a picture.")
        post_id = f"try-{uuid.uuid4().hex[:12]}"
        self._trials[post_id] = answer = asyncio.get_running_loop().create_future()
        try:
            images = [{"base64": trial.image}] if trial.image else []
            await self._client.send([{"id": post_id, "text": trial.text, "images": images}])
            return _json((await asyncio.wait_for(answer, ANSWER_SECONDS)).model_dump(mode="json"))
        except TimeoutError:
            raise web.HTTPGatewayTimeout(text="The post was sent, but no worker has answered yet.") from None
        finally:
            del self._trials[post_id]

    def _answered(self, answer: Verdict | DeadLetter) -> None:
        if (waiter := self._trials.get(answer.post_id or "")) and not waiter.done():
            waiter.set_result(answer)


def _json(value: Any) -> web.Response:
    return web.Response(
        body=orjson.dumps(value), content_type="application/json", headers={"Cache-Control": "no-store"}
    )
