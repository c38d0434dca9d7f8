"""Remake page.png. Run it beside a fresh `veristream up`, with Chromium on PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from veristream.examples import FACT_CHECKS, POSTS

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8080"
subprocess.run(["veristream", "fact-checks", "add", FACT_CHECKS], check=True)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 940, "height": 760})
    page.goto(url)
    page.wait_for_timeout(5000)  # until the worker has the fact-checks
    subprocess.run(["veristream", "send", POSTS], check=True)
    expect(page.locator(".members").first).to_contain_text("See all", timeout=60_000)
    page.wait_for_timeout(8000)
    page.screenshot(path=Path(__file__).with_name("page.png"))
