"""A Redis server on loopback."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from veristream.stream.local.downloads import programs
from veristream.stream.local.process import HOST, Process, free_port


class Redis(Process):
    """`arguments` come last on the command line, so they override ours.

    With `persist`, the data is kept in `folder` between runs. With `tls`, the port speaks only TLS,
    and `arguments` must name the certificate.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        persist: bool = False,
        tls: bool = False,
        arguments: Sequence[str] = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"{'rediss' if tls else 'redis'}://{HOST}:{self.port}"
        listen = ["--port", "0", "--tls-port"] if tls else ["--port"]
        storage = ["--dir", str(folder), "--save", "", "--appendonly", "yes" if persist else "no"]
        command = [
            str(programs().redis_server),
            "--bind",
            HOST,
            *listen,
            str(self.port),
            *storage,
            *arguments,
        ]
        super().__init__("Redis", command, folder / "redis.log", ports=[self.port])

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
