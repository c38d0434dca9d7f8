"""Apicurio, a real Schema Registry, and a gateway before it that adds TLS and a password."""

import hashlib
import ssl
import tarfile
from base64 import b64encode
from contextlib import contextmanager

import aiohttp
import trustme
from aiohttp import web
from filelock import FileLock
from harness import fetched
from jgo.maven import MavenContext

from veristream.paths import cache_path
from veristream.pipeline.tasks import BackgroundLoop
from veristream.stream.local import Process, free_port, programs

VERSION = "2.3.1.Final"
SHA256 = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"
API = "/apis/ccompat/v6"


def _jar():
    folder = cache_path("test-registry")
    with FileLock(folder / "lock"):
        if not (folder / ".complete").exists():
            project = MavenContext(repo_cache=folder / "maven", timeout=120).project(
                "io.apicurio", "apicurio-registry-app"
            )
            archive = project.at_version(VERSION).artifact("all", "tar.gz").resolve()
            assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
            with tarfile.open(archive) as packed:
                packed.extractall(folder, filter="data")
            (folder / ".complete").touch()
    return folder / f"apicurio-registry-app-{VERSION}-runner.jar"


@contextmanager
def apicurio(folder):
    """Yield the URL of its Confluent-compatible API."""
    port = free_port()
    options = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]
    command = [
        programs().prefix / "lib/jvm/bin/java",
        *options,
        f"-Dquarkus.http.port={port}",
        "-jar",
        _jar(),
    ]
    server, url = Process("Apicurio", command, folder / "log", env={}), f"http://127.0.0.1:{port}{API}"

    try:
        server.launch()
        server.wait_until(lambda: bool(fetched(f"{url}/subjects", timeout=30)))
        yield url
    finally:
        server.kill()


class Gateway:
    """`settings` lead to it. While `down`, it answers 503."""

    def __init__(self, target, folder):
        self._target, self._ca, self.down = target.removesuffix(API), folder / "ca.pem", False

    def __enter__(self):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(self._ca)

        async def start():
            self._runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=0.1)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()

        self._loop = BackgroundLoop()
        self._loop.wait(start())
        self.settings = {
            "schema_registry": f"https://127.0.0.1:{self._runner.addresses[0][1]}{API}",
            "schema_registry_ca": self._ca,
            "schema_registry_user": "reader",
            "schema_registry_password": "open:sesame",
        }
        return self

    def __exit__(self, *_):
        self._loop.close(self._runner.cleanup())

    async def _forward(self, request):
        if self.down:
            return web.Response(status=503)
        if request.headers.get("Authorization") != f"Basic {b64encode(b'reader:open:sesame').decode()}":
            return web.json_response({"error_code": 401, "message": "Unauthorized"}, status=401)
        async with aiohttp.request("GET", self._target + request.raw_path) as answer:
            return web.Response(
                status=answer.status, body=await answer.read(), content_type="application/json"
            )
