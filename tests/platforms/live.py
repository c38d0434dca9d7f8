"""Loopback servers that speak the platforms' streaming protocols."""

import asyncio
import json

from aiohttp import web

from veristream.pipeline.tasks import BackgroundLoop


class Server:
    """Each connection is cut after `drop_after` events. Append to `events` at any time."""

    def __init__(self, events, *, drop_after=None, pause=0.0):
        self.events, self.drop_after, self.pause = events, drop_after, pause
        self.requests = []

    def __enter__(self):
        async def start():
            app = web.Application()
            app.add_routes(self.routes())
            self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", 0).start()

        self._loop = BackgroundLoop()
        self._loop.wait(start())
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._loop.close(self._runner.cleanup())

    async def play(self, request, send, first):
        self.requests.append(request)
        self.position = first
        while self.position - first != self.drop_after:
            if self.position < len(self.events):
                await send(self.events[self.position])
                self.position += 1
                await asyncio.sleep(self.pause)
            else:
                await asyncio.sleep(0.02)
        request.transport.close()  # without a closing handshake

    async def websocket(self, request, first):
        await (socket := web.WebSocketResponse()).prepare(request)
        await self.play(request, lambda e: socket.send_str(e if isinstance(e, str) else json.dumps(e)), first)
        return socket


class Jetstream(Server):
    @property
    def url(self):
        return f"ws://{self.host}/subscribe"

    def routes(self):
        async def subscribe(request):
            cursor = int(request.query.get("cursor", 0))
            return await self.websocket(request, sum(event["time_us"] < cursor for event in self.events))

        return [web.get("/subscribe", subscribe)]


class Mastodon(Server):
    """It has no cursor: a new connection goes on from wherever the stream is."""

    TOKEN = "sesame"
    position = 0

    def routes(self):
        def authorised(request):
            if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
                raise web.HTTPUnauthorized

        async def instance(_):
            return web.json_response({"configuration": {"urls": {"streaming": f"ws://{self.host}"}}})

        async def socket(request):
            authorised(request)
            return await self.websocket(request, self.position)

        async def server_sent(request):
            authorised(request)
            await (answer := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(
                request
            )

            def send(event):
                return answer.write(f":thump\nevent: {event['event']}\ndata: {event['payload']}\n\n".encode())

            await self.play(request, send, self.position)
            return answer

        return [
            web.get("/api/v2/instance", instance),
            web.get("/api/v1/streaming", socket),
            web.get("/api/v1/streaming/public", server_sent),
        ]
