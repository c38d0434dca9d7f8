"""The page as moderators use it, in Chromium."""

import asyncio
import shutil

import pytest
from playwright.async_api import async_playwright, expect
from scenes import inline, jpeg, scene, screenshot

from veristream.events import FactCheck
from veristream.moderation.page import serve_page
from veristream.stream import fact_checks
from veristream.stream.client import AsyncClient
from veristream.stream.local import free_port

MARKUP = "fake <img src=x onerror=\"document.title='injected'\"><b>bold</b>"
expect.set_options(timeout=60_000)


@pytest.fixture
async def open_tab():
    """Each tab is another person's browser."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "these tests need Chromium on PATH"
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, timeout=90_000)

        async def open_tab(url, **options):
            tab = await browser.new_page(**options)
            tab.set_default_timeout(60_000)
            tab.on("pageerror", errors.append)
            await tab.goto(url)
            return tab

        yield open_tab
        await browser.close()
    assert not errors


@pytest.fixture
async def client(settings, start_worker):
    start_worker(wait=False)
    async with AsyncClient(settings) as client:
        yield client


@pytest.fixture
def serving(settings):
    """The same address each time, as after a restart."""
    address = f"127.0.0.1:{free_port()}"
    return lambda **more: serve_page(settings.replace(page=address, **more))


def card(tab, post_id):
    return tab.locator(f"[data-post='{post_id}']")


def button(holder, name):
    return holder.get_by_role("button", name=name, exact=True)


async def shown(tab):
    return await tab.locator("article").evaluate_all("cards => cards.map(one => one.dataset.post)")


async def counted(tab, words):
    await expect(tab.locator("#counters")).to_contain_text(words)


async def labels(client):
    """What moderators' verdicts say, once the worker has applied every label."""
    for name in ("first", "second"):  # a batch's dead letters leave before its verdicts
        await client.send_feedback([{"id": name, "at": "2020-01-01", "post_id": name, "label": "real"}])
        async for letter in client.dead_letters():
            assert letter.post_id in ("first", "second")
            if letter.post_id == name:
                break
    verdicts = [one async for one in client.verdicts(until="end") if one.decided_by == "moderator"]
    return sorted((one.post_id, one.reasons[0]) for one in verdicts)


async def test_every_held_post_is_reached_by_harm_filter_and_search(client, serving, open_tab):
    held = [
        {"id": f"p{n}", "text": f"{'fake' if n % 2 else 'dubious'} story {n}", "reach": n} for n in range(240)
    ]
    worst = {
        "id": "worst",
        "text": "fake 鲨鱼在高速公路上 Überschwemmung",
        "author": {"followers": 10**6},
        "lang": "de-AT",
    }
    await client.send([worst, *held, {"id": "markup", "text": MARKUP, "url": "javascript:alert(1)"}])
    async with serving(page_checks=0) as page:
        tab = await open_tab(page)
        await counted(tab, "242 open · 122 flagged · 120 in review")
        await expect(tab.locator("article").nth(1)).to_have_attribute("data-post", "p239")
        while await tab.locator("#more").is_visible():
            before = len(await shown(tab))
            await tab.locator("#more").click()
            await expect(tab.locator("article")).not_to_have_count(before)
        everything = await shown(tab)
        assert (len(everything), everything[0]) == (242, "worst")
        await expect(card(tab, "markup").locator(".text")).to_have_text(MARKUP)
        await expect(card(tab, "markup").locator("a[href], b")).to_have_count(0)

        for typed in ("uberschw", "高速", "WORST", '"fake (鲨鱼*'):
            await tab.get_by_label("Search").fill(typed)
            async with tab.expect_response("**/queue") as response:
                await tab.keyboard.press("Enter")
            assert [one["record"]["post_id"] for one in (await (await response.value).json())["cards"]] == [
                "worst"
            ]
        await tab.get_by_label("Search").fill("")
        await tab.get_by_label("Decision").select_option("review")
        await expect(tab.locator("article").first).to_have_attribute("data-post", "p238")
        await tab.get_by_label("Language code").fill("DE")
        await tab.get_by_label("Decision").select_option("")
        await expect(tab.locator("article")).to_have_count(1)
        assert await tab.title() == "veristream"


