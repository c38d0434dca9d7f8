"""The posts that the benchmark sends, made from labelled sets in our own file format."""

import threading
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice

import numpy as np
from more_itertools import interleave
from PIL import Image

from veristream.events import Feedback
from veristream.training.loaders import Reader

reader = Reader()


def rows(data, name, *sides):
    return list(reader.rows([data / name / f"{side}.jsonl" for side in sides], "required"))


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # with the default of 5, a burst of connections waits a second or more


class Workloads:
    """Photos too large for a message are served from `folder` on loopback."""

    def __init__(self, data, folder):
        self.data, self.folder = data, folder
        server = Server(("127.0.0.1", 0), partial(Quiet, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.address = f"http://127.0.0.1:{server.server_port}"
        self.snopes = rows(data, "snopes", "train", "test")

    def distinct(self):
        return [reader.inlined(row) for row in self.snopes]

    def reposts(self):
        return [reader.inlined(row) for row in rows(self.data, "mediaeval", "train")]

    def tweets(self):
        return [row.post for row in reader.rows(self.data / "wild/ordinary/test.jsonl")]

    def headlines(self):
        return [{"id": post.id, "text": post.text} for post in self.articles(1400)]

    def articles(self, count=500):
        return [row.post for row in rows(self.data, "gossipcop", "test")[:count]]

    def photos(self):
        """Pictures enlarged to 4000 x 3000, with a sensor's noise, so that each is a phone's 3 MB or so."""
        noise = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), np.uint8)
        posts = []
        for row in self.snopes[:64]:
            large = np.asarray(Image.open(row.post.images[0].path).convert("RGB").resize((4000, 3000)))
            Image.fromarray(np.minimum(large, 243) + noise).save(
                self.folder / f"{row.post.id}.jpg", quality=90
            )
            image = {"url": f"{self.address}/{row.post.id}.jpg"}
            posts.append({"id": row.post.id, "text": row.post.text, "images": [image]})
        return posts

    def everyday_photos(self):
        return [reader.inlined(row) for row in reader.rows(self.data / "everyday/photos/test.jsonl")]

    def mix(self, count=1500):
        """Nine tweets to one picture post, which is in turn an everyday photo and a claim about a picture."""
        tweets, claims = self.tweets(), map(reader.inlined, reversed(self.snopes))
        tweets, pictured = tweets[:: len(tweets) // count], interleave(self.everyday_photos(), claims)
        return [next(pictured) if number % 10 == 9 else tweets[number] for number in range(count)]

    def judged(self):
        posts = (reader.inlined(row) for row in rows(self.data, "fakeddit", "train")[:1000])
        return [
            Feedback(id=post.id, at=datetime.now(UTC), post_id=post.id, label="fake", post=post)
            for post in posts
        ]

    def backlog(self):
        """105,000 distinct texts. Of the first 20,000, one in ten has a picture."""
        pictured = cycle(self.distinct())
        for number, post in enumerate(islice(cycle(self.articles(1400)), 105_000)):
            images = next(pictured).model_dump()["images"] if number % 10 == 0 and number < 20_000 else []
            yield {"id": str(number), "text": f"{post.text} {number}", "images": images}
