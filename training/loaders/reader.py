"""Records to rows, and rows to samples or messages."""

import codecs
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from more_itertools import chunked

from veristream.codes import Failure
from veristream.errors import ImageError, InputError, PostError, SettingsError
from veristream.events import Author, Image, Label, Post, Verdict
from veristream.fields import FieldMap
from veristream.models.classifier import Classifier, PictureFormat
from veristream.models.images import Size
from veristream.models.samples import Picture, Sample
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Item
from veristream.pipeline.media.files import DownloadCache
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources, Stage
from veristream.pipeline.stages import READING
from veristream.settings.parts import InputSettings, OcrSettings
from veristream.sources import values
from veristream.sources.parser import Parser
from veristream.sources.posts import Faults, read_author
from veristream.training.loaders import layouts
from veristream.training.loaders.inlining import inline_images
from veristream.training.loaders.labels import HINT, LabelWords
from veristream.training.loaders.tally import Tally
from veristream.training.loaders.text import RawRow
from veristream.training.rows import Row

if TYPE_CHECKING:
    from veristream.pipeline.claims.matcher import Matcher

Labels = Literal["required", "optional", "ignored", "ordinary"]  # an ordinary row without a label is real

log = logging.getLogger(__name__)

NOTES_OF_A_KIND = 5
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


@dataclass(slots=True, eq=False, kw_only=True)
class _RowItem(Item):
    row: Row


