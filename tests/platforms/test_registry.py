"""Bytes from Confluent's own serializers, read through a real registry."""

import asyncio
import importlib
import json
import sys
import time
from base64 import b64encode
from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from drawn import encoded
from grpc_tools import protoc
from harness import caught_up, committed, produce, read, veristream, wait_for
from registries import Gateway, apicurio

from veristream.errors import PostError, ServiceError
from veristream.events import Post
from veristream.settings import Settings
from veristream.sources.parser import Parser

pytestmark = pytest.mark.slow

AT = datetime(2027, 1, 2, 9, tzinfo=UTC)
AUTHOR = {"id": "u", "followers": 12}
OURS = Post(id="7", text="fake é", created_at=AT, author=AUTHOR, images=[{"base64": b64encode(encoded())}])
PROTOS = {
    "author.proto": 'syntax = "proto3"; package blog; message Author { string id = 1; int64 followers = 2; }',
    "post.proto": """syntax = "proto3"; package blog;
        import "author.proto"; import "google/protobuf/timestamp.proto";
        message Other { int32 n = 1; }
        message Feed {
          message Image { bytes base64 = 1; }
          message Post { int64 id = 1; string text = 2; google.protobuf.Timestamp created_at = 3;
                         Author author = 4; repeated Image images = 5; }
        }""",
}
NAMED = {"subject.name.strategy": lambda context, _: f"{context.topic}-value"}


def record(name, **fields):
    return json.dumps(
        {"type": "record", "name": name, "fields": [{"name": n, "type": kind} for n, kind in fields.items()]}
    )


def context(topic):
    return SerializationContext(topic, MessageField.VALUE)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, apicurio(tmp_path_factory.mktemp("registry")) as url:
        patch.setenv("no_proxy", "127.0.0.1")
        yield url


@pytest.fixture
def registry(url):
    with SchemaRegistryClient({"url": url}) as client:
        yield client


