"""The page's HTTP server."""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from veristream import limits
from veristream.errors import ImageError, InputError, SettingsError, VeristreamError
from veristream.events import Label, Post
from veristream.models.images import Size, as_jpeg
from veristream.moderation.finder import post_at
from veristream.moderation.page.access import guard, is_loopback
from veristream.moderation.page.state import PageState
from veristream.pipeline.media.decoders import Decoders
from veristream.pipeline.media.loader import MediaLoader
from veristream.settings import Settings
from veristream.settings.parts import PageSettings
from veristream.settings.values import split_address
from veristream.sources.parser import Parser
from veristream.stream.client import AsyncClient

# Some installers link each file into place, and aiohttp serves nothing through a link.
STATIC = (Path(__file__).with_name("static") / "index.html").resolve().parent
PICTURE_SIZE = Size(640, square=False)
ANSWER_SECONDS = 60


class Labelling(BaseModel):
    verdict_id: str
    label: Label | None


class Trial(BaseModel):
    text: str = ""
    image: str | None = None  # base64


def check_page(settings: PageSettings) -> None:
    """Raise SettingsError if the page's address is taken, or would open it to strangers."""
    _listen(settings).close()


def _listen(settings: PageSettings) -> socket.socket:
    host, port = split_address(settings.page)
    if not (is_loopback(host) or settings.page_token):
        raise SettingsError(f"A page at {settings.page} is open to other machines: set VERISTREAM_PAGE_TOKEN")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingsError(f"Choose another address with --page: {error.strerror}") from None


@asynccontextmanager
async def serve_page(settings: Settings) -> AsyncIterator[str]:
    """Yield the page's address."""
    token = settings.page_token.get_secret_value() if settings.page_token else None
    async with AsyncExitStack() as exits:
        listener = exits.enter_context(_listen(settings))
        client = await exits.enter_async_context(AsyncClient(settings))
        state = await exits.enter_async_context(PageState(client).following())
        media = await exits.enter_async_context(MediaLoader(settings.image_hosts, decoders=Decoders(1)))
        app = web.Application(middlewares=[guard(token), _explain], client_max_size=2 * limits.IMAGE_BYTES)
        app.add_routes(_routes(client, state, media))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        await (site := web.SockSite(runner, listener)).start()
        yield site.name


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        raise web.HTTPBadRequest(text=error.errors()[0]["msg"]) from None
    except VeristreamError as error:
        return web.Response(status=400 if isinstance(error, InputError) else 503, text=str(error))


def _routes(client: AsyncClient, state: PageState, media: MediaLoader) -> web.RouteTableDef:
    routes = web.RouteTableDef()
    routes.static("/static", STATIC)
    parser = Parser.of(client.settings)
    started = uuid.uuid4().hex  # an open page must not mistake a restarted server's revision for its own

    @routes.get("/")
    async def index(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / "index.html")

    @routes.get("/state")
    async def get_state(request: web.Request) -> web.Response:
        revision = f"{started}-{state.revision}"
        feed = None if request.query.get("revision") == revision else state.feed()
        answer = {"counts": state.counts, "revision": revision, "feed": feed}
        return web.json_response(answer, headers={"Cache-Control": "no-store"})

    @routes.get(r"/picture/{verdict_id}/{number:\d{1,3}}")
    async def picture(request: web.Request) -> web.Response:
        """Fetched and encoded anew, so that the browser never meets a stranger's host or file."""
        shown, number = state.find(request.match_info["verdict_id"]), int(request.match_info["number"])
        if shown is None:
            raise web.HTTPNotFound
        found = shown.source and await post_at(client.settings, parser, shown.source, shown.post_id)
        images = (found.post if found else shown.post).images[number : number + 1]
        loaded = await media.load(Post(id=shown.post_id, images=images), (PICTURE_SIZE,))
        if not loaded or isinstance(decoded := loaded[0], ImageError):
            raise web.HTTPNotFound
        if (shown.image_hashes or [])[number : number + 1] not in ([], [None], [decoded[PICTURE_SIZE].key]):
            raise web.HTTPGone(text="Its address now serves another picture than the one that was scored.")
        headers = {"Cache-Control": "private, max-age=3600"}
        return web.Response(
            body=as_jpeg(decoded[PICTURE_SIZE].pixels), content_type="image/jpeg", headers=headers
        )

    @routes.post("/label")
    async def label(request: web.Request) -> web.Response:
        labelling = Labelling.model_validate_json(await request.read())
        if (shown := state.find(labelling.verdict_id)) is None:
            raise web.HTTPConflict(text="This post has changed, or has left the feed.")
        await client.feedback(shown, labelling.label)
        return web.json_response({})

    @routes.post("/try")
    async def try_post(request: web.Request) -> web.Response:
        trial = Trial.model_validate_json(await request.read())
        if not (trial.text.strip() or trial.image):
            raise web.HTTPBadRequest(text="Write a post, or choose a picture.")
        post_id = f"try-{uuid.uuid4().hex[:12]}"
        state.waiting[post_id] = answer = asyncio.get_running_loop().create_future()
        try:
            images = [{"base64": trial.image}] if trial.image else []
            await client.send([{"id": post_id, "text": trial.text, "images": images}])
            return web.json_response(text=(await asyncio.wait_for(answer, ANSWER_SECONDS)).model_dump_json())
        except TimeoutError:
            raise web.HTTPGatewayTimeout(text="The post was sent, but no worker has answered yet.") from None
        finally:
            del state.waiting[post_id]

    return routes
