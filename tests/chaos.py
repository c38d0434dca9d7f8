"""Three brokers, Redis and three workers under seeded faults, then the audit.

    python tests/chaos.py [--posts 100000] [--rounds 2] [--seed 1]

The seed fixes the faults' order, victims and lengths. Each strikes while the workers are busy. A worker that
ends by itself is started again, as a supervisor would, and is counted. The workers reach the servers
through proxies on loopback, which make the network's faults.
"""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aiokafka.errors import KafkaError
from audit import audit
from harness import DEFAULT_SIZE_LIMIT, CheapWorker, caught_up, produce, wait_for
from proxy import ProxiedKafka, Proxy

from veristream.errors import ServiceError
from veristream.settings import Settings
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import Redis

PARTITIONS = 6
WORKERS = 3
# For the test suite: failures are noticed in seconds, where the defaults take 9 and 20.
QUICK_BROKERS = DEFAULT_SIZE_LIMIT | {
    "group.min.session.timeout.ms": 1000,
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
}
QUICK_SESSION = 4


class Chaos:
    """Each fault is a context manager, which strikes on entering and mends on leaving."""

    FAULTS = (
        "kill_worker",
        "pause_worker",
        "remove_worker",
        "add_worker",
        "restart_broker",
        "kill_broker",
        "pause_broker",
        "stop_redis",
        "kill_all_workers",
        "kill_broker_and_worker",
        "restart_all_brokers",
        "black_hole_to_broker",
        "black_hole_to_all",
        "reset_connections",
    )

    def __init__(self, folder, seed, *, quick=False):
        self.random = random.Random(seed)
        self.kafka = ProxiedKafka(
            folder / "kafka", brokers=3, properties=QUICK_BROKERS if quick else DEFAULT_SIZE_LIMIT
        )
        self.redis = Redis(folder / "redis")
        self.settings = Settings(kafka=self.kafka.bootstrap, redis=self.redis.url, prefix="chaos-")
        if quick:
            self.settings = self.settings.replace(session_timeout=QUICK_SESSION)
        self.redis_proxy = Proxy(self.redis.port)
        proxied = self.settings.replace(
            kafka=self.kafka.proxied, redis=f"redis://127.0.0.1:{self.redis_proxy.port}"
        )
        self.workers = [CheapWorker(proxied, folder, delay=0.002) for _ in range(WORKERS + 1)]
        self.spare = self.workers.pop()
        self.longest_hold = 2 if quick else 8
        self.own_exits = 0
        self.sent = 0
        self.ended = []

    def run(self, faults, posts):
        """Return the audit. A process that hangs raises."""
        with ExitStack() as exits, ThreadPoolExecutor(1) as sender:
            exits.enter_context(self.kafka)
            exits.enter_context(self.redis)
            exits.enter_context(self.redis_proxy)
            for worker in (*self.workers, self.spare):
                exits.callback(worker.kill)
            asyncio.run(create_topics(self.settings, partitions=PARTITIONS))
            for worker in self.workers:
                worker.launch()
            self.settle()
            share = -(-posts // (2 * len(faults)))
            for fault in faults:
                self.send(share)
                with getattr(self, fault)():
                    during = sender.submit(self.send, share)
                    time.sleep(self.random.uniform(0.5, self.longest_hold))
                self.ended.append(time.time())
                during.result()
                self.send(PARTITIONS)
                self.settle()
            result = audit(self.settings, self.ended)
            statuses = [worker.terminate() for worker in self.workers]
        if any(statuses):
            result.violations.append(f"after SIGTERM the workers ended with {statuses}")
        return result

    def send(self, count):
        """Give every partition posts, of which a tenth are flagged and a few are not JSON."""
        first, self.sent = self.sent, self.sent + count
        values = [
            {
                "id": f"p{n}",
                "text": "plain" if n % 10 else "fake",
                "author": {"id": f"u{n % 97}", "followers": n},
            }
            if n % 199
            else b"not json"
            for n in range(first, self.sent)
        ]
        wait_for(lambda: _succeeds(produce, self.settings, values, spread=PARTITIONS, acks="all"), 180)

    def settle(self):
        """Wait until every worker is ready and nothing is left uncommitted."""

        def settled():
            for worker in self.workers:
                if not worker.running:
                    self.own_exits += 1
                    worker.launch()
            return all(worker.get("/readyz") for worker in self.workers) and _succeeds(
                caught_up, self.settings
            )

        wait_for(settled, 180)

    @contextmanager
    def kill_worker(self, *victims):
        victims = victims or [self.random.choice(self.workers)]
        for victim in victims:
            victim.kill()
        yield
        for victim in victims:
            victim.launch()

    def kill_all_workers(self):
        return self.kill_worker(*self.workers)

    @contextmanager
    def pause_worker(self):
        victim = self.random.choice(self.workers)
        victim.signal(signal.SIGSTOP)
        yield
        time.sleep(self.settings.session_timeout + 1)  # so that it wakes as a stale member
        victim.signal(signal.SIGCONT)

    @contextmanager
    def remove_worker(self):
        victim = self.random.choice(self.workers)
        assert victim.terminate() == 0
        yield
        victim.launch()

    @contextmanager
    def add_worker(self):
        self.spare.launch()
        self.spare.wait_ready()
        yield
        assert self.spare.terminate() == 0

    @contextmanager
    def restart_broker(self):
        self.random.choice(self.kafka.brokers).stop()
        yield
        self.kafka.start()

    @contextmanager
    def kill_broker(self, *victims):
        for victim in victims or [self.random.choice(self.kafka.brokers)]:
            victim.kill()
        yield
        self.kafka.start()

    @contextmanager
    def pause_broker(self):
        victim = self.random.choice(self.kafka.brokers)
        victim.signal(signal.SIGSTOP)
        yield
        time.sleep(12)  # so that its partitions get new leaders
        victim.signal(signal.SIGCONT)

    def restart_all_brokers(self):
        return self.kill_broker(*self.kafka.brokers)

    @contextmanager
    def kill_broker_and_worker(self):
        with self.kill_broker(), self.kill_worker():
            yield

    @contextmanager
    def network_fault(self, fault, proxies, extra_seconds=0):
        with ExitStack() as faults:
            for proxy in proxies:
                faults.enter_context(fault(proxy))
            yield
            time.sleep(extra_seconds)

    def black_hole_to_broker(self):
        return self.network_fault(
            Proxy.black_hole, [self.random.choice(self.kafka.proxies)], self.longest_hold
        )

    def black_hole_to_all(self):
        """For longer than a session, so that the group drops every worker."""
        proxies = [*self.kafka.proxies, self.redis_proxy]
        return self.network_fault(Proxy.black_hole, proxies, self.settings.session_timeout + 1)

    def reset_connections(self):
        return self.network_fault(Proxy.resetting, [*self.kafka.proxies, self.redis_proxy], 2)

    @contextmanager
    def stop_redis(self):
        self.redis.kill()
        yield
        self.redis.start()


def _succeeds(attempt, *arguments, **options):
    try:
        return attempt(*arguments, **options) is not False
    except KafkaError, ServiceError, OSError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=2, help="how often each kind of fault strikes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="an empty folder, to keep the logs in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(arguments.keep or Path(folder), arguments.seed)
        faults = list(Chaos.FAULTS) * arguments.rounds
        chaos.random.shuffle(faults)
        result = chaos.run(faults, arguments.posts)
    waits = defaultdict(list)
    for fault, seconds in zip(faults, result.resumed_after, strict=True):
        waits[fault].append(f"{seconds:.1f}")
    for fault in Chaos.FAULTS:
        print(f"{fault:24} resumed after {', '.join(waits[fault])} s")
    for name in ("messages", "verdicts", "dead_letters", "flagged", "degraded", "duplicates"):
        print(f"{name:24} {getattr(result, name)}")
    print(f"{'workers that gave up':24} {chaos.own_exits}")
    print("\n".join(result.violations) or "No violations")
    sys.exit(bool(result.violations))


if __name__ == "__main__":
    main()
