"""Remake page.png. Run it beside a fresh `veristream up`, with Chromium on PATH."""

import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from veristream.examples import POSTS

subprocess.run(["veristream", "send", POSTS], check=True)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 940, "height": 600})
    page.goto("http://127.0.0.1:8080")
    expect(page.locator("#counters")).to_contain_text(f"{len(POSTS.read_bytes().splitlines())}\xa0scored")
    page.wait_for_timeout(2000)
    page.locator(".pictures button").first.click()
    page.mouse.move(0, 0)
    page.screenshot(path=Path(__file__).with_name("page.png"), full_page=True)
