import csv
import json
import re

import pytest
from cheap import cheap_classifier
from drawn import encoded
from harness import read
from typer.testing import CliRunner

from veristream.cli.main import app
from veristream.errors import InputError, ServiceError, SettingsError
from veristream.events import Post
from veristream.models.bundle import Bundle, Manifest, pack_hashes
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.training.loaders import row_hashes

PICTURE = {"images": [{"path": "a.png"}]}
POSTS = [
    {"id": "=1+1", "text": "fake one", "label": "fake", "group": "a;@b", **PICTURE},
    {"id": "twice", "text": "plain", "label": "real", "author": {"id": "u", "followers": 5}},
    {"id": "twice", "text": "<script>alert(1)</script> fake", "label": "real", **PICTURE},
    {"id": "missed", "text": "sly", "label": "fake", "images": [{"path": "gone.png"}], "created_at": "soon"},
    {"id": "known", "text": "fake and known", "label": "fake", **PICTURE},
    {"id": "held", "text": "dubious", "label": "fake"},
]
KNOWN = row_hashes(Sample(Post(id="", text="Fake and known"), [cheap_classifier().picture(encoded())]))


@pytest.fixture(autouse=True)
def model(monkeypatch, classifier):
    classifier.trained_on = frozenset(KNOWN)
    monkeypatch.setattr(Classifier, "load", lambda *_, **__: classifier)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded())
    return write(tmp_path / "posts.jsonl", POSTS)


@pytest.fixture
def bundle(tmp_path):
    return Bundle.write(
        tmp_path / "bundle",
        Manifest(name="cheap", arch="fusion"),
        {"rows": {"head": pack_hashes(KNOWN), "encoder": pack_hashes([])}},
    )


def write(path, posts):
    path.write_text("".join(json.dumps(post) + "\n" for post in posts))
    return path


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def figures(*arguments):
    result = run(*arguments, "--json", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def replaying(settings, bundle):
    return "--kafka", settings.kafka, "--prefix", settings.prefix, "--model", bundle.folder


def test_classify_keeps_order_and_goes_on_past_a_bad_line(tmp_path):
    posts = [{"id": f"\x9b{n}", "text": "plain" if n % 3 else "fake", "label": n} for n in range(100)]
    result = run("classify", write(tmp_path / "\x1b[2J.jsonl", [*posts[:50], "oops", *posts[50:]]))
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(one["post_id"], one["decision"] == "flag") for one in verdicts] == [
        (one["id"], one["text"] == "fake") for one in posts
    ]
    assert "line 51: skipped" in result.stderr
    assert not set("\x1b\x9b") & set(result.output)
    assert result.exit_code == 3


def test_evaluate_leaves_out_rows_seen_in_training(file):
    found = figures("evaluate", file)
    assert (found["rows"], found["seen_in_training"], found["accuracy"]) == (5, 1, 0.6)
    assert (found["flag"]["recall"], found["review"]["recall"]) == pytest.approx((1 / 3, 2 / 3))
    assert found["missing_images"] == {"fake": 1}
    assert figures("evaluate", file, "--keep-seen")["rows"] == 6
    assert re.search(r"Accuracy +0\.600 +0\.\d+-", run("evaluate", file).stdout)
    only_seen = run("evaluate", write(file, POSTS[4:5])).exception
    assert isinstance(only_seen, InputError) and "--keep-seen" in str(only_seen)


def test_predictions_hold_no_formulas(file, tmp_path):
    figures("evaluate", file, "--predictions", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[0]["id"], rows[0]["group"]) == ("'=1+1", "a;'@b")
    assert [row["predicted"] for row in rows] == ["fake", "real", "fake", "real", "fake"]


def test_the_report_shows_mistakes_with_pictures_and_text_stays_text(file, tmp_path):
    figures("evaluate", file, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), page.count("<article>"), page.count('src="data:image/jpeg')) == (3, 2, 1)
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page


def test_a_file_of_one_class_still_gets_its_report(file, tmp_path):
    assert (
        figures("evaluate", write(file, POSTS[1:3]), "--report", tmp_path / "report.html")["roc_auc"] is None
    )
    assert "n/a" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["posts.jsonl", "absent/out.csv"])
def test_an_output_never_replaces_the_input_or_fails_after_the_work(file, name):
    before = file.read_bytes()
    assert isinstance(run("evaluate", file, "--predictions", file.parent / name).exception, SettingsError)
    assert file.read_bytes() == before


