"""Records to rows, and rows to samples or messages."""

import codecs
import logging
import os
import re
import threading
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from veristream import values
from veristream.errors import ImageError, InputError, PostError, SettingsError
from veristream.events import Author, Image, Label, Post
from veristream.fields import check_fields
from veristream.models.images import TOO_MANY_PIXELS, check_image, decoding_threads, from_base64, shrink
from veristream.models.samples import Picture, Sample
from veristream.parsing import Faults, read_author, read_post
from veristream.training.loaders import layouts
from veristream.training.loaders.labels import HINT, LabelWords
from veristream.training.loaders.store import AT_ONCE, ImageStore, read_path
from veristream.training.loaders.tally import Tally
from veristream.training.loaders.text import Record
from veristream.training.rows import Row

Labels = Literal["required", "optional", "ignored"]
Loaded = list[Picture | ImageError]

log = logging.getLogger(__name__)

ROWS_AHEAD = 64
HEADER_BYTES = 2**17
NOTES_OF_A_KIND = 5
_SIDES = (2048, 1024, 512, 256)  # pixels, tried in turn on a post that is too large for a message
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


class Reader:
    """Streams files in any layout. Bad lines go to `warn` and are skipped; `tally` keeps the counts."""

    def __init__(
        self,
        *,
        fields: Mapping[str, str] | None = None,
        fake: Sequence[str] = (),
        real: Sequence[str] = (),
        image_hosts: Sequence[str] = (),
        encoding: str | None = None,
        cache: Path | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        try:
            self._encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise SettingsError(f"unknown encoding {encoding!r}") from None
        self.tally = Tally()
        self._fields = check_fields(fields or {})
        self._words = LabelWords(fake, real)
        self._image_hosts, self._cache = image_hosts, cache
        self._warn = warn
        self._notes: dict[str, int] = {}

    def rows(self, paths: Path | Iterable[Path], labels: Labels = "optional") -> Iterator[Row]:
        """Yield the rows of files and folders in order, or raise InputError if one cannot be read at all."""
        paths = [paths] if isinstance(paths, Path) else list(paths)
        for path in paths:  # before any work is spent on the others
            if str(path) != "-" and not path.exists():
                raise InputError(f"no file or folder {path}")
        for path in paths:
            for origin, record in layouts.records(
                path, self._fields, self._encoding, labelled=labels == "required"
            ):
                if row := self._row(origin, record, labels):
                    self.tally.rows[row.label] += 1
                    yield row

    def authors(self, path: Path) -> Iterator[Author]:
        """Yield the profiles in a file of author objects, for a backfill."""
        for record in layouts.author_records(path, self._encoding):
            faults: Faults = {}
            author = read_author(record.values, faults)
            if author is None or author.id is None:
                self._bad(str(path), record.line, None, record.problem or "id is missing")
                continue
            self._note(str(path), record.line, faults)
            self.tally.rows[None] += 1
            yield author

    def samples(
        self, rows: Iterable[Row], picture: Callable[[bytes], Picture]
    ) -> Iterator[tuple[Row, Sample]]:
        """Yield each row with its sample, in order, while threads load the next rows' images.

        A row with nothing left to score counts as a bad line.
        """
        cores = decoding_threads()
        decoding = threading.Semaphore(cores)

        def load(image: Image) -> Picture | ImageError:
            try:
                data = store.read(image)
                with decoding:
                    return picture(data)
            except ImageError as error:
                return ImageError(error.code, str(error))  # without the frames, which hold the bytes

        ahead: deque[tuple[Row, list[Future[Picture | ImageError]]]] = deque()

        def finish(keep: int) -> Iterator[tuple[Row, Sample]]:
            while len(ahead) > keep:
                row, loading = ahead.popleft()
                if sample := self._sample(row, [future.result() for future in loading]):
                    yield row, sample

        with self.store() as store:
            threads = ThreadPoolExecutor(cores + AT_ONCE, "load")
            try:
                for row in rows:
                    ahead.append((row, [threads.submit(load, image) for image in row.post.images]))
                    yield from finish(ROWS_AHEAD)
                yield from finish(0)
            finally:
                threads.shutdown(cancel_futures=True)

    def store(self) -> ImageStore:
        return ImageStore(self._image_hosts, self._cache)

    def inlined(self, row: Row, max_bytes: int = 900_000, *, counted: bool = False) -> Post:
        """Return the post as a message: files become base64, shrunk only if it would pass `max_bytes`.

        A file that is no image is never sent. Its name stays, so that the worker degrades the verdict, and
        the cause joins `row.degraded`. `counted` says that `samples` has already counted such images.
        """
        images = list(row.post.images)
        originals = {}
        for index, image in enumerate(images):
            if image.url is not None:
                continue
            try:
                data = read_path(image.path) if image.path else from_base64(image.base64 or "")
                check_image(data)
            except ImageError as error:
                row.degraded.append(error.code)
                if not counted:
                    self._lost_image(row, error)
                if error.code == TOO_MANY_PIXELS:  # the header is enough for the worker to hold the post
                    images[index] = Image(base64=b64encode(data[:HEADER_BYTES]).decode())
                elif image.path:
                    images[index] = Image(path=Path(image.path).name)
            else:
                originals[index] = data
                images[index] = Image(base64=b64encode(data).decode())
        post = _with_images(row.post, images)
        for side in _SIDES if originals else ():
            if len(post.model_dump_json().encode()) <= max_bytes:
                break
            for index, data in originals.items():
                try:
                    smaller = shrink(data, side)
                except ImageError:
                    smaller = data[:64]  # damaged either way, and the worker says so
                images[index] = Image(base64=b64encode(min(smaller, data, key=len)).decode())
            post = _with_images(row.post, images)
        return post

    def _row(self, origin: Path, record: Record, labels: Labels) -> Row | None:
        where, line, given = str(origin), record.line, record.values.get("label")
        label = self._words.read(given)
        problem = record.problem
        if label is None and problem is None and labels != "ignored":
            if self._words.is_code(given) and not self.tally.rows["fake"] + self.tally.rows["real"]:
                raise InputError(
                    f"{_place(where, line)}: the label {given!r} could mean fake or real: {HINT}"
                )
            if not values.absent(given):
                problem = f"unknown label {str(given)[:40]!r}: {HINT}"
            elif labels == "required":
                problem = "no label"
        try:
            if problem:
                raise PostError("bad_line", problem)
            post, faults = read_post(record.values, paths=True)
        except PostError as error:
            if error.code == "empty_post" and record.may_be_empty:
                self.tally.missing_rows[label] += 1
            else:
                self._bad(where, line, label, str(error))
            return None
        self._note(where, line, faults)
        if _ROUNDED_ID.fullmatch(post.id):
            self._note(
                where, line, {"rounded_id": f"a spreadsheet rounded the id to {post.id}: save ids as text"}
            )
        for image in post.images:
            image.path = image.path and _located(origin.parent, image.path)
        self.tally.images[label] += len(post.images)
        group = record.values.get("group")
        group = None if values.absent(group) else str(group).removesuffix(".0")
        return Row(post, label, group, record.sharers, list(faults), where, line)

    def _sample(self, row: Row, loaded: Loaded) -> Sample | None:
        post = row.post
        pictures = [one for one in loaded if not isinstance(one, ImageError)]
        errors = [one for one in loaded if isinstance(one, ImageError)]
        for error in errors:
            self._lost_image(row, error)
        if not (post.text or post.body or pictures):
            self.tally.rows[row.label] -= 1
            self._bad(row.origin, row.line, row.label, f"no text and no usable image: {errors[0]}")
            return None
        authors = row.sharers or ([post.author] if post.author and post.author.has_profile else [])
        degraded = list(dict.fromkeys(row.degraded + [error.code for error in errors]))
        return Sample(post, pictures, authors, degraded, post.created_at)

    def _lost_image(self, row: Row, error: ImageError) -> None:
        self.tally.missing_images[row.label] += 1
        self._note(row.origin, row.line, {error.code: f"an image is left out: {error}"})

    def _bad(self, origin: str, line: int, label: Label | None, problem: str) -> None:
        self.tally.bad_lines += 1
        self.tally.missing_rows[label] += 1
        self._warn(f"{_place(origin, line)}: skipped: {problem}")

    def _note(self, origin: str, line: int, faults: Faults) -> None:
        """Show the first few faults of each kind: the row is still used, and its verdict has the code."""
        for code, cause in faults.items():
            seen = self._notes[code] = self._notes.get(code, 0) + 1
            if seen <= NOTES_OF_A_KIND:
                last = " (more like this are not shown)" if seen == NOTES_OF_A_KIND else ""
                self._warn(f"{_place(origin, line)}: {cause}{last}")


def _place(origin: str, line: int) -> str:
    return f"{origin}, line {line}" if line else origin


def _located(folder: Path, path: str) -> str:
    """A path may have been written on Windows."""
    return os.path.abspath(folder / path.replace("\\", "/"))  # noqa: PTH100 (`resolve` would ask the disk)


def _with_images(post: Post, images: list[Image]) -> Post:
    return Post(**{name: getattr(post, name) for name in Post.model_fields} | {"images": list(images)})
