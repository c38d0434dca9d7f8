"""Real Kafka and Redis on loopback, without Docker or root.

with Kafka(folder / "kafka") as kafka, Redis(folder / "redis") as redis:
    print(kafka.bootstrap, redis.url)
"""

from veristream.stream.local.downloads import Programs, programs
from veristream.stream.local.kafka import Kafka, Listener
from veristream.stream.local.process import Process, free_port
from veristream.stream.local.redis import Redis

__all__ = ["Kafka", "Listener", "Process", "Programs", "Redis", "free_port", "programs"]
