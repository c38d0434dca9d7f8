"""The page's HTTP server."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from platformdirs import user_data_path
from pydantic import ValidationError

from veristream import limits
from veristream.errors import InputError, SettingsError, VeristreamError
from veristream.events import digest
from veristream.moderation.page.access import guard, is_loopback
from veristream.moderation.page.routes import Routes
from veristream.moderation.queue.store import Store
from veristream.pipeline.media.decoders import Decoders
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.tasks import in_background
from veristream.settings import Settings
from veristream.settings.parts import PageSettings
from veristream.settings.values import OFF, split_address
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.topics import require_topics


def check_page(settings: PageSettings) -> None:
    """Raise SettingsError if the page's address is taken, or would open it to strangers."""
    _listen(settings).close()


def _listen(settings: PageSettings) -> socket.socket:
    if settings.page == OFF:
        raise SettingsError("The page is switched off: give it an address with --page")
    host, port = split_address(settings.page)
    if not (is_loopback(host) or settings.page_is_guarded):
        raise SettingsError(
            f"A page at {settings.page} is open to other machines: "
            "set VERISTREAM_PAGE_MODERATORS or VERISTREAM_PAGE_TOKEN"
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingsError(f"Choose another address with --page: {error.strerror}") from None


@asynccontextmanager
async def serve_page(settings: Settings) -> AsyncIterator[str]:
    """Yield the page's address. It answers while the queue is still being read from the topics."""
    async with AsyncExitStack() as exits:
        enter = exits.enter_async_context
        listener = exits.enter_context(_listen(settings))
        await require_topics(settings, settings.topics.verdicts)
        routes = Routes(
            await enter(AsyncClient(settings)),
            await enter(Store(_store_path(settings))),
            await enter(MediaLoader(settings.image_hosts, decoders=Decoders(1))),
        )
        await enter(in_background(routes.sync.run()))
        app = web.Application(middlewares=[guard(settings), _explain], client_max_size=2 * limits.IMAGE_BYTES)
        app.add_routes(routes.table())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        await (site := web.SockSite(runner, listener)).start()
        yield site.name


def _store_path(settings: Settings) -> Path:
    """A file for each set of topics. By default, each cluster has a folder of its own."""
    folder = settings.page_data or user_data_path("veristream") / "page" / digest(settings.kafka)[:12]
    return folder / f"queue-{digest(*settings.topics)[:12]}.sqlite"


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        raise web.HTTPBadRequest(text=error.errors()[0]["msg"]) from None
    except VeristreamError as error:
        lasting = isinstance(error, InputError | SettingsError)
        return web.Response(status=400 if lasting else 503, text=str(error))
