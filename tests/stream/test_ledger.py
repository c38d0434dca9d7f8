from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.stream.kafka.ledger import CommitMetadata, Ledger


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 10**15), min_size=1, unique=True).flatmap(st.permutations))
def test_the_commit_is_the_first_unfinished_offset_whatever_the_order_and_gaps(order):
    ledger, unfinished = Ledger(), set(order)
    for offset in sorted(order):
        ledger.admit(offset)
    for offset in order:
        assert ledger.committable == min(unfinished)
        ledger.finish(offset)
        unfinished.remove(offset)
    assert ledger.committable == max(order) + 1


def test_only_a_holder_that_never_let_go_counts_as_a_death():
    def deaths(metadata, offset=7):
        inherited = CommitMetadata.inherit(
            metadata if isinstance(metadata, str) else metadata.model_dump_json(), offset
        )
        return inherited.deaths, inherited.deaths_alone

    assert deaths("") == deaths("another program's") == deaths(CommitMetadata(held=False, alone=7)) == (0, 0)
    assert deaths(CommitMetadata(held=True, deaths=2, alone=6)) == (3, 0)
    assert deaths(CommitMetadata(held=True, deaths=2, alone=7)) == (3, 1)
