"""Liveness, readiness and metrics over HTTP."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from veristream.errors import SettingsError
from veristream.settings.parts import DEFAULT_HTTP, HealthSettings
from veristream.settings.values import OFF, split_address
from veristream.stream.worker.metrics import Metrics


@asynccontextmanager
async def serve_health(
    settings: HealthSettings, metrics: Metrics, *, live: Callable[[], bool], ready: Callable[[], bool]
) -> AsyncIterator[str]:
    """Serve `/healthz`, `/readyz` and `/metrics`, and give the address."""
    if settings.http == OFF:
        yield OFF
        return

    def probe(passes: Callable[[], bool]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def answer(_: web.Request) -> web.Response:
            return web.Response(text="ok\n") if passes() else web.Response(status=503, text="not ok\n")

        return answer

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(metrics.registry), headers=headers)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", probe(live)), web.get("/readyz", probe(ready)), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        host, port = split_address(settings.http or DEFAULT_HTTP)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            if settings.http:
                raise SettingsError(f"Cannot serve health and metrics at {settings.http}: {error}") from None
            await web.TCPSite(runner, host, 0).start()  # another worker on this host has the default port
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
