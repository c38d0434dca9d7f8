"""`prepare`, and serving from its folder as the CPU image does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from feeds import MAYOR
from scenes import inline, screenshot

from veristream.models.classifier import Classifier
from veristream.paths import cache_path

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"
LEFT_OUT = (DEPLOY / "not-for-serving.txt").read_text().splitlines()
REMOVED = " ".join(re.findall(r"^rm -r (.*)", (DEPLOY / "install-for-serving").read_text(), re.M)).split()
MODULES = {
    "scikit-learn": "sklearn",
    "py-rattler": "rattler",
    "huggingface-hub": "huggingface_hub",
    "grpcio": "grpc",
}
WITHOUT = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in {} else find(name, *more)
from veristream.cli.main import main
main()
"""


def serving(folder, *arguments):
    """Run a command without those packages, the base models or a network."""
    absent = [MODULES.get(name, name) for name in LEFT_OUT if name and not name.startswith("#")]
    program = WITHOUT.format(absent + [path.replace("/", ".") for path in REMOVED])
    env = os.environ | {"VERISTREAM_CACHE": str(folder), "HF_HOME": str(folder / "no"), "HF_HUB_OFFLINE": "1"}
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], env=env, capture_output=True, text=True
    )


@pytest.fixture
def posts(tmp_path):
    (file := tmp_path / "posts.jsonl").write_text(
        json.dumps({"id": "p", "images": [inline(screenshot(MAYOR))]})
    )
    return file


def test_a_prepared_folder_is_all_that_serving_needs(claim_models, posts, tmp_path):
    Classifier.load(engine="int8")
    (folder := tmp_path / "prepared").mkdir()
    (folder / "engines").symlink_to(cache_path("engines"))  # so that nothing is converted again
    assert str(folder) in serving(tmp_path / "elsewhere", "prepare", folder).stdout
    (checks := tmp_path / "checks.csv").write_text(f"claim,rating\n{MAYOR},False\n")
    done = serving(folder, "classify", posts, "--fact-checks", checks)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["reasons"][0] == "asserts_false_claim"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "Run `veristream prepare FOLDER`"),
        (("--engine", "plain"), "torch is not installed"),
        (("--out", "{}/verdicts.parquet"), "needs the package pyarrow"),
    ],
)
def test_what_is_missing_is_named(claim_models, posts, tmp_path, options, cause):
    folder = cache_path("engines").parent if "--out" in options else tmp_path
    done = serving(folder, "classify", posts, *(option.format(tmp_path) for option in options))
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr
