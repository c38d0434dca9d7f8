"""An Apache Kafka cluster on loopback."""

import base64
import socket
import struct
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from veristream import limits
from veristream.errors import ServiceError
from veristream.stream.local.downloads import programs
from veristream.stream.local.process import HOST, Process, free_port


@dataclass(frozen=True)
class Listener:
    """A further listener on every broker, such as `Listener("SECURE", "SASL_SSL")`."""

    name: str
    protocol: str


class Kafka:
    """Brokers whose data lives in `folder`. Starting again on the same folder keeps it.

    Up to three brokers are also controllers. `properties` override ours on every broker, and
    `scram_users` maps names to passwords for SCRAM-SHA-256 and SCRAM-SHA-512. `advertised` gives
    a listener other ports to name to clients, such as a proxy's.
    """

    def __init__(
        self,
        folder: Path,
        *,
        brokers: int = 1,
        port: int | None = None,
        listeners: Sequence[Listener] = (),
        properties: Mapping[str, str | int] | None = None,
        scram_users: Mapping[str, str] | None = None,
        advertised: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._folders = [folder.absolute() / f"broker-{node}" for node in range(brokers)]
        self._advertised = advertised or {}
        self._scram_users = scram_users or {}
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        self._protocols |= {listener.name: listener.protocol for listener in listeners}
        self._ports = {name: [free_port() for _ in range(brokers)] for name in self._protocols}
        if port:
            self._ports["PLAINTEXT"] = list(range(port, port + brokers))
        self.brokers = [self._broker(node, properties or {}) for node in range(brokers)]

    @property
    def bootstrap(self) -> str:
        return self.address("PLAINTEXT")

    def address(self, listener: str) -> str:
        """`host:port,...` of one listener on every broker."""
        return ",".join(f"{HOST}:{port}" for port in self._ports[listener])

    def start(self) -> None:
        """Start every broker that is not running, and wait until all of them serve."""
        self._format()
        for broker in self.brokers:
            if not broker.running:
                broker.launch()
        for broker, port in zip(self.brokers, self._ports["PLAINTEXT"], strict=True):
            broker.wait_until(partial(_answers, port))

    def stop(self) -> None:
        # The last brokers of a cluster have no quorum to ask for leave, and would wait for one.
        for broker in self.brokers:
            broker.stop(timeout=15 if len(self.brokers) == 1 else 0)

    def tool(self, main_class: str, *arguments: str | Path) -> str:
        """Run one of Kafka's tools, such as `org.apache.kafka.tools.AclCommand`, and return its output."""
        command = programs().java(main_class, *arguments)
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if result.returncode:
            raise ServiceError(
                f"{main_class} failed: {' '.join((result.stdout + result.stderr).split())[:500]}"
            )
        return result.stdout

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            for broker in self.brokers:
                broker.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _broker(self, node: int, overrides: Mapping[str, str | int]) -> Process:
        folder = self._folders[node]
        folder.mkdir(parents=True, exist_ok=True)
        lines = (f"{key}={value}\n" for key, value in {**self._properties(node), **overrides}.items())
        # Java reads this file as Latin-1, with \uXXXX for the rest.
        (folder / "server.properties").write_text("".join(lines), "latin-1", "backslashreplace")
        command = programs().java("kafka.Kafka", folder / "server.properties")
        return Process("Kafka", command, folder / "kafka.log", ports=[self._ports["PLAINTEXT"][node]])

    def _properties(self, node: int) -> dict[str, str | int]:
        copies = min(3, len(self._folders))
        voters = enumerate(self._ports["CONTROLLER"][:copies])
        listeners = {name: f"{name}://{HOST}:{ports[node]}" for name, ports in self._ports.items()}
        controller = listeners.pop("CONTROLLER")
        bound = ",".join(listeners.values())
        ports = self._ports | dict(self._advertised)
        advertised = ",".join(f"{name}://{HOST}:{ports[name][node]}" for name in listeners)
        return {
            "node.id": node,
            "process.roles": "broker,controller" if node < copies else "broker",
            "controller.quorum.voters": ",".join(f"{voter}@{HOST}:{port}" for voter, port in voters),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": f"{bound},{controller}" if node < copies else bound,
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "log.dirs": str(self._folders[node] / "data"),
            "auto.create.topics.enable": "false",
            "message.max.bytes": limits.MESSAGE_BYTES + 2**20,
            "group.initial.rebalance.delay.ms": 0,
            "default.replication.factor": copies,
            "min.insync.replicas": copies // 2 + 1,
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": copies // 2 + 1,
            "transaction.state.log.num.partitions": 1,
            # The defaults are sized for a machine that runs nothing else.
            "num.network.threads": 1,
            "num.io.threads": 2,
            "background.threads": 2,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
            "log.index.size.max.bytes": 2**20,
        }

    def _format(self) -> None:
        cluster = base64.urlsafe_b64encode(b"v" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={password}]"
            for name, password in self._scram_users.items()
            for bits in (256, 512)
        ]
        for folder in self._folders:
            if not (folder / "data/meta.properties").exists():
                self.tool(
                    "kafka.tools.StorageTool",
                    "format",
                    "-t",
                    cluster,
                    "-c",
                    folder / "server.properties",
                    *users,
                )


def _answers(port: int) -> bool:
    """Whether the broker replies to ApiVersions. Its port can be open well before it serves."""
    request = struct.pack(
        ">ihhih", 10, 18, 0, 1, -1
    )  # length, API key, version, correlation id, no client id
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(request)
            return bool(connection.recv(4))
    except OSError:
        return False
