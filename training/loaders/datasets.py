"""Fakeddit, FakeNewsNet and MediaEval in the layouts that their authors publish."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from veristream.errors import PostError
from veristream.events import Author
from veristream.sources.field_map import Paths, first_present, lookup
from veristream.sources.json_codec import load_object
from veristream.sources.posts import read_author
from veristream.training.loaders.tables import Tabular
from veristream.training.loaders.text import RawRow

Convert = Callable[[dict[str, str]], dict[str, Any]]

COLUMNS = frozenset(
    {"clean_title", "subreddit", "news_url", "tweet_ids", "post_text", "user_id", "timestamp"}
)
_TWITTER_PROFILE = {
    "id": "id",
    "verified": "verified",
    "created_at": "created_at",
    "followers": "followers_count",
    "friends": "friends_count",
    "posts": "statuses_count",
}
_MEDIAEVAL_PROFILE = {
    "verified": "is_verified",
    "followers": "num_followers",
    "friends": "num_friends",
    "posts": "num_posts",
}
_ARTICLE = "news content.json"


def dataset_table(path: Path, table: Tabular, columns: Paths) -> Iterator[RawRow] | None:
    """Return the records if the header is a dataset's. `columns` overrides fields, as text=title."""
    header = set(table.columns)
    quoted = True
    if header >= {"clean_title", "id", "2_way_label"}:
        convert = _fakeddit(path)
    elif header == {"id", "news_url", "title", "tweet_ids"}:
        convert = _fakenewsnet_csv(path)
    elif header >= {"post_id", "post_text", "user_id", "timestamp"} and header & {"image_id", "image_id(s)"}:
        convert, quoted = _mediaeval(path), False
    else:
        return None
    if not all(header.issuperset(names) for names in columns.values()):
        return None

    def record(cells: dict[str, str]) -> RawRow:
        mapped = {name: first_present(cells[one] for one in names) for name, names in columns.items()}
        return RawRow(0, convert(cells) | mapped, may_be_empty=True)

    return table.records(record, quoted=quoted)


def _fakeddit(path: Path) -> Convert:
    """`clean_title` is read, because `title` gives the subreddit away. In `2_way_label`, 1 is true."""
    folders = (
        parent / name
        for parent in (path.parent, path.parent.parent)
        for name in ("public_image_set", "images")
    )
    folder = next((folder for folder in folders if folder.is_dir()), None)

    def convert(cells: dict[str, str]) -> dict[str, Any]:
        label = cells["2_way_label"].strip().removesuffix(".0")
        image = {"path": str(folder / f"{cells['id']}.jpg")} if folder else {"url": cells.get("image_url")}
        return {
            "id": cells["id"],
            "text": cells["clean_title"],
            "images": [] if cells.get("hasimage", "").lower() == "false" else [image],
            "created_at": cells.get("created_utc"),
            "author": cells.get("author"),
            "label": {"0": "fake", "1": "real"}.get(label, label),
            "group": cells.get("linked_submission_id")
            or cells["id"],  # a comment edits its submission's photo
        }

    return convert


def _fakenewsnet_csv(path: Path) -> Convert:
    """The label is in the file's name, as in politifact_fake.csv."""
    named = re.match(r"(?:politifact|gossipcop)_(fake|real)", path.name.lower())
    label = named[1] if named else None
    return lambda cells: {"id": cells["id"], "text": cells["title"], "label": label}


def _mediaeval(path: Path) -> Convert:
    """Images are named without folder or suffix, and the authors' counts are in a file of their own."""
    suffixes = (".jpg", ".jpeg", ".png", ".gif")
    files = {file.stem: file for file in sorted(path.parent.rglob("*")) if file.suffix.lower() in suffixes}
    profiles = {}
    if (features := path.parent / "dataset_features" / "user_features.txt").is_file():
        with features.open(encoding="utf-8-sig", errors="replace", newline="") as text:
            profiles = {row.get("post_id"): row for row in csv.DictReader(text, skipinitialspace=True)}

    def convert(cells: dict[str, str]) -> dict[str, Any]:
        listed = cells.get("image_id") or cells.get("image_id(s)", "")
        names = [name.strip() for name in listed.split(",") if name.strip()]
        profile = profiles.get(cells["post_id"], {})
        label = cells.get("label", "").strip()
        return {
            "id": cells["post_id"],
            "text": cells["post_text"].replace("\\n", "\n"),
            "images": [{"path": str(files.get(name, path.parent / name))} for name in names],
            "created_at": cells["timestamp"],
            "author": {"id": cells["user_id"]}
            | {ours: profile.get(key) for ours, key in _MEDIAEVAL_PROFILE.items()},
            "label": "fake" if label == "humor" else label,  # as the task's organisers count it
            "group": names[0] if names else None,
        }

    return convert


def mediaeval_files(folder: Path) -> list[Path]:
    """The posts of each set in the folder; a test set's labelled copy is preferred."""
    sets = [one for one in (folder, folder / "devset", folder / "testset") if one.is_dir()]
    choices = ([one / "posts_groundtruth.txt", one / "posts.txt"] for one in sets)
    return [file for names in choices if (file := next(filter(Path.is_file, names), None))]


def fakenewsnet_articles(folder: Path) -> list[Path]:
    """The crawler's article folders, from its root, from one source or from one class."""
    classes = [folder] if folder.name in ("fake", "real") else []
    for pattern in ("fake", "real", "*/fake", "*/real"):
        classes += sorted(folder.glob(pattern))
    classes = [one for one in classes if any(one.glob(f"*/{_ARTICLE}"))]
    return [article for one in classes for article in sorted(one.iterdir()) if article.is_dir()]


def fakenewsnet_article(folder: Path) -> RawRow:
    """Only `top_img` is taken: the page's other images are logos and advertisements."""
    values: dict[str, Any] = {"id": folder.name, "label": folder.parent.name}
    try:
        article = _json(folder / _ARTICLE)
        tweets = [_json(file) for file in sorted(folder.glob("tweets/*.json"))]
        for file in sorted(folder.glob("retweets/*.json")):
            tweets += _json(file).get("retweets") or []
        sharers = _sharers(tweets, folder.parents[2] / "user_profiles")
    except PostError as error:
        return RawRow(0, values, problem=str(error))
    fields = {"text": "title", "body": "text", "images": "top_img", "created_at": "publish_date"}
    values |= {ours: article.get(theirs) for ours, theirs in fields.items()}
    return RawRow(0, values, sharers=sharers, may_be_empty=True)


def _sharers(tweets: list[Any], profiles: Path) -> list[Author]:
    """Each account once, from its own profile where the crawler saved one."""
    users = {str(user.get("id")): user for user in lookup(tweets, "user") if isinstance(user, dict)}
    sharers = []
    for name, user in users.items():
        user = user | (_json(profiles / f"{name}.json") if name.isdecimal() else {})
        author = read_author({ours: user.get(theirs) for ours, theirs in _TWITTER_PROFILE.items()}, {})
        if author and author.has_profile:
            sharers.append(author)
    return sharers


def _json(path: Path) -> dict[str, Any]:
    """The crawler leaves a file out, or empty, where a page or an account is gone."""
    data = path.read_bytes() if path.is_file() else b""
    try:
        return load_object(data) if data.strip() not in (b"", b"null") else {}
    except PostError as error:
        raise PostError(error.code, f"{path.name}: {error}") from None
