import asyncio
import os
import signal

import psutil
import pytest
from costly import flat, huge_webp, many_scans, slow_header
from drawn import encoded, noise

from veristream import limits
from veristream.errors import ImageError, ServiceError
from veristream.models.images import Size, decode
from veristream.pipeline.media import decoders as module
from veristream.pipeline.media.decoders import DecodeBudget, Decoders

SIZE = Size(16)


@pytest.fixture
def decoders():
    others = set(psutil.Process().children())
    decoders = Decoders(2)
    decoders.children = lambda: [one for one in psutil.Process().children() if one not in others]
    yield decoders
    decoders.close()
    assert decoders.children() == []


async def outcome(decoders, data, budget=None, sizes=(SIZE,)):
    try:
        return await decoders.decode(lambda: data, len(data), sizes, budget or DecodeBudget())
    except ImageError as error:
        return error.code


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
async def test_asking_for_another_size_changes_no_pixel(decoders, kind):
    data, large = encoded(noise(800, 600), kind), Size(400, square=False)
    found = await outcome(decoders, data, sizes=(large, SIZE))
    assert found[large].pixels.shape == (300, 400, 3)
    assert (found[SIZE].pixels == decode(data, 16)).all()


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: many_scans(10_480, 15_000), "image_time_over_limit"),
        (lambda: many_scans(1000, 100_000), "image_time_over_limit"),
        (lambda: flat("JPEG", 10_480, 10_480, "CMYK", progressive=True), "image_memory_over_limit"),
        (huge_webp, "image_memory_over_limit"),
        (lambda: encoded(noise(64, 64), "PNG")[:60], "image_undecodable"),
    ],
)
async def test_a_costly_image_is_refused_and_the_next_is_decoded(decoders, make, code):
    budget = DecodeBudget()
    assert await outcome(decoders, make(), budget) == code
    assert budget.spent < limits.DECODE_SECONDS / 2
    assert SIZE in await outcome(decoders, encoded())


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [("JPEG", "RGB", {}), ("JPEG", "RGB", {"progressive": True}), ("PNG", "RGB", {"compress_level": 1})],
)
async def test_a_fifty_megapixel_photo_is_within_the_budget(decoders, kind, mode, options):
    assert SIZE in await outcome(decoders, flat(kind, 8660, 5774, mode, **options))


async def test_decoding_is_cut_off_when_a_posts_time_is_spent_and_others_pass_it(decoders):
    budget = DecodeBudget()
    budget.spent = limits.DECODE_SECONDS - 1
    slow = asyncio.gather(*(outcome(decoders, data, budget) for data in (slow_header(30), encoded())))
    await asyncio.sleep(0.1)
    assert SIZE in await outcome(decoders, encoded(noise(9, 9)))
    assert not slow.done()
    assert await slow == ["image_time_over_limit"] * 2
    assert budget.spent == pytest.approx(limits.DECODE_SECONDS)


async def test_closing_ends_a_decode_in_progress(decoders):
    slow = asyncio.create_task(outcome(decoders, slow_header(31)))
    await asyncio.sleep(0.3)
    assert len(decoders.children()) == 1
    slow.cancel()
    decoders.close()
    assert decoders.children() == []


async def test_a_decoder_outlives_the_groups_sigterm_and_is_replaced_if_killed(decoders):
    await outcome(decoders, encoded(noise(8, 8)))
    [child] = decoders.children()
    os.kill(child.pid, signal.SIGTERM)
    assert SIZE in await outcome(decoders, encoded(noise(9, 9)))
    assert decoders.children() == [child]
    child.kill()
    assert SIZE in await outcome(decoders, encoded(noise(10, 10)))


async def test_a_decoder_that_cannot_start_is_not_blamed_on_the_image(decoders, monkeypatch):
    monkeypatch.setattr(module.sys, "executable", "false")
    with pytest.raises(ServiceError, match="ended at its start"):
        await outcome(decoders, encoded())
