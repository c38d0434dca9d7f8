"""Invented posts and fact-checks about an invented town, which `veristream demo` streams."""

from pathlib import Path

POSTS = Path(__file__).with_name("posts.jsonl")
FACT_CHECKS = POSTS.with_name("fact-checks.jsonl")
