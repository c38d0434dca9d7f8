"""Generated pictures, and a loopback server for them."""

import io
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from veristream.models.classifier import PictureFormat


def scene(width=96, height=64):
    """No turn or flip leaves it the same."""
    image = Image.new("RGB", (width, height), (30, 60, 200))
    image.paste((220, 40, 40), (0, 0, width // 3, height // 2))
    image.paste((240, 240, 90), (width // 2, height // 2, width, height))
    return image


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


def encoded(image=None, kind="PNG", **options):
    out = io.BytesIO()
    (image or scene()).save(out, kind, **options)
    return out.getvalue()


picture = PictureFormat(16)


class Server(ThreadingHTTPServer):
    """`routes` maps a path to bytes, a status, a URL to redirect to, a handler, or a list of these."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes = {}
        self.hits = Counter()
        self.release = threading.Event()

    def url(self, path, host="127.0.0.1"):
        return f"http://{host}:{self.server_port}{path}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.hits[path] += 1
        answer = self.server.routes.get(path, 404)
        with suppress(ConnectionError):
            self.answer(answer.pop(0) if isinstance(answer, list) else answer)

    def answer(self, answer):
        if callable(answer):
            answer(self)
        elif isinstance(answer, bytes):
            self.begin(200, {"Content-Length": len(answer)})
            self.wfile.write(answer)
        elif isinstance(answer, str):
            self.begin(302, {"Location": answer})
        else:
            self.begin(answer, {})

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
