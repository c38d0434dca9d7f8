"""One post with its author in each input format, for `pipeline.py --formats`. It needs the `dev` extra."""

import importlib
import json
import sys
from contextlib import contextmanager
from pathlib import Path

import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

sys.path.append(str(Path(__file__).parents[1] / "tests/platforms"))
from registries import apicurio
from shapes import reply, skeet, streamed, toot, tweet

AUTHOR = {"id": "string", "created_at": "string", "followers": "long", "friends": "long"}
PROTO = """syntax = "proto3";
    message Post { string id = 1; string text = 2; Author author = 3; }
    message Author { string id = 1; string created_at = 2; int64 followers = 3; int64 friends = 4; }"""
# Real events are mostly fields that we do not read. These bring ours to their size, about 2.5 kB.
UNREAD = {f"unread_{number}": f"https://media.example/{number:024}" for number in range(32)}
TAG = '<a href="https://social.example/tags/news" class="mention hashtag" rel="tag">#<span>news</span></a>'


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def bluesky(post):
    return skeet(post["id"], post["text"]) | {"did": f"did:plc:{post['author']['id']}"}


def mastodon(post):
    status = toot(post["id"], "", content=f"<p>{TAG} {post['text']}</p>", **UNREAD)
    status["account"] |= {"id": post["author"]["id"], "followers_count": post["author"]["followers"]}
    return streamed("update", status)


def x(post):
    event = reply(tweet(post["id"], post["text"], author_id=post["author"]["id"], **UNREAD))
    [user] = event["includes"]["users"]
    user["id"], user["public_metrics"]["followers_count"] = post["author"]["id"], post["author"]["followers"]
    return event


@contextmanager
def formats(post, folder):
    """Yield each format's settings, and a function from a post's number to its bytes."""
    (folder / "post.proto").write_text(PROTO)
    protoc.main(["protoc", f"-I{folder}", f"--python_out={folder}", "post.proto"])
    sys.path.append(str(folder))
    message = importlib.import_module("post_pb2").Post
    avro = avro_record("Post", id="string", text="string", author=avro_record("Author", **AUTHOR))
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Post", "type": "object"}
    named = {"subject.name.strategy": lambda context, _: context.topic}

    with apicurio(folder) as url, SchemaRegistryClient({"url": url}) as registry:

        def shaped(shape):
            return {"platform": shape.__name__}, lambda number: orjson.dumps(shape(post(number)))

        def framed(serializer, kind=dict):
            context = SerializationContext(type(serializer).__name__, MessageField.VALUE)
            return {"schema_registry": url}, lambda number: serializer(kind(**post(number)), context)

        yield {
            "our JSON": ({}, lambda number: orjson.dumps(post(number))),
            "Bluesky": shaped(bluesky),
            "Mastodon": shaped(mastodon),
            "X": shaped(x),
            "Avro": framed(AvroSerializer(registry, json.dumps(avro), conf=named)),
            "Protobuf": framed(ProtobufSerializer(message, registry, named), message),
            "JSON Schema": framed(JSONSerializer(json.dumps(schema), registry, conf=named)),
        }
