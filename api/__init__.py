"""A streaming misinformation classifier: posts in on Kafka, verdicts out.

with veristream.Client(kafka="127.0.0.1:9092") as client:
    client.send([{"id": "p1", "text": "Sharks swim on the motorway"}])
    print(next(client.verdicts(start="earliest")))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from veristream.errors import VeristreamError
    from veristream.events import Author, DeadLetter, Feedback, FlaggedPost, Image, Post, Verdict
    from veristream.settings import Settings
    from veristream.stream.client import AsyncClient, Client
    from veristream.training.in_memory import classify

__all__ = [
    "AsyncClient",
    "Author",
    "Client",
    "DeadLetter",
    "Feedback",
    "FlaggedPost",
    "Image",
    "Post",
    "Settings",
    "Verdict",
    "VeristreamError",
    "classify",
]

_HOMES = {
    "AsyncClient": "stream.client",
    "Client": "stream.client",
    "Settings": "settings",
    "VeristreamError": "errors",
    "classify": "training.in_memory",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `veristream --help` loads neither pydantic nor aiokafka."""
    if name not in __all__:
        raise AttributeError(f"module 'veristream' has no attribute {name!r}")
    return getattr(import_module(f"veristream.{_HOMES.get(name, 'events')}"), name)
