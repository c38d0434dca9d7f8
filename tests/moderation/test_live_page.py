import shutil

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect
from scenes import inline, jpeg, scene

from veristream.errors import SettingsError
from veristream.moderation.page import check_page, serve_page
from veristream.stream.client import AsyncClient

MARKUP = "fake <img src=x onerror=\"document.title='injected'\"><b>bold</b>"
expect.set_options(timeout=60_000)


@pytest.fixture
async def tab():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "these tests need Chromium on PATH"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, timeout=90_000)
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        errors = []
        page.on("pageerror", errors.append)
        yield page
        await browser.close()
    assert not errors


async def test_a_moderator_works_through_the_feed(settings, start_worker, tab, tmp_path):
    start_worker()
    (tmp_path / "a.jpg").write_bytes(jpeg(scene(1)))
    async with serve_page(settings.replace(page=":0")) as page, AsyncClient(settings) as client:
        await tab.goto(page)
        await client.send(
            [
                {"id": "shark", "text": "dubious shark", "images": [inline(scene(1))]},
                {"id": "markup", "text": MARKUP, "images": [{"base64": "AAAA"}]},
                {"id": "plain", "text": "plain"},
                {"id": "empty"},
            ]
        )
        counters = "3 scored · 1 flagged · 1 in review · 0 labelled · 1 degraded · 1 dead letters"
        await expect(tab.locator("#counters")).to_have_text(counters)
        await expect(tab.locator("article")).to_have_count(2)

        shark, markup = tab.locator("[data-post=shark]"), tab.locator("[data-post=markup]")
        await expect(markup.locator(".text")).to_have_text(MARKUP)
        await expect(markup).to_contain_text("Picture unavailable")
        await expect(shark).to_contain_text("raised score")
        picture = shark.locator("img")
        await expect(picture).to_have_js_property("naturalWidth", 640)
        await expect(picture).to_have_css("filter", "blur(14px)")
        await shark.locator(".pictures button").click()
        await expect(picture).to_have_css("filter", "none")

        await shark.get_by_text("Confirm").click()
        await expect(shark.locator(".verdict")).to_have_text("flaglabelled fake")
        await markup.get_by_text("Overturn").click()
        await expect(markup.locator(".decision")).to_have_text("allow")
        await markup.get_by_text("Withdraw").click()
        await expect(markup).to_contain_text("label withdrawn")

        # While the pointer is over the feed, a new post waits instead of moving the buttons.
        await shark.hover()
        await client.send([{"id": "late", "text": "fake and late"}])
        await expect(tab.locator("#held")).to_have_text("Show 1 new")
        await expect(tab.locator("article")).to_have_count(2)

        await tab.get_by_label("A post to try").fill("Dubious shark!")
        await tab.get_by_label("A picture to try").set_input_files(tmp_path / "a.jpg")
        await tab.get_by_text("Score it").click()
        await expect(tab.locator("#answer")).to_contain_text("known fake")
        await expect(tab.locator("article")).to_have_count(4)
        assert await tab.title() == "veristream"


async def test_only_the_page_itself_can_post(settings):
    label = {"verdict_id": "none", "label": "fake"}
    async with serve_page(settings.replace(page=":0")) as page, aiohttp.ClientSession(page) as http:

        async def status(method, path, **options):
            async with http.request(method, path, **options) as answer:
                return answer.status

        own = {"Origin": page}
        assert await status("POST", "/label", json=label, headers=own) == 409
        assert await status("POST", "/label", json={"label": 1}, headers=own) == 400
        assert await status("POST", "/try", json={"text": " "}, headers=own) == 400
        for path in ("/label", "/try"):
            assert await status("POST", path, json=label) == 403
            assert await status("POST", path, json=label, headers={"Origin": "http://127.0.0.1:1"}) == 403
            assert await status("POST", path, data="{}", headers=own) == 403
        assert await status("GET", "/state", headers={"Host": "rebound.example"}) == 403
        async with http.get("/") as answer:
            assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


async def test_another_address_needs_a_token(settings):
    with pytest.raises(SettingsError, match="VERISTREAM_PAGE_TOKEN"):
        check_page(settings.replace(page="0.0.0.0:0"))

    guarded = settings.replace(page=":0", page_token="s3cret")
    jar = aiohttp.CookieJar(unsafe=True)  # keeps the cookies of an IP address
    async with serve_page(guarded) as page, aiohttp.ClientSession(page, cookie_jar=jar) as http:
        for path in ("/", "/state", "/static/page.js", "/picture/a/0", "/?token=wrong"):
            assert (await http.get(path)).status == 401
        signed_in = await http.get("/?token=s3cret")
        assert (signed_in.status, signed_in.url.query_string) == (200, "")
        assert (await http.get("/state")).status == 200
