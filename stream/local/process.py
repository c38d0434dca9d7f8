"""A child process that cannot outlive its parent."""

import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from veristream.errors import ServiceError

HOST = "127.0.0.1"

# Leads the child's process group and reads a pipe that only we hold. However we end, even by
# SIGKILL, the pipe closes and the guard kills its group. A group of its own also keeps Ctrl-C
# from the child, so that we choose the order in which things stop.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")

_given: set[int] = set()


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    """An unused port below the ephemeral range, so no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        if port not in _given and is_free(port):
            _given.add(port)
            return port


class Process:
    """A server that can be stopped, killed and started again. Its output goes to `log`, or to ours."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path | None,
        *,
        ports: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = command
        self.log = log
        self.ports = ports
        self._env = env
        self._guard: subprocess.Popen[bytes] | None = None
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def status(self) -> int | None:
        """The exit status, once the process has ended by itself."""
        return self._child.poll() if self._child else None

    def launch(self) -> None:
        """Start the process without waiting for it."""
        self.kill()
        for port in self.ports:
            if not is_free(port):
                raise ServiceError(f"{self.name} cannot start: port {port} is in use")
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        with self.log.open("ab") if self.log else nullcontext() as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                process_group=self._guard.pid,
            )

    def start(self) -> None:
        """Start the process and wait until it listens."""
        self.launch()
        self.wait_until(lambda: all(map(is_open, self.ports)))

    def wait_until(self, ready: Callable[[], bool], timeout: float = 180) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise ServiceError(f"{self.name} was not ready within {timeout:.0f} s; see {self.log}")
            time.sleep(0.1)

    def check(self) -> None:
        """Raise, with the end of the log, if the process is gone."""
        if not self.running:
            if self.log is None:
                raise ServiceError(f"{self.name} stopped")
            lines = self.log.read_text(errors="replace").splitlines()
            said = [line for line in lines if line and not line.startswith("\t")]  # less stack traces
            raise ServiceError(f"{self.name} stopped: {said[-1] if said else 'no output'} (log: {self.log})")

    def signal(self, number: int) -> None:
        if self._child is not None:
            self._child.send_signal(number)

    def stop(self, timeout: float = 30) -> None:
        """Ask the process to end, and kill it after `timeout` seconds."""
        try:
            self.signal(signal.SIGTERM)
            if self._child is not None:
                self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        if self._guard is not None:
            self._guard.communicate()
        if self._child is not None:
            self._child.wait()
        self._guard = self._child = None
