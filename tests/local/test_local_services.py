import json
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from harness import CHEAP, PATIENCE, environment, veristream, wait_for
from live import Jetstream
from shapes import skeet

from veristream.errors import ServiceError
from veristream.settings import Settings
from veristream.stream.client import Client
from veristream.stream.local import Redis, downloads, free_port, programs
from veristream.stream.local.stack import local_stack

pytestmark = pytest.mark.slow


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


@pytest.fixture
def start_up(tmp_path):
    """`veristream up` on free ports, with the cheap scorer."""
    started = []

    def start(port, *more):
        ports = ["--kafka-port", str(port), "--redis-port", str(free_port()), "--page", ":0"]
        background = ["sh", "-c", "trap '' INT; exec \"$@\"", "sh"]  # as after `&` in a script
        command = [*background, sys.executable, CHEAP, "up", "--data", tmp_path / "data", *ports, *more]
        env = environment(Settings(http="off", session_timeout=6))
        started.append(up := subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        assert any(line.startswith("Ready") for line in up.stdout)
        return up

    yield start
    for up in started:
        up.kill()
        up.communicate()


def test_up_keeps_its_data_restarts_its_worker_and_leaves_no_process(start_up, tmp_path):
    port = free_port()
    up = start_up(port)
    with Client(kafka=f"127.0.0.1:{port}") as client:
        verdicts = client.verdicts(idle=PATIENCE)
        client.send([{"id": "p", "text": "plain snow", "author": {"id": "u", "followers": 7}}])
        client.feedback(next(verdicts), "fake")
        assert next(verdicts).decided_by == "moderator"
    second = veristream(Settings(), "up", "--data", tmp_path / "data", "--page", "off")
    assert second.returncode == 1 and "Another veristream is running" in second.stderr

    children = psutil.Process(up.pid).children(recursive=True)
    assert {"java", "redis-server"} <= {child.name() for child in children}
    up.terminate()
    assert up.wait(PATIENCE) == 0
    assert not alive(children)

    up = start_up(port := free_port())
    [worker] = [child for child in psutil.Process(up.pid).children() if child.cmdline()[-1] == "worker"]
    worker.terminate()
    wait_for(lambda: not alive([worker]))
    with Client(kafka=f"127.0.0.1:{port}") as client:
        verdicts = client.verdicts(start="latest", idle=PATIENCE)
        client.send([{"id": "copy", "text": "Plain snow!", "author": {"id": "u"}}])
        copy = next(verdicts)
    assert (copy.post_id, copy.reasons, copy.signals["followers"]) == ("copy", ["known_fake"], 7)

    children = psutil.Process(up.pid).children(recursive=True)
    up.kill()
    wait_for(lambda: not alive(children))


def test_up_scores_a_live_stream(start_up):
    port = free_port()
    with Jetstream([skeet("1", "fake news"), skeet("2", "plain")]) as stream:
        up = start_up(port, "--from", "bluesky", stream.url)
        with Client(kafka=f"127.0.0.1:{port}") as client:
            assert next(client.flagged(idle=PATIENCE)).post.url.endswith("/post/1")
        up.terminate()
        assert up.wait(PATIENCE) == 0


def test_demo_answers_every_post_of_a_file(tmp_path):
    posts = [
        {"id": 1, "text": "fake \x1b[2J snow"},
        {"id": 2, "text": "rain"},
        {"id": 3, "images": [{"base64": "AA"}]},
    ]
    (tmp_path / "posts.jsonl").write_text("".join(json.dumps(post) + "\n" for post in posts))
    # Settings meant for a real cluster stay out of it.
    result = veristream(Settings(kafka_tls=True, shadow="next"), "demo", tmp_path / "posts.jsonl")
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()[1:]
    assert sorted(line.split()[0] for line in lines if line[0] != " ") == ["allow", "dead", "flag"]
    assert sum("An automatic check found" in line for line in lines) == 1
    assert "\x1b" not in result.stdout


def test_ctrl_c_during_the_demo_leaves_no_process_and_no_file(tmp_path):
    env = environment(Settings()) | {"TMPDIR": str(tmp_path), "CHEAP_DELAY": "0.2"}
    with subprocess.Popen([sys.executable, CHEAP, "demo"], env=env, stdout=subprocess.PIPE) as demo:
        assert demo.stdout.readline()
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(signal.SIGINT)
        demo.communicate(timeout=PATIENCE)
    assert children and not alive(children)
    assert not list(tmp_path.glob("veristream-*"))


def test_a_port_in_use_is_named(tmp_path):
    with Redis(tmp_path / "redis") as redis:
        ports = ["--kafka-port", str(free_port()), "--redis-port", str(redis.port)]
        result = veristream(Settings(page="off"), "up", "--data", tmp_path / "data", *ports)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith(
        f"{redis.port} is in use: choose another with --redis-port"
    )


def test_a_server_that_cannot_start_says_why(tmp_path):
    with (
        pytest.raises(ServiceError, match="must be a memory value"),
        Redis(tmp_path, arguments=["--maxmemory", "plenty"]),
    ):
        pass


def test_a_jar_with_another_checksum_is_never_run(tmp_path, monkeypatch):
    coordinates, checksum = next(iter(downloads.pinned_jars().items()))
    path = downloads.jar_path(tmp_path, coordinates)
    path.parent.mkdir(parents=True)
    served = programs().jars[0].read_bytes()
    monkeypatch.setattr("jgo.maven.Artifact.resolve", lambda _: path.write_bytes(served))

    downloads.fetch_jar(tmp_path, coordinates, checksum)
    assert path.exists()
    served += b"\0"
    with pytest.raises(ServiceError, match="pinned SHA-256"):
        downloads.fetch_jar(tmp_path, coordinates, checksum)
    assert not path.exists()


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(ServiceError, match="no space left"), local_stack(Settings(), tmp_path) as stack:
        stack._servers[1].kill()
        stack._servers[1].check()
