"""Every error that veristream raises on purpose, split by whose fault it is.

VeristreamError
├── InputError      a post, an image or a file is bad
│   ├── PostError   nothing can be scored: the message becomes a dead letter
│   └── ImageError  one image is unusable: its post is degraded
├── SettingsError   a flag or an environment variable is wrong
├── BundleError     a model is missing, damaged or from a newer release
├── StageError      a stage fails on every post
└── ServiceError    Kafka, Redis or a download failed
    ├── AccessError       Kafka's ACLs refuse it
    └── UnreachableError  no broker answers
"""

from veristream.codes import Degraded, Failure


class VeristreamError(Exception):
    """The message is one line that names the cause and holds no secret."""


class InputError(VeristreamError):
    """A post, an image or a file is bad."""


class PostError(InputError):
    """Nothing can be scored."""

    def __init__(self, code: Failure, detail: str, post_id: str | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.post_id = post_id


class ImageError(InputError):
    """One image is unusable."""

    def __init__(self, code: Degraded, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class SettingsError(VeristreamError):
    """A flag or an environment variable is wrong."""


class BundleError(VeristreamError):
    """A model is missing, damaged or from a newer release."""


class StageError(VeristreamError):
    """A stage fails on every post."""


class ServiceError(VeristreamError):
    """Kafka, Redis or a download failed."""


class AccessError(ServiceError):
    """Kafka's ACLs refuse it."""


class UnreachableError(ServiceError):
    """No broker answers."""