async def test_a_second_click_or_an_opposite_label_changes_nothing(client, serving, open_tab):
    await client.send([{"id": name, "text": f"fake story {name}"} for name in ("twice", "tabs", "opposite")])
    async with serving(page_moderators="Ada=a-token, Bo=b-token") as page:
        ada = await open_tab(f"{page}/?token=a-token")
        await expect(ada.locator("article")).to_have_count(3)
        bo = await open_tab(f"{page}/?token=b-token")
        await expect(bo.locator("#empty")).to_contain_text("Other moderators have the rest")
        await bo.get_by_label("Search").fill("story")
        await bo.keyboard.press("Enter")
        await expect(card(bo, "tabs")).to_contain_text("Ada is working on this.")
        await bo.route("**/state", lambda route: route.abort())  # so that Bo's view goes stale

        await card(ada, "twice").get_by_label("Note").fill("Seen before")
        await button(card(ada, "twice"), "False").hover()
        for _ in range(2):
            await ada.mouse.down()
            await ada.mouse.up()
            await asyncio.sleep(1.5)
        await expect(card(ada, "twice").locator(".status")).to_contain_text("Marked false by Ada")

        for name, pressed in (("tabs", "False"), ("opposite", "Not false")):
            await button(card(ada, name), "False").click()
            await expect(card(ada, name).locator(".status")).to_contain_text("Marked false")
            await button(card(bo, name), pressed).click()
            await expect(card(bo, name).locator(".status")).to_have_text(
                "Not saved. Ada already marked it as false."
            )
        assert await labels(client) == [(name, "labelled_fake") for name in ("opposite", "tabs", "twice")]

        await card(ada, "twice").get_by_text("History").click()
        story = [
            "Flagged. An automatic check",
            "Ada marked it as false. Note: Seen before",
            "Flagged. A moderator",
        ]
        await expect(card(ada, "twice").locator(".story li")).to_contain_text(story)


async def test_counts_are_the_work_left_through_an_outage_and_a_restart(client, serving, open_tab):
    posts = [{"id": f"p{n}", "text": f"dubious story {n}", "reach": 100 - n} for n in range(20)]
    posts[-1]["images"] = [inline(scene(1))]
    await client.send(posts)
    async with serving() as page:
        tab = await open_tab(page, viewport={"width": 900, "height": 400})
        await expect(tab.locator("article")).to_have_count(20)
        await button(card(tab, "p0"), "Not false").click()
        await counted(tab, "19 open · 0 flagged · 19 in review · 0 spot checks · 1 decided")
    await button(card(tab, "p19"), "False").click()
    await expect(tab.locator("#notice")).to_be_in_viewport()
    await expect(tab.locator("#notice")).to_contain_text(
        "The server is not answering. 1 decision will be sent"
    )
    await expect(card(tab, "p19").locator(".pictures .failed")).to_be_visible()
    async with serving():
        await expect(card(tab, "p19").locator(".status")).to_contain_text("Marked false")
        await expect(card(tab, "p19").locator("img")).to_have_js_property("naturalWidth", 640)
        await expect(tab.locator("#notice")).to_be_hidden()
        await tab.get_by_text("Decided", exact=True).click()
        await tab.reload()
        await counted(tab, "18 open · 0 flagged · 18 in review · 0 spot checks · 2 decided")
        assert await shown(tab) == ["p19", "p0"]
        await tab.get_by_text("Quality").click()
        await expect(tab.locator("tbody tr").first).to_contain_text("50%9.5% to 91%, from 2")
    assert await labels(client) == [("p0", "labelled_real"), ("p19", "labelled_fake")]


async def test_nothing_moves_and_an_edited_or_deleted_post_leaves(client, serving, open_tab):
    article = " ".join(f"Sentence {n} of it." for n in range(400))
    posts = [
        {"id": "long", "text": "fake headline", "body": article, "images": [inline(scene(1))], "reach": 9}
    ]
    await client.send(
        posts + [{"id": name, "text": f"dubious {name} post"} for name in ("edited", "deleted")]
    )
    async with serving() as page:
        tab = await open_tab(page, viewport={"width": 900, "height": 2000})
        await expect(tab.locator("article")).to_have_count(3)
        long = card(tab, "long")
        await long.get_by_text("Article", exact=True).click()
        assert len(article) > 7000 and await long.locator(".body").inner_text() == article

        async def places():
            return [await one.bounding_box() for one in await tab.locator("[data-label], article").all()]

        before = await places()
        await expect(long.locator("img")).to_have_css("filter", "blur(14px)")
        await long.locator(".pictures button").click()
        await button(long, "False").click()
        await client.send(
            [
                {"id": "edited", "text": "plain"},
                {"id": "deleted", "deleted": True},
                {"id": "new", "text": "fake"},
            ]
        )
        await counted(tab, "1 open · 1 flagged · 0 in review · 0 spot checks · 1 decided")
        await expect(card(tab, "deleted").locator(".status")).to_have_text("This post has been deleted.")
        await expect(card(tab, "edited").locator(".text")).to_be_hidden()
        await expect(button(card(tab, "edited"), "False")).to_be_disabled()
        await expect(long.locator("img")).to_have_css("filter", "none")
        assert await places() == before
        await button(tab, "Refresh").click()
        await expect(tab.locator("article")).to_have_count(1)
        assert await shown(tab) == ["new"]


