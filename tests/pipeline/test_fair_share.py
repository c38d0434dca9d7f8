import asyncio
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.pipeline.media.fair_share import FairShare

REQUESTS = st.tuples(
    st.sampled_from("abc"), st.lists(st.integers(1, 60), max_size=3), st.none() | st.integers(0, 9)
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(REQUESTS, max_size=25))
async def test_every_lease_is_served_within_the_size_and_all_is_given_back(requests):
    share, open_leases = FairShare(100, exemptions=1), set()

    async def use(holder, amounts):
        with share.lease(holder) as lease:
            open_leases.add(lease)
            try:
                for amount in amounts:
                    assert await share.grow(lease, amount)
                    assert sum(one.amount for one in open_leases) == 100 - share.free <= 100
                    assert sum(one.exempt for one in open_leases) <= 1
                    await asyncio.sleep(0)
            finally:
                open_leases.remove(lease)

    tasks = [asyncio.create_task(use(holder, amounts)) for holder, amounts, _ in requests]
    for step in range(10):
        await asyncio.sleep(0)
        for task, (*_, cancel_at) in zip(tasks, requests, strict=True):
            if cancel_at == step:
                task.cancel()
    async with asyncio.timeout(10):
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert not [result for result in results if isinstance(result, Exception)]
    assert share.free == 100


@pytest.mark.parametrize("together", [True, False], ids=["at once", "one after another"])
def test_greedy_holders_leave_room_for_a_newcomer(together):
    share = FairShare(128, margin=8, floor=6)
    with ExitStack() as held:
        leases = [held.enter_context(share.lease(str(n))) for n in range(12)]
        for some in [leases] if together else ([lease] for lease in leases):
            while [lease for lease in some if share.try_grow(lease, 1)]:
                pass
        assert share.free < 64
        assert share.try_grow(held.enter_context(share.lease("newcomer")), 6)
