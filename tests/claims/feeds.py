"""Invented fact-checks in publishers' shapes, and a server for them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WATER = "The town's tap water has been poisoned with lead from the old mine."
MAYOR = "The mayor was arrested at the airport with a suitcase full of stolen gold."
FERRY = "The harbour ferry is free for pensioners from January."


def review(claim=WATER, rating="False", url="https://checks.test/water", **more):
    return {
        "@type": "ClaimReview",
        "claimReviewed": claim,
        "url": url,
        "author": {"@type": "Organization", "name": "Town Checks"},
        "reviewRating": {"@type": "Rating", "ratingValue": 5, "alternateName": rating},
        "datePublished": "2026-11-21T09:30:00+01:00",
    } | more


def feed(*reviews):
    items = [{"@type": "DataFeedItem", "item": [one]} for one in reviews]
    return {"@type": "DataFeed", "dataFeedElement": [*items, {"@type": "DataFeedItem", "item": None}]}


def google(claim=WATER, **more):
    said = {
        "publisher": {"name": "Town Checks"},
        "url": "https://checks.test/water",
        "reviewDate": "2026-11-21T08:30:00Z",
        "textualRating": "False",
    }
    return {"claims": [{"text": claim, "claimReview": [said]}]} | more


@contextmanager
def serving(answer):
    """Yield a URL. `answer(path)` gives JSON, a status, or bytes with the length to claim for them."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = answer(self.path)
            if isinstance(reply, int):
                return self.send_error(reply)
            body, length = reply if isinstance(reply, tuple) else (json.dumps(reply).encode(), None)
            self.send_response(200)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/data.json"
        finally:
            server.shutdown()
