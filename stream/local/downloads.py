"""Java, Redis and Kafka, downloaded once into the user's cache folder."""

import asyncio
import hashlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import track

from veristream.errors import ServiceError, VeristreamError
from veristream.paths import cache_path

# From conda-forge. The installer checks each package against the channel's SHA-256.
PACKAGES = ("openjdk ==25.0.2", "redis-server ==8.8.0")

_console = Console(stderr=True)


@dataclass(frozen=True)
class Programs:
    """Where the downloaded programs are."""

    prefix: Path
    jars: tuple[Path, ...]

    @property
    def keytool(self) -> Path:
        return self.prefix / "lib/jvm/bin/keytool"

    @property
    def redis_server(self) -> Path:
        return self.prefix / "bin/redis-server"

    @property
    def redis_cli(self) -> Path:
        return self.prefix / "bin/redis-cli"

    def java(self, main_class: str, *arguments: str | Path, heap: str = "384m") -> list[str]:
        """The command that runs one of Kafka's classes, tuned to leave the cores to the model."""
        return [
            str(self.prefix / "lib/jvm/bin/java"),
            f"-Xmx{heap}",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
            "-Djava.net.preferIPv4Stack=true",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "--enable-native-access=ALL-UNNAMED",
            "-cp",
            ":".join(map(str, self.jars)),
            main_class,
            *map(str, arguments),
        ]


@cache
def programs() -> Programs:
    """Return the programs, downloading what is missing."""
    if sys.platform == "win32":
        raise ServiceError("local services need Linux or macOS: on Windows use WSL or deploy/compose.yaml")
    folder = cache_path("services")
    try:
        with FileLock(folder / "lock"):
            return Programs(_packages(folder), _jars(folder / "maven"))
    except VeristreamError:
        raise
    except Exception as error:  # the two installers share no base class for their errors
        cause = " ".join(str(error).split())
        raise ServiceError(f"could not download Kafka and Redis into {folder}: {cause}") from error


def _packages(folder: Path) -> Path:
    prefix = folder / "-".join(package.replace(" ==", "-") for package in PACKAGES)
    complete = prefix / ".complete"
    if not complete.exists():
        shutil.rmtree(prefix, ignore_errors=True)
        _console.print(f"Downloading Java and Redis (190 MB, once) into {folder}", markup=False)
        # In a thread, as the caller may be running an event loop already.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(prefix, folder / "packages")).result()
        complete.touch()
    return prefix


async def _install(prefix: Path, downloads: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    gateway = Gateway(cache_dir=downloads, show_progress=True)
    records = await solve(["conda-forge"], PACKAGES, gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=downloads, execute_link_scripts=False)
    shutil.rmtree(downloads)


def pinned_jars() -> dict[str, str]:
    """Each jar's Maven coordinates with its SHA-256."""
    lines = files(__package__).joinpath("jars.sha256").read_text().splitlines()
    return {coordinates: checksum for checksum, coordinates in map(str.split, lines)}


def jar_path(repository: Path, coordinates: str) -> Path:
    group, name, version = coordinates.split(":")
    return repository.joinpath(*group.split("."), name, version, f"{name}-{version}.jar")


def _intact(path: Path, checksum: str) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum


def _jars(repository: Path) -> tuple[Path, ...]:
    pinned = pinned_jars()
    missing = {jar: sha for jar, sha in pinned.items() if not _intact(jar_path(repository, jar), sha)}
    if missing:
        with ThreadPoolExecutor(4) as pool:
            done = pool.map(partial(fetch_jar, repository), missing, missing.values())
            list(track(done, "Downloading Kafka", total=len(missing), console=_console))
    return tuple(jar_path(repository, jar) for jar in pinned)


def fetch_jar(repository: Path, coordinates: str, checksum: str) -> None:
    """Download one jar and keep it only if it is the pinned one: jgo itself only warns."""
    from jgo.maven import MavenContext

    path = jar_path(repository, coordinates)
    path.unlink(missing_ok=True)
    group, name, version = coordinates.split(":")
    MavenContext(repo_cache=repository, timeout=60).project(group, name).at_version(
        version
    ).artifact().resolve()
    if not _intact(path, checksum):
        path.unlink(missing_ok=True)
        raise ServiceError(f"the download of {coordinates} does not have the pinned SHA-256")