async def test_cards_explain_themselves_and_a_group_is_decided_by_keyboard_on_a_phone(
    settings, client, serving, open_tab, tmp_path
):
    claim = "The harbour bridge in Eldermouth was sold to a foreign bank"
    check = FactCheck(
        id="c", claim=claim, rating="Wrong", truth="false", publisher="Our desk", url="https://desk.example/1"
    )
    await fact_checks.add(settings, {"c": check}, "test")
    async with serving() as page:
        tab = await open_tab(f"{page}/#tools", viewport={"width": 360, "height": 700})
        await tab.get_by_label("A post to try").fill("A dubious shark on the motorway")
        (tmp_path / "a.jpg").write_bytes(jpeg(scene(1)))
        await tab.get_by_label("A picture to try").set_input_files(tmp_path / "a.jpg")
        await tab.get_by_text("Score it").click()
        await expect(tab.locator("#answer")).to_contain_text("In review An automatic check")
        picture = {"images": [inline(screenshot(claim))], "url": "https://social.example/1", "reach": 5000}
        await client.send([{"id": "shot", "created_at": "2026-03-04T10:00Z", **picture}])
        await client.send({"id": f"t{n}", "text": f"{claim}{'!' * n}"} for n in range(3))
        await tab.get_by_text("Queue", exact=True).click()
        await tab.mouse.move(0, 0)

        shot = card(tab, "shot")
        await expect(shot.locator(".members")).to_have_text(
            "See all 4 posts with this claim (4 in the last hour)"
        )
        for words in (
            "Words in the picture: Town Hall The harbour bridge",
            "Our desk: Wrong",
            "reaches 5,000",
            "Mar 4, 2026",
        ):
            await expect(shot).to_contain_text(words)
        await expect(shot.locator(".explanation")).to_contain_text("repeats the claim")
        await expect(shot.get_by_text("Read the fact-check")).to_have_attribute("href", check.url)
        await expect(shot.get_by_text("Open the post")).to_have_attribute("href", picture["url"])
        assert await tab.evaluate("document.documentElement.scrollWidth") <= 360

        async def press_until(locator, key="Tab"):
            for _ in range(40):
                if await locator.evaluate("one => one === document.activeElement"):
                    return await tab.keyboard.press("Enter")
                await tab.keyboard.press(key)
            pytest.fail("the keyboard does not reach it")

        await press_until(shot.locator(".members"))
        await expect(tab.locator("article")).to_have_count(4)
        await press_until(button(tab, "All shown are false"))
        await counted(tab, "1 open · 0 flagged · 1 in review · 0 spot checks · 4 decided")
        await press_until(tab.locator("#group [data-undo]"))
        await expect(tab.locator("#group .status")).to_have_text("4 posts open again.")
        await press_until(button(tab, "All shown are not false"), "Shift+Tab")
        await counted(tab, "4 decided")
        await press_until(tab.get_by_text("Decided", exact=True), "Shift+Tab")
        await press_until(button(tab, "Undo all 4 of its group").first)
        await counted(tab, "0 decided")
        await press_until(tab.get_by_text("Queue", exact=True), "Shift+Tab")
        await expect(tab.locator("article")).to_have_count(2)
        for key in "jjf":
            await tab.keyboard.press(key)
        await counted(tab, "4 open · 4 flagged · 0 in review · 0 spot checks · 1 decided")
        assert [reason for _, reason in await labels(client)].count("label_withdrawn") == 8

        await client.send(
            [{"id": "copy", "text": "a dubious SHARK on the motorway", "images": [inline(scene(1))]}]
        )
        await counted(tab, "5 open")
        await button(tab, "Refresh").click()
        await card(tab, "copy").get_by_text("The labelled original").click()
        await expect(card(tab, "copy").locator(".original")).to_contain_text(
            "A dubious shark on the motorwayMarked false"
        )