def test_replay_gives_evaluates_figures_twice_and_reaches_no_moderator(file, bundle, settings, start_worker):
    start_worker(model=bundle.id.version)
    expected = figures("evaluate", file) | {"models": {f"cheap {bundle.id.version}": 5}}
    first = figures("replay", file, *replaying(settings, bundle))
    paced = figures("replay", file, *replaying(settings, bundle), "--rate", 10)
    for found in (first, paced):
        assert {name: found[name] for name in expected} == expected
        assert (found["answered"], found["unanswered"], found["warnings"]) == (5, [], [])
    assert paced["seconds"] >= 0.4
    topics = settings.topics
    assert not [
        record
        for topic in (topics.verdicts, topics.flagged, topics.review)
        for record in read(settings, topic)
    ]


def test_replay_names_another_model_and_posts_without_a_verdict(file, bundle, settings, start_worker):
    start_worker(model="other")
    posts = [POSTS[0], {"id": "refused", "text": "raises", "label": "real"}, POSTS[1]]
    result = run("replay", write(file, posts), *replaying(settings, bundle))
    assert "workers serve cheap other" in result.stdout
    assert "Dead letters: refused (" in result.stdout
    assert result.exit_code == 3


def test_replay_lists_posts_that_got_no_answer(file, bundle, settings, start_worker):
    start_worker()
    figures("replay", file, *replaying(settings, bundle))  # the worker now has its partitions
    posts = [POSTS[1], {"id": "lost", "text": "hangs", "label": "real"}]
    result = run("replay", write(file, posts), *replaying(settings, bundle), "--rate", 0.25, "--timeout", 5)
    assert "No answer: lost." in result.stdout
    assert isinstance(result.exception, ServiceError)


def test_replay_without_workers_says_so(file, bundle, settings):
    error = run("replay", file, *replaying(settings, bundle), "--timeout", 0.5).exception
    assert isinstance(error, ServiceError) and "no worker answered" in str(error)


def test_any_column_slices_the_figures_of_a_table_or_of_json(file, tmp_path):
    languages = ["en", "EN", "<b>fr", "en", "en", None]
    write(file, [post | {"Lang": lang} for post, lang in zip(POSTS, languages, strict=True)])
    by = figures("evaluate", file, "--by", "lang", "--by", "author.followers", "--by", "has_image")["by"]
    assert {value: part["rows"] for value, part in by["lang"].items()} == {"(none)": 1, "<b>fr": 1, "en": 3}
    assert by["lang"]["en"]["flag"]["recall"] == 0.5
    assert by["lang"]["<b>fr"]["review"]["false_positive_rate"] == 1
    assert (list(by["author.followers"]), list(by["has_image"])) == (["(none)", "5"], ["false", "true"])
    figures("evaluate", file, "--by", "lang", "--report", tmp_path / "report.html")
    assert "&lt;b&gt;fr" in (tmp_path / "report.html").read_text()

    (table := tmp_path / "t.csv").write_text(
        "Text;Label;Source Name\nfake;real;a\nplain;real;b\nsly;real;b\n"
    )
    shown = run("evaluate", table, "--by", "source name").stdout
    assert re.search(r"^a +0 +1 +n/a +n/a +1\.000", shown, re.M) and re.search(r"^b +0 +2 ", shown, re.M)
    assert "source_name" in str(run("evaluate", table, "--by", "outlet").exception)
    many = write(file, [{"id": n, "text": "plain", "label": "real"} for n in range(300)])
    assert "over 200 values" in str(run("evaluate", many, "--by", "id").exception)


def test_the_summary_comes_first_and_ordinary_posts_count_as_real(file, tmp_path):
    traffic = write(tmp_path / "traffic.jsonl", [{"id": n, "text": "plain"} for n in range(8)])
    assert run("evaluate", file, "--ordinary", traffic, "--prevalence", 0.01).stdout.splitlines()[1:5] == [
        "It held 66.7% of the fakes, and flagged 33.3%.",
        "It wrongly held 10.0% of the real posts, and wrongly flagged 10.0%.",
        "Where 1% of posts are false, it would hold 106 in 1,000, and 6% of those would be false.",
        "A post is held for review from a score of 0.600, and flagged from a score of 0.900.",
    ]
