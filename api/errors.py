"""Every error that veristream raises on purpose, split by whose fault it is.

VeristreamError
├── InputError      a post, an image or a file is bad
│   ├── PostError   nothing can be scored: the message becomes a dead letter
│   └── ImageError  one image is unusable: its post is degraded
├── SettingsError   a flag or an environment variable is wrong
├── BundleError     a model is missing, damaged or from a newer release
└── ServiceError    Kafka, Redis or a download failed
"""


class VeristreamError(Exception):
    """The message is one line that names the cause and holds no secret."""


class InputError(VeristreamError):
    """A post, an image or a file is bad."""


class CodedInputError(InputError):
    """Bad input with the short code that dead letters and verdicts carry."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class PostError(CodedInputError):
    """Nothing can be scored."""

    def __init__(self, code: str, detail: str, post_id: str | None = None) -> None:
        super().__init__(code, detail)
        self.post_id = post_id


class ImageError(CodedInputError):
    """One image is unusable."""


class SettingsError(VeristreamError):
    """A flag or an environment variable is wrong."""


class BundleError(VeristreamError):
    """A model is missing, damaged or from a newer release."""


class ServiceError(VeristreamError):
    """Kafka, Redis or a download failed."""
