"""Kafka, Redis and a worker together, for `demo` and `up`."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import orjson
from filelock import FileLock, Timeout
from pydantic import SecretStr

from veristream.errors import ServiceError, SettingsError
from veristream.events import FactCheck
from veristream.pipeline.tasks import in_background
from veristream.settings import Settings
from veristream.settings.parts import DEFAULT_HTTP
from veristream.settings.values import OFF, split_address
from veristream.stream import fact_checks
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import disk
from veristream.stream.local.kafka import Kafka
from veristream.stream.local.process import HOST, Process, free_port, is_free
from veristream.stream.local.redis import Redis

log = logging.getLogger(__name__)

PARTITIONS = 4
REDIS_LIMIT = ("--maxmemory", "256mb", "--maxmemory-policy", "volatile-ttl")  # the oldest profiles go first
# What the environment says of a real cluster must not carry over to this one.
_ELSEWHERE = ("kafka", "redis", "shadow", "start", "until")


def environment(settings: Settings) -> dict[str, str]:
    """Our environment, with `settings` in place of the settings that it has."""
    ours = {f"VERISTREAM_{name.upper()}" for name in Settings.model_fields}
    env = {name: value for name, value in os.environ.items() if name.upper() not in ours}
    for name in settings.model_fields_set:
        value = getattr(settings, name)
        if isinstance(value, SecretStr):
            value = value.get_secret_value()
        elif isinstance(value, dict):
            value = orjson.dumps(value).decode()
        elif isinstance(value, list):
            value = ",".join(map(str, value))
        env[f"VERISTREAM_{name.upper()}"] = "" if value is None else str(value)
    return env


class Stack:
    """Running services. `settings` leads to them."""

    def __init__(self, settings: Settings, servers: list[Process]) -> None:
        self.settings, self._servers = settings, servers
        program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]  # however we were started
        self.worker = Process(
            "The worker", [sys.executable, *program, "worker"], None, env=environment(settings)
        )

    def run(self, work: Callable[[], Awaitable[None]], checks: Mapping[str, FactCheck] | None = None) -> None:
        """Add `checks`, start the worker and, once it is ready, do `work`. Raises if a server stops."""

        async def supervised() -> None:
            await create_topics(self.settings, partitions=PARTITIONS)
            if checks and self.settings.topics.fact_checks:
                await fact_checks.add(self.settings, checks, "demo")
            await self._start_worker()
            async with in_background(self._supervise()):
                await work()

        asyncio.run(supervised())

    async def _start_worker(self) -> None:
        """There is no deadline, as a first start downloads the model."""
        self.worker.launch()
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5)) as session:
            while self.worker.running:
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with session.get(f"http://{self.settings.http}/readyz") as answer:
                        if answer.ok:
                            return
                await asyncio.sleep(0.1)
        raise ServiceError("The worker did not start")

    async def _supervise(self) -> None:
        """A worker ends itself when in doubt, and counts on being started again."""
        while True:
            for server in self._servers:
                server.check()
            if not self.worker.running:
                log.warning("The worker ended with status %s. Starting it again", self.worker.status)
                await self._start_worker()
            await asyncio.sleep(0.5)


@contextmanager
def local_stack(
    settings: Settings, folder: Path, *, kafka_port: int | None = None, redis_port: int | None = None
) -> Iterator[Stack]:
    """Start the servers on the data in `folder`. SIGTERM then stops everything in order, as Ctrl-C does."""
    with _blaming_disk(folder), ExitStack() as exits:
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            exits.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise ServiceError(f"Another veristream is running on the data in {folder}") from None
        except OSError as error:
            raise SettingsError(f"Cannot keep data in {folder}: {error.strerror}") from None
        for flag, port in (("--kafka-port", kafka_port), ("--redis-port", redis_port)):
            if port and not is_free(port):
                raise SettingsError(f"Port {port} is in use: choose another with {flag}")
        # SIGINT too, because a shell starts its background jobs with that signal ignored.
        exits.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous = signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
                exits.callback(signal.signal, number, previous)

        redis = exits.enter_context(
            Redis(folder / "redis", port=redis_port, persist=True, arguments=REDIS_LIMIT)
        )
        kafka = exits.enter_context(Kafka(folder / "kafka", port=kafka_port, properties=disk.PROPERTIES))
        own = {
            name: info.default for name, info in Settings.model_fields.items() if name.startswith(_ELSEWHERE)
        }
        own |= {"kafka": kafka.bootstrap, "redis": redis.url, "http": _health_address(settings)}
        stack = Stack(settings.replace(**own), [redis, *kafka.brokers])
        exits.callback(stack.worker.stop)
        yield stack


@contextmanager
def _blaming_disk(folder: Path) -> Iterator[None]:
    """A server's last words on a full disk seldom mention it, and its log may not get them at all."""
    try:
        yield
    except ServiceError, OSError:
        if folder.is_dir():
            disk.explain_full_disk(folder)
        raise


def _health_address(settings: Settings) -> str:
    """We learn there when the worker is ready, so it must be an address that no other worker has."""
    if settings.http not in (None, OFF):
        return str(settings.http)
    usual = settings.http is None and is_free(split_address(DEFAULT_HTTP)[1])
    return DEFAULT_HTTP if usual else f"{HOST}:{free_port()}"
