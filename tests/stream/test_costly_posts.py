"""One post must not cost the others. These use a real worker, and the shipped model where text matters."""

import signal
import sys

import psutil
import pytest
from costly import MANY_MARKS, huge_webp, inline, many_scans, slow_header
from drawn import encoded, noise, serving
from harness import CheapWorker, caught_up, produce, read_json, wait_for

from veristream import limits


def verdicts(settings, count):
    """In the order in which they were made."""
    return sorted(read_json(settings, settings.topics.verdicts, count), key=lambda one: one["scored_at"])


def test_costly_pictures_are_held_and_ordinary_ones_pass_them(settings, start_worker):
    start_worker()
    costly = {
        "slow": [inline(slow_header(11))],
        "scans": [inline(many_scans(10_480, 15_000))],
        "memory": [inline(huge_webp())] * 20,
    }
    posts = [{"id": name, "images": images} for name, images in costly.items()]
    produce(settings, [*posts, {"id": "ordinary", "images": [inline(encoded())]}])
    found = {one["post_id"]: one for one in verdicts(settings, 4)}
    assert list(found).index("ordinary") < list(found).index("slow")
    assert (found["ordinary"]["decision"], found["ordinary"]["degraded"]) == ("allow", [])
    assert (found["scans"]["decision"], found["scans"]["degraded"]) == ("review", ["image_time_over_limit"])
    assert (found["memory"]["decision"], found["memory"]["degraded"][0]) == (
        "review",
        "image_memory_over_limit",
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_decoder_outlives_its_worker(settings, start_worker, how):
    worker = start_worker()
    produce(settings, [{"id": n, "images": [inline(slow_header(11) + bytes([n]))]} for n in range(3)])
    wait_for(lambda: worker.metric("in_flight") == 3)
    children = psutil.Process(worker.pid).children()
    worker.signal(how)
    assert worker.exit_code(30) == (0 if how == signal.SIGTERM else -how)
    assert children
    wait_for(lambda: not [one for one in psutil.wait_procs(children, 0)[1] if one.status() != "zombie"], 30)


def test_dripping_pictures_are_held_and_a_large_photo_passes_them(settings, start_worker):
    def drip(handler):
        handler.begin(200, {})
        handler.wfile.write(bytes(2 * 2**20))
        while not server.release.wait(0.5):
            handler.wfile.write(b"x")

    with serving() as server:
        server.routes |= {"/drip": drip, "/photo": encoded(noise(1000, 1000))}
        start_worker(image_hosts=["127.0.0.1"])
        urls = [[server.url(f"/drip?{post}-{n}") for n in range(20)] for post in range(12)]
        produce(settings, [{"id": n, "images": images} for n, images in enumerate(urls)])
        wait_for(lambda: server.hits["/drip"] == 240)
        produce(settings, [{"id": "photo", "images": [server.url("/photo")]}])
        photo, first, *_ = verdicts(settings, 2)
    assert (photo["post_id"], photo["degraded"]) == ("photo", [])
    assert (first["decision"], first["degraded"]) == ("review", ["image_time_over_limit"])


@pytest.mark.timeout(900)
def test_the_longest_texts_are_passed_and_a_run_of_marks_is_held(settings, tmp_path, request):
    worker = CheapWorker(settings, tmp_path)
    worker.command = [sys.executable, "-m", "veristream.cli.main", "worker"]
    request.addfinalizer(worker.kill)
    worker.launch()
    worker.wait_until(lambda: worker.get("/readyz"), 600)
    texts = ("".join(f"Row {n} of bed {row} has tulips. " for row in range(9000)) for n in range(16))
    longest = [{"id": f"long{n}", "text": text[: limits.TEXT_CHARS]} for n, text in enumerate(texts)]
    produce(
        settings, [{"id": "marks", "text": MANY_MARKS}, *longest, {"id": "short", "text": "Good morning"}]
    )
    wait_for(lambda: caught_up(settings))
    found = {one["post_id"]: one for one in verdicts(settings, 18)}
    assert list(found).index("short") < 8
    assert found["marks"]["decision"] != "allow"
    assert found["marks"]["degraded"] == ["text_over_limit"]
