"""For each type of schema, a function from a framed message to its values."""

import io
import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import confluent_kafka.schema_registry.common.protobuf  # noqa: F401 (registers what schemas import freely)
import fastavro
import orjson
from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from veristream.sources.json_codec import Fields, as_json_values, load_object

Texts = dict[str, str]  # schemas by name, each after those that it refers to. The message's own is last

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+)?["']((?:google|confluent)/[^"']+)["']""")


def avro(texts: Texts) -> Callable[[bytes], Fields]:
    named: dict[str, Any] = {}
    *_, schema = [fastavro.parse_schema(orjson.loads(text), named) for text in texts.values()]

    def read(raw: bytes) -> Fields:
        payload = SchemaId("AVRO").from_bytes(io.BytesIO(raw))
        record = fastavro.schemaless_reader(payload, schema, None, handle_unicode_errors="replace")
        if payload.tell() < len(raw):
            raise ValueError("bytes are left over")
        return as_json_values(record if isinstance(record, dict) else {"id": record})  # such as a key

    return read


def protobuf(texts: Texts) -> Callable[[bytes], Fields]:
    pool, files = descriptor_pool.DescriptorPool(), dict[str, FileDescriptorProto]()

    def add(file: FileDescriptorProto) -> None:
        for name in file.dependency:
            add_built_in(name)
        files[file.name] = file
        pool.Add(file)

    def add_built_in(name: str) -> None:
        if name not in files:
            add(FileDescriptorProto.FromString(descriptor_pool.Default().FindFileByName(name).serialized_pb))

    for name, text in texts.items():
        if _BASE64.fullmatch(text):
            file = FileDescriptorProto.FromString(b64decode(text))
        else:  # some registries give only the source, whatever is asked for
            for imported in _IMPORT.findall(text):
                add_built_in(imported)
            file = _compiled(text, FileDescriptorSet(file=files.values()))
        file.name = name or "(own)"
        add(file)

    @cache
    def message_type(*indexes: int) -> Any:
        found = file.message_type[indexes[0]]
        names = [file.package, found.name]
        for index in indexes[1:]:
            found = found.nested_type[index]
            names.append(found.name)
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, names))))

    def read(raw: bytes) -> Fields:
        framing = SchemaId("PROTOBUF")
        payload = framing.from_bytes(io.BytesIO(raw))
        message = message_type(*framing.message_indexes or ()).FromString(payload.read())
        return json_format.MessageToDict(message, preserving_proto_field_name=True, descriptor_pool=pool)

    return read


def _compiled(source: str, imports: FileDescriptorSet) -> FileDescriptorProto:
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "(source).proto").write_text(source, "utf-8")
        (folder / "in").write_bytes(imports.SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=in", "-oout"]
        done = subprocess.run([*command, "(source).proto"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr.strip())
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]


def json_schema(_: Texts) -> Callable[[bytes], Fields]:
    """A whole JSON object is read without its schema, so this only says what is wrong with the others."""
    return lambda raw: load_object(SchemaId("JSON").from_bytes(io.BytesIO(raw)).read())


READERS = {"AVRO": avro, "PROTOBUF": protobuf, "JSON": json_schema}