class Reader:
    """Streams files in any layout. Bad lines go to `warn` and are skipped; `tally` keeps the counts.

    `settings` name the platform whose events the files hold, if any.
    """

    def __init__(
        self,
        *,
        fields: FieldMap | None = None,
        fake: Sequence[str] = (),
        real: Sequence[str] = (),
        image_hosts: Sequence[str] = (),
        encoding: str | None = None,
        cache: Path | None = None,
        warn: Callable[[str], None] = log.warning,
        settings: InputSettings | None = None,
    ) -> None:
        try:
            self._encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise SettingsError(f"unknown encoding {encoding!r}") from None
        self.tally = Tally()
        self.parser = Parser(fields, settings, file=True)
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
                path, self.parser, self._encoding, labelled=labels == "required"
            ):
                if row := self.row(origin, record, labels):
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
            for code, cause in faults.items():
                self._note(str(path), record.line, code, cause)
            self.tally.rows[None] += 1
            yield author

    def verdicts(
        self,
        rows: Iterable[Row],
        classifier: Classifier,
        matcher: Matcher | None = None,
        ocr: OcrSettings | None = None,
    ) -> Iterator[tuple[Row, Item, Verdict]]:
        """Run the rows through every stage, and yield them in order. One without a verdict is a bad line."""
        for item in self._run(rows, self._resources(classifier, matcher, ocr)):
            assert item.verdict
            yield item.row, item, item.verdict

    def nearest(
        self, rows: Iterable[Row], matcher: Matcher, count: int, ocr: OcrSettings | None = None
    ) -> Iterator[tuple[Row, list[str]]]:
        """Yield each row with the ids of its nearest fact-checks."""
        for items in chunked(self._run(rows, self._resources(None, matcher, ocr), stages=READING), 64):
            yield from zip((item.row for item in items), matcher.nearest(items, count), strict=True)

    def samples(self, rows: Iterable[Row], picture: PictureFormat) -> Iterator[tuple[Row, Sample]]:
        """As `verdicts`, but only the stages before the model. `picture` is a classifier's."""
        for item in self._run(rows, self._resources(), [picture.size]):
            pictures = item.pictures_at(picture.size)
            yield item.row, Sample(item.post, pictures, item.authors, item.degraded, item.at)

    def previews(self, images: list[Image], side: int) -> list[Picture]:
        """Return those images that can be read, in their own shapes and at most `side` pixels long."""
        size = Size(side, square=False)
        [item] = in_order([Item(Post(id="preview", images=images))], self._resources(), [size])
        return item.pictures_at(size)

    def inlined(self, row: Row, max_bytes: int = 900_000, *, counted: bool = False) -> Post:
        """Return the post as a message. `counted` says that `samples` has already counted its bad images."""
        post, errors = inline_images(row.post, max_bytes)
        for error in errors:
            row.degraded.append(error.code)
            if not counted:
                self._lost_image(row, error)
        return post

    def _resources(
        self,
        classifier: Classifier | None = None,
        matcher: Matcher | None = None,
        ocr: OcrSettings | None = None,
    ) -> Resources:
        media = MediaLoader(self._image_hosts, files=DownloadCache(self._cache))
        return Resources(media, classifier, matcher=matcher, ocr=ocr or OcrSettings())

    def _run(
        self,
        rows: Iterable[Row],
        resources: Resources,
        sizes: Iterable[Size] = (),
        stages: Sequence[type[Stage]] | None = None,
    ) -> Iterator[_RowItem]:
        items = (
            _RowItem(
                row.post, authors=row.sharers, degraded=list(row.degraded), at=row.post.created_at, row=row
            )
            for row in rows
        )
        for item in in_order(items, resources, sizes, stages):
            row = item.row
            for error in item.lost_images:
                self._lost_image(row, error)
            if item.verdict or (
                (item.has_content or (stages and (row.post.shows_more or row.post.deleted)))
                and not item.error
            ):
                yield item
            else:
                self.tally.rows[row.label] -= 1
                self._bad(row.origin, row.line, row.label, str(item.error or "all of it is past a limit"))

    def row(self, origin: Path, record: RawRow, labels: Labels) -> Row | None:
        """None if the record is bad, or holds no post."""
        if labels != "ignored" and "deleted" in record.values:  # an example is as good after its removal
            record.no_post = record.values["deleted"] is True and "label" not in record.values
            record.values["deleted"] = None
        if record.no_post:
            self.tally.without_post += 1
            return None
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
            elif labels == "ordinary":
                label = "real"
            elif labels == "required":
                problem = "no label" + (
                    ": to score `matches`, pass --fact-checks" if "matches" in record.values else ""
                )
        if problem:
            self._bad(where, line, label, problem)
            return None
        try:
            post, faults = self.parser.read(record.values)
        except PostError as error:
            if error.code is Failure.EMPTY_POST and record.may_be_empty:
                self.tally.missing_rows[label] += 1
            else:
                self._bad(where, line, label, str(error))
            return None
        for code, cause in faults.items():
            self._note(where, line, code, cause)
        if _ROUNDED_ID.fullmatch(post.id):
            self._note(
                where, line, "rounded_id", f"a spreadsheet rounded the id to {post.id}: save ids as text"
            )
        for image in post.images:
            image.path = image.path and _located(origin.parent, image.path)
        self.tally.images[label] += len(post.images)
        group = record.values.get("group")
        group = None if values.absent(group) else str(group).removesuffix(".0")
        return Row(
            post,
            label,
            group,
            record.sharers,
            list(faults),
            where,
            line,
            _matches(record.values.get("matches")),
            record.values | record.cells,
        )

    def _lost_image(self, row: Row, error: ImageError) -> None:
        self.tally.missing_images[row.label] += 1
        self._note(row.origin, row.line, error.code, f"an image is left out: {error}")

    def _bad(self, origin: str, line: int, label: Label | None, problem: str) -> None:
        self.tally.bad_lines += 1
        self.tally.missing_rows[label] += 1
        self._warn(f"{_place(origin, line)}: skipped: {problem}")

    def _note(self, origin: str, line: int, code: str, cause: str) -> None:
        """Show the first few faults of each kind: the row is still used, and its verdict has the code."""
        seen = self._notes[code] = self._notes.get(code, 0) + 1
        if seen <= NOTES_OF_A_KIND:
            last = " (more like this are not shown)" if seen == NOTES_OF_A_KIND else ""
            self._warn(f"{_place(origin, line)}: {cause}{last}")


def _matches(value: object) -> list[str] | None:
    if values.absent(value):
        return None
    return [str(one).removesuffix(".0") for one in (value if isinstance(value, list) else [value])]


def _place(origin: str, line: int) -> str:
    return f"{origin}, line {line}" if line else origin


def _located(folder: Path, path: str) -> str:
    """A path may have been written on Windows."""
    return os.path.abspath(folder / path.replace("\\", "/"))  # noqa: PTH100 (`resolve` would ask the disk)