@pytest.fixture(scope="module")
def message(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    for name, source in PROTOS.items():
        (folder / name).write_text(source)
    known = importlib.resources.files("grpc_tools") / "_proto"
    assert protoc.main(["protoc", f"-I{folder}", f"-I{known}", f"--python_out={folder}", *PROTOS]) == 0
    sys.path.append(str(folder))
    kind = importlib.import_module("post_pb2").Feed.Post
    return kind(id=7, text="fake é", created_at=AT, author=AUTHOR, images=[{"base64": encoded()}])


def avro(registry, topic, values, **fields):
    return AvroSerializer(registry, record("Post", **fields), conf=NAMED)(values, context(topic))


def read_post(raw, **settings):
    parser = Parser.of(Settings(**settings))
    asyncio.run(parser.registry.learn(raw))
    [(post, faults)] = parser.posts(raw)
    assert faults == {}
    return post


def refusal(raw, **settings):
    with pytest.raises(PostError) as caught:
        read_post(raw, **settings)
    return caught.value.code, str(caught.value)


def test_avro_with_a_reference_and_logical_types(registry, url):
    registry.register_schema("author", Schema(record("Author", id="string", followers="long"), "AVRO"))
    fields = {"id": "long", "text": ["null", "string"], "author": "Author"}
    fields["created_at"] = {"type": "long", "logicalType": "timestamp-millis"}
    fields["images"] = {"type": "array", "items": "bytes"}
    schema = Schema(record("Post", **fields), "AVRO", [SchemaReference("Author", "author", 1)])
    values = {"id": 7, "text": "fake é", "author": AUTHOR, "created_at": AT, "images": [encoded()]}
    raw = AvroSerializer(registry, schema, conf=NAMED)(values, context("avro"))
    assert read_post(raw, schema_registry=url) == OURS
    assert refusal(raw[:-9], schema_registry=url)[0] == "invalid_record"
    assert refusal(raw + b"more", schema_registry=url)[0] == "invalid_record"


def test_protobuf_registered_as_descriptors(registry, url, message):
    raw = ProtobufSerializer(type(message), registry, NAMED)(message, context("descriptors"))
    assert read_post(raw, schema_registry=url) == OURS
    assert refusal(raw[:5] + b"\x02\x12" + raw[8:], schema_registry=url)[0] == "invalid_record"


def test_protobuf_registered_as_source(registry, url, message):
    """As Java's serializer registers it."""
    registry.register_schema("author-source", Schema(PROTOS["author.proto"], "PROTOBUF"))
    references = [SchemaReference("author.proto", "author-source", 1)]
    number = registry.register_schema("source-value", Schema(PROTOS["post.proto"], "PROTOBUF", references))
    raw = ProtobufSerializer(type(message), registry, NAMED)(message, context("descriptors"))
    assert read_post(b"\0" + number.to_bytes(4) + raw[5:], schema_registry=url) == OURS


def test_json_schema_needs_no_registry(registry, url):
    schema = json.dumps(
        {"$schema": "http://json-schema.org/draft-07/schema#", "title": "P", "type": "object"}
    )
    raw = JSONSerializer(schema, registry, conf=NAMED)(OURS.model_dump(mode="json"), context("json"))
    assert read_post(raw) == read_post(raw, schema_registry=url) == OURS
    assert "not JSON" in refusal(raw[:-1], schema_registry=url)[1]


def test_a_missing_schema_or_setting_is_named(registry, url):
    raw = avro(registry, "plain", {"id": "1"}, id="string")
    code, detail = refusal(raw)
    assert code == "schema_registry_off" and "VERISTREAM_SCHEMA_REGISTRY" in detail
    for number in (9999, 2**32 - 1):
        assert refusal(b"\0" + number.to_bytes(4) + raw[5:], schema_registry=url)[0] == "unknown_schema"
    assert Parser().deleted_id(raw) is None


def test_a_wrong_address_password_or_certificate_is_no_fault_of_the_post(registry, url, tmp_path):
    raw = avro(registry, "secured", {"id": "1", "text": "a"}, id="string", text="string")
    with Gateway(url, tmp_path) as gateway:
        assert read_post(raw, **gateway.settings).text == "a"
        for wrong, cause in (
            ({"schema_registry_password": "guess"}, "status 401: check schema_registry_user"),
            ({"schema_registry_ca": None}, "CERTIFICATE_VERIFY_FAILED"),
            ({"schema_registry": f"{url}/elsewhere"}, "status 404"),
        ):
            with pytest.raises(ServiceError, match=cause):
                read_post(raw, **gateway.settings | wrong)


def test_posts_wait_for_the_registry_and_schemas_evolve(
    registry, url, settings, client, start_worker, tmp_path
):
    old = avro(registry, "evolving", {"id": "old", "message": "fake"}, id="string", message="string")
    values = {"id": "new", "text": "fake", "reach": 5}
    new = avro(registry, "evolving", values, reach="int", id="string", text="string")
    key = AvroSerializer(registry, '"string"', conf=NAMED)("old", context("keys"))
    with Gateway(url, tmp_path) as gateway:
        wired = settings.replace(**gateway.settings, fields={"text": "message"}, stall_timeout=3)
        worker = start_worker(wired)
        produce(settings, [old])
        read(settings, settings.topics.verdicts, 1)
        gateway.down = True
        produce(settings, [old, new, {"id": "json", "text": "plain"}])
        wait_for(lambda: worker.metric("awaiting_schema") and committed(settings)[0] == 2)
        assert "FAILED schema" in veristream(wired.replace(stall_timeout=60), "check").stdout
        time.sleep(2)
        assert worker.get("/healthz") and committed(settings)[0] == 2
        gateway.down = False
        produce(settings, [None], key=key)
        wait_for(lambda: caught_up(settings))
    assert list(client.dead_letters(until="end")) == []
    flagged = {(one.post_id, one.decision, one.post.reach) for one in client.flagged(until="end")}
    assert flagged == {("old", "flag", None), ("new", "flag", 5), ("old", "allow", None)}
    assert "sesame" not in worker.output and "Posts wait" in worker.output
