"""The rules of docs/architecture.md, checked on every import, also those inside functions."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

from veristream import codes

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "api": set(),
    "sources": {"api"},
    "models": {"api"},
    "pipeline": {"api", "sources", "models"},
    "stream": {"api", "sources", "models", "pipeline"},
    "moderation": {"api", "sources", "models", "pipeline", "stream"},
    "training": {"api", "sources", "models", "pipeline", "stream", "moderation"},
    "cli": {"api", "sources", "models", "pipeline", "stream", "moderation", "training"},
}
LAZY_EXPORTS = {("veristream", "veristream.stream.client"), ("veristream", "veristream.training.in_memory")}


def name_of(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(("veristream", *parts[parts[0] == "api" :])).removesuffix(".__init__")


TREES = {
    name_of(file): ast.parse(file.read_text())
    for folder in MAY_IMPORT
    for file in (ROOT / folder).rglob("*.py")
}


def folder_of(module):
    second = f"{module}.".split(".")[1]
    return second if second in MAY_IMPORT else "api"


def imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for inner in (f"{node.module}.{alias.name}" for alias in node.names):
                yield inner if inner in TREES else node.module


def ours(module):
    return {other for other in imports(module) if other in TREES and (module, other) not in LAZY_EXPORTS}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_above_it(folder):
    pairs = [(module, other) for module in TREES if folder_of(module) == folder for other in ours(module)]
    assert pairs
    assert [pair for pair in pairs if folder_of(pair[1]) not in {folder, *MAY_IMPORT[folder]}] == []


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: ours(module) for module in TREES}).static_order()
    assert set(order) == set(TREES)


def test_the_pipeline_and_what_it_builds_on_know_nothing_of_kafka():
    users = {module for module in TREES for one in imports(module) if one.startswith(("aiokafka", "faust"))}
    assert {folder_of(module) for module in users} == {"stream", "moderation"}


def test_only_the_policy_makes_verdicts():
    makers = {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Verdict"
    }
    assert makers == {"veristream.models.policy"}


def test_no_two_public_classes_share_a_name():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_every_code_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    every = [*codes.Reason, *codes.Degraded, *codes.Failure]
    assert [code for code in every if f"`{code}`" not in manual] == []
