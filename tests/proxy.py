"""A TCP proxy on loopback that can swallow, reset or rewrite what passes between two live processes."""

import asyncio
import socket
import struct
from contextlib import ExitStack, contextmanager, suppress

from veristream.pipeline.tasks import BackgroundLoop
from veristream.stream.local import Kafka, Listener, free_port


class Proxy:
    """`target` is a port, and may change. `rewrite` is applied to each chunk, in both directions."""

    def __init__(self, target=None, rewrite=lambda chunk: chunk):
        self.port, self.target, self.rewrite = free_port(), target, rewrite
        self._writers, self._refusing = set(), False

    def __enter__(self):
        self._background = BackgroundLoop()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._server = self._background.wait(asyncio.start_server(self._serve, "127.0.0.1", self.port))
        return self

    def __exit__(self, *_):
        async def stop():
            self._server.close()
            self._flowing.set()
            self._reset_all()

        self._background.close(stop())

    @contextmanager
    def black_hole(self):
        """Connections stay open and new ones are accepted, but no byte arrives."""
        self._background.loop.call_soon_threadsafe(self._flowing.clear)
        try:
            yield
        finally:
            self._background.loop.call_soon_threadsafe(self._flowing.set)

    @contextmanager
    def resetting(self):
        """Every open connection is reset, and so is each new one."""
        self._refusing = True
        self._background.loop.call_soon_threadsafe(self._reset_all)
        try:
            yield
        finally:
            self._refusing = False

    def _reset_all(self, *writers):
        for writer in writers or list(self._writers):
            with suppress(OSError):
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            writer.transport.abort()

    async def _serve(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
        except OSError:
            return self._reset_all(writer)
        self._writers |= {writer, far_writer}
        if self._refusing:
            self._reset_all(writer, far_writer)
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        self._writers -= {writer, far_writer}

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                await self._flowing.wait()
                writer.write(self.rewrite(chunk))
                await writer.drain()
        await self._flowing.wait()
        writer.close()


class ProxiedKafka(Kafka):
    """`proxied` leads through a proxy for each broker, and `bootstrap` goes straight there."""

    def __init__(self, folder, *, brokers=1, **options):
        self.proxies = [Proxy() for _ in range(brokers)]
        ports = [proxy.port for proxy in self.proxies]
        listeners = [Listener("PROXIED", "PLAINTEXT")]
        super().__init__(
            folder, brokers=brokers, listeners=listeners, advertised={"PROXIED": ports}, **options
        )
        self.proxied = ",".join(f"127.0.0.1:{port}" for port in ports)
        for proxy, address in zip(self.proxies, self.address("PROXIED").split(","), strict=True):
            proxy.target = int(address.partition(":")[2])

    def __enter__(self):
        with ExitStack() as exits:
            for proxy in self.proxies:
                exits.enter_context(proxy)
            super().__enter__()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        with self._exits:
            super().__exit__()
