"""Real workers as child processes, and the topics as an outside program sees them."""

import asyncio
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import orjson
from aiokafka import AIOKafkaProducer
from prometheus_client.parser import text_string_to_metric_families

from veristream.stream.kafka.connections import kafka_options
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.topics import admin
from veristream.stream.local import Process, free_port
from veristream.stream.local.stack import environment

CHEAP = Path(__file__).with_name("cheap.py")
PATIENCE = 90  # seconds; tests share their machine
DEFAULT_SIZE_LIMIT = {"message.max.bytes": 1_048_588}  # Kafka's own, where `up` raises it
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetched(url, timeout=5):
    """The body of a successful answer, else None."""
    try:
        with _direct.open(url, timeout=timeout) as answer:
            return answer.read().decode()
    except HTTPError as refusal:
        return refusal.close()
    except OSError:
        return None


def wait_for(condition, timeout=PATIENCE):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s"
        time.sleep(0.1)
    return result


def veristream(settings, *arguments, cheap=True, **options):
    """Run a command to its end."""
    program = [CHEAP] if cheap else ["-m", "veristream.cli.main"]
    command = [sys.executable, *program, *arguments]
    return subprocess.run(
        command, env=environment(settings), capture_output=True, text=True, timeout=PATIENCE, **options
    )


class CheapWorker(Process):
    """`veristream worker` with the cheap scorer. `launch()` starts it again."""

    def __init__(self, settings, folder, *, delay=0.0, program=CHEAP):
        self.address = f"127.0.0.1:{free_port()}"
        env = environment(settings.replace(http=self.address)) | {"CHEAP_DELAY": str(delay)}
        log = folder / f"worker-{self.address.partition(':')[2]}.log"
        super().__init__("worker", [sys.executable, str(program), "worker"], log, env=env)

    @property
    def pid(self):
        return self._child.pid

    @property
    def output(self):
        return self.log.read_text()

    def get(self, path):
        return fetched(f"http://{self.address}{path}")

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics") or "")
        samples = [
            s for family in families for s in family.samples if s.name.removeprefix("veristream_") == name
        ]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_ready(self):
        self.wait_until(lambda: self.get("/readyz"), PATIENCE)
        return self

    def exit_code(self, timeout=PATIENCE):
        return self._child.wait(timeout)

    def terminate(self):
        """Send SIGTERM, and return the exit status, which must come within 30 seconds."""
        self.signal(signal.SIGTERM)
        return self.exit_code(30)


def read(settings, topic, count=None):
    """A topic's records: those that are there now, or at least `count`, waited for."""

    async def collect():
        found = []
        where = {"until": "end"} if count is None else {"idle": PATIENCE}
        async with TopicReader(settings, topic, **where) as reader:
            async for records in reader:
                found += records
                if count is not None and len(found) >= count:
                    break
        return found

    found = asyncio.run(collect())
    assert len(found) >= (count or 0), f"{topic} has {len(found)} records, not {count}"
    return found


def read_json(settings, topic, count=None):
    return [orjson.loads(record.value) for record in read(settings, topic, count)]


def produce(settings, values, *, topic=None, spread=1, timestamp_ms=None, key=b"key", **options):
    """Write bytes, dicts or None, as a platform's own producer would, to the first `spread` partitions."""

    async def write():
        producer = AIOKafkaProducer(**kafka_options(settings), max_request_size=2**25, **options)
        try:
            await producer.start()
            deliveries = [
                await producer.send(
                    topic or settings.topics.posts,
                    orjson.dumps(value) if isinstance(value, dict) else value,
                    key=key,
                    partition=number % spread,
                    timestamp_ms=timestamp_ms,
                )
                for number, value in enumerate(values)
            ]
            await asyncio.gather(*deliveries)
        finally:
            await producer.stop()

    asyncio.run(write())


def administer(settings, action):
    """Return the result of `await action(admin_client)`."""

    async def act():
        async with admin(settings) as client:
            return await action(client)

    return asyncio.run(act())


def committed(settings):
    """The workers' committed offset of each partition."""
    offsets = administer(settings, lambda client: client.list_consumer_group_offsets(settings.group_id))
    return {tp.partition: found.offset for tp, found in offsets.items()}


def caught_up(settings):
    """Whether the workers have committed the whole input topic."""

    async def ends():
        async with TopicReader(settings, settings.topics.posts, until="end") as reader:
            return {tp.partition: end for tp, end in reader.ends.items()}

    return asyncio.run(ends()) == committed(settings)


def posts(count, name="p"):
    """Every tenth is flagged."""
    return [{"id": f"{name}{n}", "text": f"{'plain' if n % 10 else 'fake'} post {n}"} for n in range(count)]
