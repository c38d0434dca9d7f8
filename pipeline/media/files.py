"""Image files on disk: those that a file of posts names, and a cache of downloads."""

import hashlib
from pathlib import Path
from tempfile import NamedTemporaryFile

from veristream.codes import Degraded
from veristream.errors import ImageError, SettingsError
from veristream.models.images import check_size
from veristream.paths import cache_path


def read_path(path: str) -> bytes:
    file = Path(path)
    try:
        if not file.is_file():  # which also keeps us from reading a device or a pipe
            raise ImageError(Degraded.IMAGE_NOT_FOUND, f"no file {path!r}")
        check_size(file.stat().st_size)
        return file.read_bytes()
    except OSError as error:
        raise ImageError(Degraded.IMAGE_NOT_FOUND, f"cannot read {path!r}: {error.strerror}") from None


class DownloadCache:
    """Keeps each URL's file for good, so that a dataset is downloaded once."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def file(self, url: str) -> Path:
        name = hashlib.sha256(url.encode()).hexdigest()
        return (self._folder or cache_path("images")) / name[:2] / name

    def save(self, url: str, data: bytes) -> None:
        file = self.file(url)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=file.parent, delete=False) as partial:
                partial.write(data)
            Path(partial.name).replace(file)
        except OSError as error:
            raise SettingsError(f"cannot cache images in {file.parents[1]}: {error.strerror}") from None
