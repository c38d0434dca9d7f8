"""Invented posts about an invented town, which `veristream demo` streams."""

from pathlib import Path

POSTS = Path(__file__).with_name("posts.jsonl")
